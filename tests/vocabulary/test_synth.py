import cv2
import numpy as np
import pytest

from flawline_synth.defects import Kind, add_defect
from flawline_synth.parts import Split, make_part


def test_a_seed_gives_the_same_part_and_splits_never_share_one(good):
    assert good.shape == (3335, 1395)
    assert np.array_equal(make_part(77, Split.GOOD, 0).pixels, good)
    assert not np.array_equal(make_part(77, Split.TRAIN, 0).pixels, good)


def test_the_steel_is_bright_with_dark_chamfers_and_a_grain_along_the_turn(good):
    face = good[:, 200:1200].astype(float)
    assert face.mean() > 150 > 4 * good[:, :15].mean()
    assert np.abs(np.diff(face, axis=1)).mean() > 1.3 * np.abs(np.diff(face, axis=0)).mean()


@pytest.mark.parametrize("kind", Kind)
def test_faint_defects_are_faint_and_lines_are_thin(kind):
    surface = np.ones((600, 1395), np.float32)
    mask = add_defect(np.random.default_rng(1), surface, kind, faint=True)
    assert 0.15 <= 1 - surface[mask].mean() <= 0.30
    depths = cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5)[mask]
    assert (np.percentile(depths, 90) <= 2) == (kind in (Kind.SCRATCH, Kind.CRACK))
