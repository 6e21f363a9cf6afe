import gc
import hashlib
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from flawline.errors import EngineError
from flawline.metadata import Extent
from flawline_engine.backends import Backend
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.inspector import Inspector
from models import WholeScans
from scenes import with_blot


@pytest.fixture
def defective(good):
    return with_blot(good[:128, 400:512], 60, 60)[0]


@pytest.fixture
def start(gpu, demo, small):
    return lambda geometry=small: closing(WholeScans(Backend.TENSORRT, demo, geometry))


def plans():
    return list(Path(os.environ["FLAWLINE_CACHE"]).iterdir())


def test_later_runs_use_a_cuda_graph_and_closing_releases_everything_in_order(gpu, start, defective):
    with start() as engine:
        for _ in range(5):
            assert not engine.run(defective, 0.6).ok
    assert (gpu.calls.count("execute_async_v3"), gpu.calls.count("cudaGraphLaunch")) == (2, 4)
    assert (gpu.live, gpu.misuse) == ({}, [])


@pytest.mark.slow
def test_no_failing_call_passes_a_defect_leaks_or_goes_unnoticed(gpu, start, defective, tmp_path, monkeypatch, caplog):
    def lifetime():
        gpu.calls.clear()
        monkeypatch.setenv("FLAWLINE_CACHE", str(tmp_path / str(gpu.fail_at)))
        with start() as engine:
            for _ in range(3):
                assert not engine.run(defective, 0.6).ok

    lifetime()
    calls = len(gpu.calls)
    assert calls > 60
    for gpu.fail_at in range(calls):
        caplog.clear()
        try:
            lifetime()
        except EngineError:
            pass
        else:
            assert any(record.levelname == "WARNING" for record in caplog.records), gpu.failed
        caplog.clear()
        if gpu.live:
            gc.collect()
        assert (gpu.live, gpu.misuse) == ({}, []), gpu.failed


def test_an_execution_that_does_nothing_does_not_repeat_the_last_pass(gpu, start, good, defective):
    with start() as engine:
        assert engine.run(good[:128, 400:512], 0.6).ok
        gpu.silent = True
        with pytest.raises(EngineError, match="not a number"):
            engine.run(defective, 0.6)


def test_a_silent_classifier_repeats_no_earlier_answer_and_leaks_nothing(gpu, kinds, patches):
    with Classifier.open(kinds, Backend.TENSORRT) as classifier:
        assert classifier.classify([patches["dent"]])[0].label == "dent"
        gpu.silent = True
        with pytest.raises(EngineError, match="not a number"):
            classifier.classify([patches["crack"]])
    assert (gpu.live, gpu.misuse) == ({}, [])


def test_a_silent_engine_fails_its_self_test_and_auto_moves_on(gpu, demo, caplog):
    gpu.silent = True
    with pytest.raises(EngineError, match="not a number"):
        Inspector.open(demo, Backend.TENSORRT)
    with caplog.at_level("INFO"), Inspector.open(demo) as inspector:
        assert inspector.info.backend == "openvino"
    assert "Not using tensorrt: the engine returned a score that is not a number" in caplog.text


def test_the_cache_is_keyed_by_version_and_sizes(gpu, start, small):
    builds = []
    for version, geometry in (
        ("11.0", small),
        ("11.0", small),
        ("11.1", small),
        ("11.1", replace(small, width=Extent(90, 99, 400))),
    ):
        gpu.tensorrt.__version__ = version
        with start(geometry):
            builds.append(gpu.builds)
    assert builds == [1, 1, 2, 3]
    assert len(plans()) == 3


@pytest.mark.parametrize(
    "spoil", [lambda _: b"", lambda entry: entry[:-9], lambda _: hashlib.sha256(b"stale").digest() + b"stale"]
)
def test_a_damaged_or_stale_entry_is_rebuilt(gpu, start, defective, spoil):
    with start():
        [plan] = plans()
    whole = plan.read_bytes()
    plan.write_bytes(spoil(whole))
    with start() as engine:
        assert not engine.run(defective, 0.6).ok
    assert (gpu.builds, plan.read_bytes()) == (2, whole)
