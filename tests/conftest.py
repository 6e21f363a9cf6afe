import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from flawline_client import Client
from flawline_engine.backends import Backend
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.inspection.second_stage import cut_windows
from flawline_engine.model import Model
from flawline_launcher.processes import FLAWLINE, running_server
from flawline_synth.parts import Split, make_part
from models import SAMPLES

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
SEED = 77
PATIENT = "--deadline-ms", "60000", "--strip-timeout-ms", "60000"
"""No test may depend on how busy the machine is."""


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("FLAWLINE_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped here. {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FLAWLINE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def demo():
    return Model.load("demo")


@pytest.fixture(scope="session")
def paper():
    return Model.load(SAMPLES / "paper-1.onnx")


@pytest.fixture(scope="session")
def inspector(demo):
    with Inspector.open(demo, Backend.OPENVINO) as inspector:
        yield inspector


@pytest.fixture(scope="session")
def good():
    pixels = make_part(SEED, Split.GOOD, 0).pixels
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def cracked(parts):
    parts["crack"].pixels.flags.writeable = False
    return parts["crack"]


@pytest.fixture(scope="session")
def kinds(demo):
    return demo.classifier


@pytest.fixture(scope="session")
def parts():
    """One of each kind, by kind."""
    return {part.kind: part for part in (make_part(SEED, Split.DEFECTIVE, index) for index in range(4))}


@pytest.fixture(scope="session")
def patches(parts, inspector):
    """What the second stage cuts from each."""
    return {kind: cut_windows(inspector.inspect(part.pixels).defects, part.pixels)[0] for kind, part in parts.items()}


@pytest.fixture(scope="session")
def server():
    with running_server("demo", *PATIENT) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.address, timeout_s=60, replay=True) as client:
        yield client


@pytest.fixture
def serve(tmp_path):
    """Starts a server of the test's own, whose messages go to `serve.log`."""
    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "serve.log").open("a"))

        def start(*arguments, patient=True, **options):
            arguments = *(PATIENT if patient else ()), *map(str, arguments)
            return stack.enter_context(running_server(*arguments, log=log, **options))

        start.log = tmp_path / "serve.log"
        yield start


@pytest.fixture(scope="session")
def flawline(tmp_path_factory):
    """Runs the command outside the checkout, and checks its exit status."""
    elsewhere = tmp_path_factory.mktemp("cwd")

    def run(*arguments, status=0):
        done = subprocess.run([*FLAWLINE, *map(str, arguments)], capture_output=True, text=True, cwd=elsewhere)
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def outside_folder():
    def find(variable):
        if variable not in os.environ:
            pytest.skip(f"{variable} does not name a folder of public files")
        return Path(os.environ[variable])

    return find


@pytest.fixture
def gpu(monkeypatch):
    pytest.importorskip("cuda.bindings", reason="the `rtx` extra is not installed")
    from doubles.gpu import Gpu
    from flawline_engine.backends.tensorrt import cuda, library

    gpu = Gpu()
    monkeypatch.setattr(cuda, "runtime", gpu.runtime)
    monkeypatch.setattr(library, "load", lambda: gpu.tensorrt)
    return gpu
