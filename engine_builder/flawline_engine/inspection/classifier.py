"""Patches to labels. The server, the command line, the second stage and evaluation all come through here."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

import numpy as np

from flawline.classification import UNKNOWN, Classification, ClassifierInfo
from flawline.errors import EngineError, PartError
from flawline.patches import PATCH_PX, fit_patch
from flawline.scan import Floats, Pixels, RawPixels, Strip, format_of
from flawline_engine.backends import Backend, open_fastest, open_runner
from flawline_engine.backends.base import Sizes
from flawline_engine.graph.classifier import CONFIDENCES, specialise_classifier
from flawline_engine.graph.segmenter import PIXELS
from flawline_engine.model import ClassifierModel

CONFIDENCE_TOLERANCE = 0.05
"""How far the known answer may differ between backends and precisions."""
_BATCH = 8
"""Patches run singly or in batches of this size, so that no call waits for code to be compiled."""


def batch_sizes(labels: int) -> Sizes:
    one, many = ((count, PATCH_PX, PATCH_PX, 1) for count in (1, _BATCH))
    return Sizes(one, many, many, lambda shape: {CONFIDENCES: (shape[0], labels)})


class Classifier:
    """One classifier on one backend, self-tested and warm. Any number of threads may use it."""

    def __init__(self, model: ClassifierModel, backend: Backend) -> None:
        self.model, metadata = model, model.metadata
        sizes = batch_sizes(len(metadata.labels))
        self.runner = runner = open_runner(backend, specialise_classifier(model.proto), sizes)
        with ExitStack() as stack:
            stack.callback(runner.close)
            for shape in (sizes.smallest, sizes.largest):
                runner.prepare(shape)
            self._self_test()
            stack.pop_all()
        self.info = ClassifierInfo(
            name=model.name,
            sha256=model.sha256,
            backend=backend.partition("-")[0],
            device=runner.device,
            precision=runner.precision,
            architecture=metadata.architecture,
            labels=metadata.labels,
            min_confidence=metadata.min_confidence,
            bits=metadata.bits,
        )

    @classmethod
    def open(cls, model: ClassifierModel, backend: Backend = Backend.AUTO) -> Self:
        return open_fastest(model.name, backend, lambda candidate: cls(model, candidate))

    def classify(self, patches: Sequence[RawPixels | PartError]) -> list[Classification]:
        """Patches of any sizes. A fault, given or found, is that one patch's `error`."""
        fitted = [_fitted(patch, self.info.bits) for patch in patches]
        rows = iter(self.confidences([patch for patch in fitted if not isinstance(patch, PartError)]).tolist())
        return [
            Classification(error=str(patch)) if isinstance(patch, PartError) else self._decide(next(rows))
            for patch in fitted
        ]

    def confidences(self, fitted: Sequence[Pixels]) -> Floats:
        """(patches, labels)"""
        found, done = np.empty((len(fitted), len(self.model.metadata.labels)), np.float32), 0
        while done < len(fitted):
            batch = slice(done, done + (_BATCH if len(fitted) - done >= _BATCH else 1))
            found[batch] = self.runner.run({PIXELS: np.stack(fitted[batch])[..., None]})[CONFIDENCES]
            done = batch.stop
        if not np.isfinite(found).all():
            raise EngineError("the classifier returned a confidence that is not a number")
        return found

    def close(self) -> None:
        self.runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _decide(self, row: list[float]) -> Classification:
        labels, best = self.info.labels, max(row)
        label = labels[row.index(best)] if best >= self.info.min_confidence else UNKNOWN
        return Classification(label, best, dict(zip(labels, row, strict=True)))

    def _self_test(self) -> None:
        metadata = self.model.metadata
        patch = np.frombuffer(metadata.known_patch, np.uint8).reshape(PATCH_PX, PATCH_PX)
        error = float(np.abs(self.confidences([patch] * (_BATCH + 1)) - metadata.known_confidences).max())
        if error > CONFIDENCE_TOLERANCE:
            raise EngineError(f"the engine failed its self-test: a known patch's confidences are off by {error:.3f}")


def _fitted(patch: RawPixels | PartError, bits: int | None) -> Pixels | PartError:
    if isinstance(patch, PartError):
        return patch
    try:
        return fit_patch(Strip(0, format_of(patch, bits=bits), patch).grey())
    except PartError as error:
        return error
