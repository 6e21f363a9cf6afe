"""Finding TensorRT, and hearing what it says."""

import functools
import importlib
import importlib.util
import logging
from typing import Any

from flawline.errors import EngineError

_log = logging.getLogger(__name__)


@functools.cache
def load() -> Any:
    """The module `tensorrt`, or else `tensorrt_rtx`. Every name that Flawline uses is in both."""
    rtx_only = not importlib.util.find_spec("tensorrt") and importlib.util.find_spec("tensorrt_rtx")
    return importlib.import_module("tensorrt_rtx" if rtx_only else "tensorrt")


@functools.cache
def logger(trt: Any) -> Any:
    """TensorRT keeps a pointer to the first logger that it is given, so there is one, which never dies."""

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)

        def log(self, severity: Any, message: str) -> None:
            serious = int(severity) <= int(trt.ILogger.Severity.WARNING)
            _log.log(logging.WARNING if serious else logging.DEBUG, "TensorRT: %s", message)

    return Logger()


def checked[T](value: T | None, action: str) -> T:
    """TensorRT reports failure as None or False, and gives the reason to its logger."""
    if value is None or value is False:
        raise EngineError(f"TensorRT could not {action}")
    return value
