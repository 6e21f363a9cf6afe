"""`flawline`, with an engine that obeys the word in the file given as the first argument."""

import sys
import time
from dataclasses import replace
from pathlib import Path

from flawline.errors import EngineError
from flawline_cli.main import main
from flawline_engine.backends.openvino import OpenVinoEngine

control, real_run = Path(sys.argv.pop(1)), OpenVinoEngine.run


def run(self, pixels, threshold):
    order = control.read_text() if control.exists() else ""
    if order.endswith(" once"):
        control.unlink()
    while order == "hang" and control.exists():
        time.sleep(0.01)
    if order.startswith("fail"):
        raise EngineError("injected failure")
    if order.startswith("crash"):
        raise ZeroDivisionError
    outputs = real_run(self, pixels, threshold)
    return replace(outputs, score=float("nan")) if order.startswith("nan") else outputs


OpenVinoEngine.run = run
main()
