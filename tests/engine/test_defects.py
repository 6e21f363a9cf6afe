import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from flawline.result import MAX_DEFECTS
from flawline_engine.inspection.defects import describe, number_defects
from flawline_engine.inspection.segmenter import Outputs


def cells_of(mask):
    padded = np.pad(mask, [(0, -side % 8) for side in mask.shape])
    return padded.reshape(len(padded) // 8, 8, -1, 8).any(axis=(1, 3))


def described(mask, heat, wraps=False):
    outputs = Outputs(False, float(heat.max()), np.packbits(mask, axis=1), heat.astype(np.float32))
    return describe(outputs, 0.5, mask.shape[1], 2, None, wraps=wraps)


@given(st.integers(80, 200), st.integers(80, 200), st.integers(1, 12), st.integers(0, 999), st.booleans())
def test_the_defects_account_for_every_marked_pixel(lines, width, count, seed, wraps):
    rng, mask = np.random.default_rng(seed), np.zeros((lines, width), bool)
    for y, x, down, across in rng.integers([0, 0, 1, 1], [lines, width, 30, 30], (count, 4)):
        mask[np.arange(y, y + down) % lines, x : x + across] = True
    runs, defects, total = described(mask, 0.9 * cells_of(mask), wraps)
    assert np.array_equal(runs.to_array(), mask)
    assert (sum(defect.area_px for defect in defects), total) == (mask.sum(), len(defects))
    boxes = np.zeros_like(mask)
    for d in defects:
        assert d.y < lines
        assert wraps or d.y + d.height <= lines
        boxes[np.arange(d.y, d.y + d.height) % lines, d.x : d.x + d.width] = True
    assert boxes[mask].all()
    # Training and evaluation count by the same rule.
    areas = np.unique(number_defects(mask, wraps=wraps), return_counts=True)[1]
    assert sorted(areas) == sorted(defect.area_px for defect in defects)
    if not wraps:
        assert total == cv2.connectedComponents(cells_of(mask).view(np.uint8))[0] - 1


def test_a_finding_with_no_outline_is_shown_and_an_outline_with_no_finding_is_not():
    mask, heat = np.zeros((83, 83), bool), np.zeros((11, 11))
    mask[64, 64], heat[10, 10] = True, 0.8
    runs, [defect], _ = described(mask, heat)
    assert (defect.x, defect.y, defect.width, defect.height) == (80, 80, 3, 3)
    assert runs.to_array().sum() == 9


def test_the_list_is_capped_with_the_strongest_first():
    heat = np.zeros((400, 400))
    heat[::2, ::2] = np.random.default_rng(0).uniform(0.6, 1, (200, 200))
    _, defects, total = described(np.zeros((3200, 3200), bool), heat)
    assert (len(defects), total) == (MAX_DEFECTS, 40_000)
    assert [defect.peak_score for defect in defects] == sorted(heat.astype(np.float32).flat, reverse=True)[:MAX_DEFECTS]
