"""Patches to labels. The server, the command line, the second stage and evaluation all come through here."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

import numpy as np

from flawline.classification import UNKNOWN, Classification, ClassifierInfo, classify_valid
from flawline.errors import EngineError, PartError
from flawline.patches import fit_patch
from flawline.scan import Floats, Pixels, RawPixels, Strip, format_of
from flawline_engine.backends import Backend
from flawline_engine.backends.opening import open_fastest, open_runner
from flawline_engine.backends.runner import Sizes
from flawline_engine.graph.specialise import specialise_classifier
from flawline_engine.graph.tensors import CONFIDENCES, PIXELS
from flawline_engine.model import ClassifierModel

_BATCH = 8
"""Patches run singly or in batches of this size, so that no call waits for code to be compiled."""


def batch_sizes(labels: int, patch_px: int) -> Sizes:
    one, many = ((count, patch_px, patch_px, 1) for count in (1, _BATCH))
    return Sizes(one, many, many, lambda shape: {CONFIDENCES: (shape[0], labels)})


class Classifier:
    """One classifier on one backend, self-tested and warm. Any number of threads may use it."""

    def __init__(self, model: ClassifierModel, backend: Backend) -> None:
        self.model, metadata = model, model.metadata
        contract = metadata.contract
        sizes = batch_sizes(len(metadata.labels), contract.patch_px)
        self.runner = runner = open_runner(backend, specialise_classifier(model.proto, contract), contract, sizes)
        with ExitStack() as stack:
            stack.callback(runner.close)
            for shape in (sizes.smallest, sizes.largest):
                runner.prepare(shape)
            self._self_test()
            stack.pop_all()
        self.device, self.precision = runner.device, runner.precision
        self.info = ClassifierInfo(
            name=model.name,
            sha256=model.sha256,
            backend=backend.runtime,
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
        fitted = [self._fitted(patch) for patch in patches]
        return classify_valid(fitted, lambda valid: map(self._decide, self.confidences(valid).tolist()))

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

    def _fitted(self, patch: RawPixels | PartError) -> Pixels | PartError:
        if isinstance(patch, PartError):
            return patch
        try:
            grey = Strip(0, format_of(patch, bits=self.info.bits), patch).grey()
            return fit_patch(grey, self.model.metadata.contract.patch_px)
        except PartError as error:
            return error

    def _decide(self, row: list[float]) -> Classification:
        labels, best = self.info.labels, max(row)
        label = labels[row.index(best)] if best >= self.info.min_confidence else UNKNOWN
        return Classification(label, best, dict(zip(labels, row, strict=True)))

    def _self_test(self) -> None:
        metadata = self.model.metadata
        patch = np.frombuffer(metadata.known_patch, np.uint8).reshape(metadata.contract.patch_px, -1)
        error = float(np.abs(self.confidences([patch] * (_BATCH + 1)) - metadata.known_confidences).max())
        if error > metadata.contract.tolerance:
            raise EngineError(f"the engine failed its self-test: a known patch's confidences are off by {error:.3f}")
