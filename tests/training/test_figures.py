from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from flawline.metadata import Calibration
from flawline_training.evaluation.matching import match_masks
from flawline_training.segmenters.calibration import calibrate, false_reject_bound


@pytest.fixture
def answer(demo):
    return replace(demo.metadata.known_answer, score=0.99)


def good_scores(rng, count):
    return special.expit(rng.gumbel(0, 0.28, count))


@pytest.mark.parametrize(("count", "most"), [(5, 0.03), (25, 0.02), (300, 0.014)])
def test_the_false_reject_rate_nears_the_one_asked_for(answer, count, most):
    rng = np.random.default_rng(0)
    thresholds = [calibrate(good_scores(rng, count).tolist(), 0.01, answer, 0.02).threshold for _ in range(40)]
    assert 0.005 < np.greater.outer(good_scores(rng, 20_000), thresholds).mean() < most


def test_one_defective_scan_among_the_good_does_not_lift_the_threshold(answer):
    scores = good_scores(np.random.default_rng(0), 20).tolist()
    assert calibrate([*scores, 0.98], 0.01, answer, 0.02).threshold == calibrate(scores, 0.01, answer, 0.02).threshold


def test_the_bound_claims_no_more_than_the_scans_prove():
    bounds = [false_reject_bound(Calibration(0.5, 0.01, (0.1,) * count)) for count in (20, 298, 299)]
    assert bounds[0] == pytest.approx(1 - 0.05 ** (1 / 20))
    assert bounds[1] > 0.01 > bounds[2]


def test_defects_are_counted_as_the_paper_counts_them():
    truth, marked = np.zeros((2, 200, 100), bool)
    truth[50:60, 10:20] = truth[100:110, 10:20] = truth[:5, 50:60] = truth[-5:, 50:60] = True
    marked[55:60, 10:20] = marked[150:155, 80:82] = marked[:5, 50:60] = True
    flat, turn = (match_masks(marked, truth, full_turn=full_turn) for full_turn in (False, True))
    assert (flat.found, flat.missed, flat.false, flat.shared_px, flat.union_px) == (2, 2, 1, 100, 310)
    assert (turn.found, turn.missed, turn.false) == (2, 1, 1)
