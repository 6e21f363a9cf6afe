"""Taking scans from the folder that the camera's software writes to.

It is polled, because network shares send no events.
"""

import datetime
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flawline.errors import Cause, PartError
from flawline.images import is_image_name, read_scan
from flawline.result import Result
from flawline_client.gateway.gateway import Gateway
from flawline_client.gateway.handshake import MAX_PARTS, Trigger

DONE = "inspected"
_POLL_S = 0.002
_SLACK_S = 0.02
"""A look that comes later than this cannot tell when a file appeared."""
_UNFINISHED = Cause.UNREADABLE_FILE, Cause.IMPLAUSIBLE_SCAN
"""A file that is still being written looks broken or half dark, so these wait for as long as they may."""
_log = logging.getLogger(__name__)


def watch_folder(
    gateway: Gateway,
    folder: Path,
    stopping: threading.Event,
    bits: int | None = None,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """Run until `stopping` is set. Files that are already there are never inspected."""
    looked, known = time.monotonic(), _names(folder)
    on_ready()
    with ThreadPoolExecutor(MAX_PARTS) as pool:
        while not stopping.wait(_POLL_S):
            began, names, now = time.monotonic(), _names(folder), time.monotonic()
            for name in sorted(names - known):
                if trigger := gateway.handshake.claim(min(looked + _SLACK_S, now), now):
                    pool.submit(_take, gateway, trigger, folder / name, bits or trigger.model.bits)
                else:
                    _log.warning("No trigger owns %r", name)
            looked, known = began, names


def _names(folder: Path) -> set[str]:
    return set(filter(is_image_name, os.listdir(folder)))  # noqa: PTH208 - paths are too slow to make so often


def _take(gateway: Gateway, trigger: Trigger, path: Path, bits: int | None) -> None:
    try:
        gateway.handshake.conclude(trigger, _inspect_whole(gateway, trigger, path, bits), time.monotonic())
        # Out of the way, so that a look at the folder stays quick.
        now = datetime.datetime.now()
        done = path.parent / DONE / f"{now:%Y-%m-%d}"
        done.mkdir(parents=True, exist_ok=True)
        path.rename(done / f"{now:%H%M%S.%f}_{trigger.part_number}_{path.name}")
    except Exception as error:
        _log.warning("Part %d: %s", trigger.part_number, error)


def _inspect_whole(gateway: Gateway, trigger: Trigger, path: Path, bits: int | None) -> Result:
    """The file must decode to its end, and stand still from before it is read until the window has closed."""
    tried, result = None, None
    while True:
        version, now = _version(path), time.monotonic()
        if now >= trigger.due:
            raise TimeoutError(f"{path} was not finished in time")
        if version != tried:
            tried = version
            try:
                pixels = read_scan(path, bits)
                result = gateway.inspect(trigger, [pixels]) if _version(path) == version else None
            except PartError as error:
                result = Result.failed(str(trigger.part_number), error)
            continue
        if result is not None and now >= (
            trigger.due - 5 * _SLACK_S if result.cause in _UNFINISHED else trigger.closes
        ):
            return result
        time.sleep(_POLL_S)


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
