"""`flawline`, whose engines obey the order in the file given as the first argument."""

import sys
import time
from dataclasses import replace
from pathlib import Path

from flawline.errors import EngineError
from flawline_cli.main import main
from flawline_engine.classifier import Classifier
from flawline_engine.engine import Engine

control, real_run, real_classify = Path(sys.argv.pop(1)), Engine.run, Classifier.classify


def obey(prefix):
    order = control.read_text() if control.exists() else ""
    if order.endswith(" once"):
        control.unlink()
    while order == f"{prefix}hang" and control.exists():
        time.sleep(0.01)
    if order.startswith(f"{prefix}fail"):
        raise EngineError("injected failure")
    if order.startswith(f"{prefix}crash"):
        raise ZeroDivisionError
    return order


def run(self, pixels, threshold):
    order, outputs = obey(""), real_run(self, pixels, threshold)
    return replace(outputs, score=float("nan")) if order.startswith("nan") else outputs


def classify(self, patches):
    obey("classifier: ")
    return real_classify(self, patches)


Engine.run, Classifier.classify = run, classify
main()
