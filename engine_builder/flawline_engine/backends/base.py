"""The contract that every backend keeps."""

import queue
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from flawline.scan import Floats, Pixels
from flawline_engine.graph import HEAT, MASK, OK, SCORE

T = TypeVar("T")


@dataclass(frozen=True)
class Outputs:
    """What the graph returned for one scan. The caller owns the arrays."""

    ok: bool
    score: float
    mask: NDArray[np.uint8]
    """(lines, width / 8): `np.packbits` along each line."""
    heat: Floats
    """(lines / 8, width / 8)"""

    @classmethod
    def copied_from(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(bool(arrays[OK][0]), float(arrays[SCORE][0]), arrays[MASK].copy(), arrays[HEAT].copy())


class Engine(Protocol):
    """One graph, compiled for grey or for colour scans. Every failure is an EngineError."""

    device: str
    precision: str

    def run(self, pixels: Pixels, threshold: float) -> Outputs:
        """`pixels` is (lines, width, channels), in any memory layout. Any number of threads may call."""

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
