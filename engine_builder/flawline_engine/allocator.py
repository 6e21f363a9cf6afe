"""Keeping freed memory for the next scan."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc returns each large buffer to the kernel, and the next one pays a fault for each page.

    That costs more than receiving the scan. The setting is for the whole process, so only programs call this.
    """
    _set(_MMAP_THRESHOLD, 32 * 2**20)
    _set(_TRIM_THRESHOLD, 128 * 2**20)


@contextmanager
def mapping_large_buffers() -> Iterator[None]:
    """For building engines. In the heap, their buffers would leave holes that add up from swap to swap."""
    _set(_MMAP_THRESHOLD, 2**17)
    try:
        yield
    finally:
        keep_freed_memory()


def _set(option: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(option, value)
