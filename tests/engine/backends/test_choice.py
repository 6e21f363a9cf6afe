import os
import subprocess
import sys

import onnxruntime
import pytest

from flawline.errors import EngineError
from flawline_engine.backends import Backend
from models import WholeScans


@pytest.fixture(autouse=True)
def _no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_auto_says_what_it_took_and_why(flawline):
    messages = flawline("build", "demo").stderr
    assert "Not using tensorrt" in messages
    assert "demo runs on openvino" in messages


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorrt", "onnxruntime-cuda"])
def test_a_named_backend_never_falls_back(flawline, backend):
    assert (
        f"cannot run demo on {backend}"
        in flawline(
            "serve", "demo", "--backend", backend, "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", status=2
        ).stderr
    )


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_onnx_runtime_may_not_move_to_the_cpu_in_silence(demo, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    with pytest.raises(EngineError, match="CUDA"):
        WholeScans(Backend.ONNXRUNTIME_CUDA, demo)


WATCHED = """
import os, sys

def watch(event, arguments):
    # Refused before it happens, so that even a failing test sends nothing.
    if event in ("socket.connect", "socket.getaddrinfo", "os.fork", "subprocess.Popen"):
        print(event, arguments, flush=True)
        os._exit(1)
    if event == "import" and arguments[0] == "onnxruntime" and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        os._exit(2)

sys.addaudithook(watch)
from flawline_engine.backends import Backend
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.model import Model

for backend in (Backend.OPENVINO, Backend.ONNXRUNTIME_CPU):
    Inspector.open(Model.load("demo"), backend)
assert "openvino.tools.ovc" in sys.modules and sys.modules["openvino_telemetry"] is None
"""


def test_neither_runtime_sends_telemetry_or_touches_the_home_folder(tmp_path):
    silencers = "CI", "ORT_DISABLE_TELEMETRY", "TF_BUILD", "JENKINS_URL", "XDG_CACHE_HOME"
    environment = {name: value for name, value in os.environ.items() if name not in silencers}
    subprocess.run([sys.executable, "-c", WATCHED], env=environment | {"HOME": str(tmp_path)}, check=True)
    assert list(tmp_path.iterdir()) == []
