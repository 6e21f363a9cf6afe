"""`flawline`, whose engines obey the order in the file given as the first argument."""

import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from flawline import wire
from flawline.errors import EngineError
from flawline_cli.main import main
from flawline_engine import backends
from flawline_engine.backends import Backend
from flawline_engine.inspection import outputs as engine
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.outputs import Engine
from flawline_server.classifying import Naming

control, real_run, real_classify = Path(sys.argv.pop(1)), Engine.run, Classifier.classify
failures = []


def obey(prefix):
    order = control.read_text() if control.exists() else ""
    if order.endswith(" once"):
        control.unlink()
    while order == f"{prefix}hang" and control.exists():
        control.with_suffix(".hung").touch()
        time.sleep(0.01)
        with suppress(FileNotFoundError):
            order = control.read_text() or order
    if order.startswith(f"{prefix}fail"):
        raise EngineError("injected failure")
    if order.startswith(f"{prefix}crash"):
        raise ZeroDivisionError
    return order


def run(self, pixels, threshold):
    order, outputs = obey(""), real_run(self, pixels, threshold)
    if order == "blind":
        # It fails once, and from then on finds nothing anywhere.
        if not failures:
            failures.append(order)
            raise EngineError("injected failure")
        return replace(outputs, ok=True, score=0.0, heat=outputs.heat * 0)
    return replace(outputs, score=float("nan")) if order.startswith("nan") else outputs


def crashing(where, function, when=lambda *_: True):
    def obeying(*arguments):
        if control.exists() and control.read_text() == f"{where}: crash" and when(*arguments):
            raise ZeroDivisionError
        return function(*arguments)

    return obeying


def classify(self, patches):
    obey("classifier: ")
    return real_classify(self, patches)


def open_runner(backend, graph, sizes):
    """A GPU that is there only while the order lasts."""
    if backend is not Backend.TENSORRT:
        return backends.open_runner(backend, graph, sizes)
    if obey("") != "gpu":
        raise EngineError("there is no GPU")
    runner = backends.open_runner(Backend.OPENVINO_F32, graph, sizes)
    runner.precision = "fp16"
    return runner


engine.open_runner = open_runner
Engine.run, Classifier.classify = run, classify
wire.decode_strip = crashing("decoding", wire.decode_strip)
wire.encode_result = crashing("encoding", wire.encode_result, lambda result: not result.error)
Naming.second_stage = crashing("naming", Naming.second_stage)
main()
