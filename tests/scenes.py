"""Scans with known marks, and waiting for another process."""

import time

import cv2
import numpy as np

from flawline.scan import Strip, format_of

_noise = np.random.default_rng(5)


def with_blot(scan, y, x, length=30, wraps=True, contrast=0.6):
    """A dark disc round (y, x). Returns the scan and the disc."""
    down = np.abs(np.arange(len(scan)) - y)
    down = np.minimum(down, len(scan) - down) if wraps else down
    disc = np.hypot(down[:, None], np.arange(scan.shape[1]) - x) < length / 2
    return (scan * (1 - contrast * cv2.GaussianBlur(disc.astype(np.float32), (0, 0), 0.6))).astype(np.uint8), disc


def fresh(scan):
    """The same surface in a new capture, which never has an earlier one's rows."""
    return scan ^ _noise.integers(0, 2, scan.shape, np.uint8)


def as_strips(blocks):
    first_row = 0
    for block in blocks:
        yield Strip(first_row, format_of(block), block)
        first_row += len(block)


def strips_of(scan, height):
    return [scan[top : top + height] for top in range(0, len(scan), height)]


def eventually(condition, patience_s=60):
    limit = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < limit, "it never happened"
        time.sleep(0.02)
    return value


def assert_same(result, expected):
    """Another tiling may sum in another order, and so differ by rounding."""
    assert result.verdict == expected.verdict, result.error
    assert abs(result.score - expected.score) < 5e-3
    assert result.defect_count == expected.defect_count
    assert np.count_nonzero(result.mask ^ expected.mask) <= 0.01 * np.count_nonzero(expected.mask)
