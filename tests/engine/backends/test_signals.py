"""Signals still reach their handlers after engines have come and gone. A failure here is a segmentation fault."""

import signal
import subprocess
import sys
from dataclasses import replace

import pytest

from flawline_engine.model import Model
from scenes import eventually

OPENING = """
import signal, threading
from flawline_engine.backends import Backend
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.model import ClassifierModel

engines = [Classifier.open(ClassifierModel.load("demo"), Backend.OPENVINO) for _ in range(2)]
signal.signal(signal.SIGTERM, lambda *_: print("handled"))
"""
DROPPING = {
    "the older first": "del engines[0]; del engines[0]",
    "in another thread": "thread = threading.Thread(target=engines.clear); thread.start(); thread.join()",
}


@pytest.mark.slow
@pytest.mark.parametrize("order", DROPPING)
def test_a_signal_is_handled_after_engines_were_dropped(order):
    script = "\n".join([OPENING, DROPPING[order], "signal.raise_signal(signal.SIGTERM)"])
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "handled\n"), done.stderr


@pytest.mark.slow
def test_a_server_that_has_swapped_its_model_stops_in_order(serve, demo, tmp_path):
    demo.save(live := tmp_path / "live.onnx")
    server = serve(live)
    stricter = replace(demo.metadata.calibration, threshold=0.6)
    Model.create(demo.proto, replace(demo.metadata, calibration=stricter)).save(live)
    # No call is made, whose new threads could by chance take over the freed memory and hide the fault.
    eventually(lambda: "Swapped" in serve.log.read_text())
    server.process.send_signal(signal.SIGTERM)
    assert server.process.wait(60) == 0
