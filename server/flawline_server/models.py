"""The models in use, and swapping one when its file is replaced."""

import asyncio
import logging
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path

from flawline.allocator import mapping_large_buffers
from flawline.errors import Cause, FlawlineError, PartError
from flawline_engine.inspector import Inspector
from flawline_engine.model import Model, model_path
from flawline_server.known_scans import check_known_scans
from flawline_server.metrics import Metrics
from flawline_server.settings import Settings

_POLL_S = 0.2
_log = logging.getLogger(__name__)


class Models:
    """A part keeps the inspector that it began with. An old one is closed once the last such part lets go of it."""

    def __init__(self, sources: Sequence[str], settings: Settings, metrics: Metrics) -> None:
        self._paths = {path.stem: path for path in map(model_path, sources)}
        if len(self._paths) < len(sources):
            raise FlawlineError(
                f"models are served under their files' stems, which must differ: got {', '.join(sources)}"
            )
        self._settings, self._metrics = settings, metrics
        self._tried = {name: _version(path) for name, path in self._paths.items()}
        self.serving: dict[str, Inspector] = {}
        for path in self._paths.values():
            self._serve(self._open(Model.load(path)))
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def find(self, name: str) -> Inspector:
        only = next(iter(self._paths)) if len(self._paths) == 1 else ""
        if inspector := self.serving.get(name or only):
            return inspector
        came = f"there is no model {name[:64]!r}" if name else "no model was named"
        raise PartError(Cause.UNKNOWN_MODEL, f"{came}: this server has {', '.join(self._paths)}")

    async def close(self) -> None:
        self._stopping.set()
        await asyncio.to_thread(self._watcher.join, 5)
        self.serving.clear()

    def _open(self, model: Model) -> Inspector:
        settings = self._settings
        with mapping_large_buffers():
            inspector = Inspector.open(model, settings.backend, settings.threshold)
            # At exit, a hung engine may still be running.
            weakref.finalize(inspector, inspector.segmenter.close).atexit = False
            inspector.segmenter.prepare_for_strips()
        if settings.known_scans:
            check_known_scans(inspector, settings.known_scans)
        started = time.perf_counter()
        inspector.segmenter.self_test()
        if (warm_ms := 1000 * (time.perf_counter() - started)) > settings.deadline_ms:
            _log.warning(
                "%s takes %.0f ms a scan here, so its parts will miss the deadline of %d ms and be errors: "
                "raise --deadline-ms",
                *(model.name, warm_ms, settings.deadline_ms),
            )
        return inspector

    def _serve(self, inspector: Inspector) -> None:
        self._metrics.announce(inspector.info)
        self.serving[inspector.info.name] = inspector

    def _watch(self) -> None:
        before = dict(self._tried)
        while not self._stopping.wait(_POLL_S):
            for name, path in self._paths.items():
                version = _version(path)
                # A file that is still changing is still being copied.
                if version == before[name] != self._tried[name]:
                    self._tried[name] = version
                    self._swap(name, path)
                before[name] = version

    def _swap(self, name: str, path: Path) -> None:
        old = self.serving[name].info
        try:
            model = Model.load(path)
            if model.sha256 == old.sha256:
                self._metrics.stale.labels(name).set(0)
                return
            self._serve(self._open(model))
        # Whatever is wrong with the new file, the line goes on with the old one.
        except Exception as error:
            _log.error("Still serving %s as %s: %s", name, old.sha256[:12], error)
            self._metrics.stale.labels(name).set(1)
            self._metrics.swaps.labels(name, "refused").inc()
        else:
            _log.info("Swapped %s from %s to %s", name, old.sha256[:12], model.sha256[:12])
            self._metrics.swaps.labels(name, "swapped").inc()


def _version(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
