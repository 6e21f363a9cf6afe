"""What `make capture` reports of the public data sets, held to its limits."""

import cv2
import numpy as np
import pytest

from flawline.images import find_images, read_scan
from flawline.scan import to_grey
from flawline_bench.capture import SURFACES, Surface
from flawline_synth import capture_faults
from flawline_synth.capture_faults import defocused, dimmed, noisy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", SURFACES)
def test_at_most_one_real_good_image_in_a_hundred_is_refused(outside_folder, name):
    surface = Surface.learn(outside_folder("FLAWLINE_DATA") / name)
    refused = [surface.refuses(scan) for scan in surface.good]
    assert len(refused) > 25
    assert np.mean(refused) <= 0.01
    assert [surface.refuses(dimmed(scan)) for scan in surface.good] == refused


def test_no_spoilt_capture_of_a_real_crack_gets_past_the_checks(outside_folder):
    data = outside_folder("FLAWLINE_DATA")
    surface = Surface.learn(data / "kolektor")
    cracks = [to_grey(read_scan(path)) for path in find_images(data / "kolektor/test") if path.parent.name != "good"]
    assert len(cracks) == 25
    assert [
        name for name, spoil in capture_faults.FAULTS.items() if not all(surface.refuses(spoil(s)) for s in cracks)
    ] == []
    for sigma_px, deviation in ((2, 2), (2, 5), (5, 3), (0.1, 4)):
        assert all(surface.refuses(noisy(defocused(scan, sigma_px), deviation)) for scan in cracks)
    assert not any(surface.refuses(noisy(scan, 2)) for scan in surface.good)
    for name in SURFACES[1:]:
        for path in find_images(data / name / "test/good")[::20]:
            other = cv2.resize(to_grey(read_scan(path)), cracks[0].shape[::-1])
            assert surface.refuses(dimmed(other, cracks[0].mean() / other.mean())), path
