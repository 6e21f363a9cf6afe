"""Built plans on disk, since building one can take minutes."""

import hashlib
import logging
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import platformdirs

from flawline.atomic import write_atomically
from flawline_engine.backends.runner import Sizes
from flawline_engine.backends.tensorrt.build import OPTIMISATION_LEVEL
from flawline_engine.backends.tensorrt.library import checked

_log = logging.getLogger(__name__)
_DIGEST_BYTES = hashlib.sha256().digest_size


def entry_path(trt: Any, gpu: str, graph: bytes, sizes: Sizes) -> Path:
    """The graph holds no threshold, so a recalibrated model finds its old plan."""
    machine = platform.system(), platform.machine(), gpu
    conditions = repr((trt.__name__, trt.__version__, machine, sizes, OPTIMISATION_LEVEL))
    folder = os.environ.get("FLAWLINE_CACHE") or platformdirs.user_cache_dir("flawline")
    return Path(folder) / f"{hashlib.sha256(conditions.encode() + graph).hexdigest()}.plan"


def load_or_build[T](path: Path, load: Callable[[bytes], T | None], build: Callable[[], bytes]) -> T:
    """An entry is a plan's SHA-256 and then the plan: TensorRT can crash on a damaged one."""
    try:
        entry = path.read_bytes()
    except OSError:
        _log.info("Building a TensorRT engine, which can take minutes")
    else:
        digest, plan = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
        if hashlib.sha256(plan).digest() == digest and (engine := load(plan)) is not None:
            _log.info("Loaded the TensorRT engine %s", path)
            return engine
        _log.warning("Rebuilding the stale or damaged TensorRT engine %s", path)
    plan = build()
    engine = checked(load(plan), "load the engine that it has just built")
    try:
        write_atomically(path, hashlib.sha256(plan).digest() + plan)
        _log.info("Saved the TensorRT engine %s", path)
    except OSError as error:
        _log.warning("The engine will be built again at each start: cannot write %s: %s", path, error)
    return engine
