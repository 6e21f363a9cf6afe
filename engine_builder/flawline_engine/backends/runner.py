"""The contract that every backend keeps."""

import queue
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

Shape = tuple[int, ...]
Tensors = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Sizes:
    """The shapes that a graph's `pixels` may have, and those of its outputs for each."""

    smallest: Shape
    typical: Shape
    largest: Shape
    outputs: Callable[[Shape], Mapping[str, Shape]] = field(repr=False)


class Runner(Protocol):
    """One compiled graph, a segmenter's or a classifier's. Every failure is an EngineError."""

    device: str
    precision: str

    def run(self, inputs: Tensors) -> Tensors:
        """The inputs are contiguous, and the caller owns the outputs. Any number of threads may call."""

    def prepare(self, shape: Shape) -> None:
        """Many `pixels` of this shape will come. It changes the time that they take, and nothing else."""

    def close(self) -> None:
        """Release everything. No `run` may be in progress."""


class Pool[T]:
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
