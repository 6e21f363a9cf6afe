"""The models in use, and swapping one when its file is replaced."""

import asyncio
import logging
import threading
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from flawline.errors import Cause, FlawlineError, PartError
from flawline_engine.allocator import mapping_large_buffers
from flawline_engine.backends import Backend
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.model import ClassifierModel, Model, load_either, model_path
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
        self._classifiers: dict[str, Classifier] = {}
        """Those with files of their own."""
        self._overruled: tuple[object, ...] | None = None
        """The network and the calibration for which --threshold was given."""
        for path in self._paths.values():
            self._serve(load_either(path))
        if self._classifiers and not all(inspector.model.metadata.classifier for inspector in self.serving.values()):
            _log.info("A classifier's own file answers patches. To name a segmenter's defects, use `flawline attach`")
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    @property
    def classifiers(self) -> dict[str, Classifier]:
        attached = {name: i.classifier for name, i in self.serving.items() if i.classifier}
        return attached | self._classifiers

    def find(self, name: str) -> Inspector:
        return _find("model", self.serving, name, self.serving)

    def find_classifier(self, name: str) -> Classifier:
        classifiers = self.classifiers
        return _find("classifier", classifiers, name, self._classifiers or classifiers)

    async def close(self) -> None:
        self._stopping.set()
        await asyncio.to_thread(self._watcher.join, 5)
        self.serving.clear()
        self._classifiers.clear()

    def _threshold_for(self, model: Model) -> float | None:
        """Another network's scores mean something else, and a new calibration is the newer wish."""
        threshold, metadata = self._settings.threshold, model.metadata
        self._overruled = self._overruled or (metadata.known_answer, metadata.calibration)
        if threshold is None or self._overruled == (metadata.known_answer, metadata.calibration):
            return threshold
        _log.warning(
            "--threshold %g was for the earlier %s. The new one uses its own, %g: remove the option before a restart",
            *(threshold, model.name, metadata.calibration.threshold),
        )
        return None

    def _backend_for(self, name: str) -> Backend:
        """A model that runs on a GPU stays there. On the CPU, its lines would miss their deadlines."""
        old = self.serving.get(name) or self._classifiers.get(name)
        return Backend(old.info.backend) if old and old.info.precision == "fp16" else self._settings.backend

    def _open(self, model: Model) -> Inspector:
        settings = self._settings
        with mapping_large_buffers():
            inspector = Inspector.open(model, self._backend_for(model.name), self._threshold_for(model))
            _close_when_unused(inspector, inspector.segmenter.close)
            if inspector.classifier:
                _close_when_unused(inspector.classifier, inspector.classifier.runner.close)
            inspector.prepare_for_strips()
        if not model.metadata.capture:
            _log.warning(
                "%s has no limits for focus, contrast and texture, so only gross faults of the camera are noticed: "
                "add them with `flawline calibrate --good`",
                model.name,
            )
        if settings.known_scans:
            check_known_scans(inspector, settings.known_scans)
        if inspector.self_test_ms > settings.deadline_ms:
            _log.warning(
                "%s takes %.0f ms a scan here, so its parts will miss the deadline of %d ms and be errors: "
                "raise --deadline-ms",
                *(model.name, inspector.self_test_ms, settings.deadline_ms),
            )
        return inspector

    def _serve(self, model: Model | ClassifierModel) -> None:
        if isinstance(model, Model):
            inspector = self._open(model)
            self._metrics.announce(inspector.info, inspector.classifier.info.labels if inspector.classifier else ())
            self.serving[model.name] = inspector
            return
        with mapping_large_buffers():
            classifier = Classifier.open(model, self._backend_for(model.name))
        _close_when_unused(classifier, classifier.runner.close)
        self._metrics.announce(classifier.info)
        self._classifiers[model.name] = classifier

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
        old = (self.serving.get(name) or self._classifiers[name]).info
        try:
            model = (Model if name in self.serving else ClassifierModel).load(path)
            if model.sha256 == old.sha256:
                self._metrics.stale.labels(name).set(0)
                return
            self._serve(model)
        # Whatever is wrong with the new file, the line goes on with the old one.
        except Exception as error:
            _log.error("Still serving %s as %s: %s", name, old.sha256[:12], error)
            self._metrics.stale.labels(name).set(1)
            self._metrics.swaps.labels(name, "refused").inc()
        else:
            _log.info("Swapped %s from %s to %s", name, old.sha256[:12], model.sha256[:12])
            self._metrics.swaps.labels(name, "swapped").inc()


def _find[T](what: str, serving: Mapping[str, T], name: str, implied: Collection[str]) -> T:
    """No name means the only one of `implied`."""
    if found := serving.get(name or (next(iter(implied)) if len(implied) == 1 else "")):
        return found
    came = f"there is no {what} {name[:64]!r}" if name else f"no {what} was named"
    raise PartError(Cause.UNKNOWN_MODEL, f"{came}: this server has {', '.join(serving) or 'none'}")


def _close_when_unused(owner: object, close: Callable[[], None]) -> None:
    # At exit, a hung engine may still be running.
    weakref.finalize(owner, close).atexit = False


def _version(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
