"""The contract that every backend keeps."""

import math
import queue
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from flawline.errors import EngineError
from flawline.scan import Floats, Pixels
from flawline_engine.graph import HEAT, MASK, OK, SCORE

T = TypeVar("T")


@dataclass(frozen=True)
class Outputs:
    """What the graph returned for one scan. The caller owns the arrays."""

    ok: bool
    score: float
    mask: NDArray[np.uint8]
    """(lines, width / 8): `np.packbits` along each line. Empty if the graph has no mask."""
    heat: Floats
    """(lines / 8, width / 8)"""

    @classmethod
    def copied_from(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        mask = arrays[MASK].copy() if MASK in arrays else np.zeros((0, 0), np.uint8)
        return cls(bool(arrays[OK][0]), float(arrays[SCORE][0]), mask, arrays[HEAT].copy())

    def checked(self, threshold: float) -> Self:
        """The verdict, the score and the heat map are three views of one answer. A failing engine splits them."""
        peak = float(self.heat.max())
        if not math.isfinite(self.score) or not math.isfinite(peak):
            raise EngineError("the engine returned a score that is not a number")
        if self.ok != (self.score <= np.float32(threshold)) or peak != self.score:
            raise EngineError(f"the engine contradicts itself: ok={self.ok}, score {self.score}, highest cell {peak}")
        return self


class Engine(Protocol):
    """One compiled graph. Every failure is an EngineError."""

    device: str
    precision: str

    def run(self, pixels: Pixels, threshold: float) -> Outputs:
        """`pixels` is (lines, width), in any memory layout. Any number of threads may call."""

    def prepare(self, shape: tuple[int, int]) -> None:
        """Many scans of this shape will come. It changes the time that they take, and nothing else."""

    def close(self) -> None:
        """Release everything. No `run` may be in progress."""


class Pool(Generic[T]):
    """Lends each concurrent request an object of its own, made when none is idle."""

    def __init__(self, make: Callable[[], T], dispose: Callable[[T], None] = lambda _: None) -> None:
        self._make, self._dispose = make, dispose
        self._idle: queue.LifoQueue[T] = queue.LifoQueue()

    @contextmanager
    def borrow(self) -> Iterator[T]:
        """An object whose borrower failed is in an unknown state, and is never lent again."""
        try:
            item = self._idle.get_nowait()
        except queue.Empty:
            item = self._make()
        try:
            yield item
        except BaseException:
            self._dispose(item)
            raise
        self._idle.put(item)

    def close(self) -> None:
        while not self._idle.empty():
            self._dispose(self._idle.get_nowait())
