"""`flawline`, whose engines obey the order in the file given as the first argument."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from flawline import wire
from flawline.errors import EngineError
from flawline_cli.main import main
from flawline_engine.backends import Backend, opening
from flawline_engine.inspection import segmenter
from flawline_engine.inspection.classifier import Classifier
from flawline_server.classifier_queue import ClassifierQueue

control, real_classify = Path(sys.argv.pop(1)), Classifier.classify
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


def obeying(real_run):
    def run(inputs):
        order, outputs = obey(""), real_run(inputs)
        if order == "blind":
            # It fails once, and from then on finds nothing anywhere.
            if not failures:
                failures.append(order)
                raise EngineError("injected failure")
            return outputs | {"ok": [True], "score": [0.0], "heat": outputs["heat"] * 0}
        return outputs | {"score": [float("nan")]} if order.startswith("nan") else outputs

    return run


def crashing(where, function, when=lambda *_: True):
    def call(*arguments):
        if control.exists() and control.read_text() == f"{where}: crash" and when(*arguments):
            raise ZeroDivisionError
        return function(*arguments)

    return call


def classify(self, patches):
    obey("classifier: ")
    return real_classify(self, patches)


def open_runner(backend, *arguments):
    """With a GPU that is there only while the order lasts."""
    if backend is not Backend.TENSORRT:
        runner = opening.open_runner(backend, *arguments)
    elif obey("") == "gpu":
        runner = opening.open_runner(Backend.OPENVINO_F32, *arguments)
        runner.precision = "fp16"
    else:
        raise EngineError("there is no GPU")
    runner.run = obeying(runner.run)
    return runner


segmenter.open_runner, Classifier.classify = open_runner, classify
wire.decode_strip = crashing("decoding", wire.decode_strip)
wire.encode_result = crashing("encoding", wire.encode_result, lambda result: not result.error)
ClassifierQueue.name = crashing("naming", ClassifierQueue.name)
main()
