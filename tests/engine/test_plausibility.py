import numpy as np
import pytest

from flawline.images import find_images, read_scan
from flawline_engine.plausibility import Survey, check_lines, check_zones, measure_exposure


def noisy(pixels, deviation=2.4):
    return (pixels + np.random.default_rng(0).normal(0.5, deviation, pixels.shape)).clip(0, 255).astype(np.uint8)


def changed(scan, place, values):
    scan = scan.copy()
    scan[place] = values
    return scan


FAULTS = {
    "lamp off": (lambda s: np.zeros_like(s), "too dark"),
    "lens covered": (lambda s: noisy(np.full(s.shape, 12)), "too dark"),
    "all white": (lambda s: np.full_like(s, 255), "saturated"),
    "overexposed": (lambda s: (s * 1.6).clip(0, 255).astype(np.uint8), "saturated"),
    "even grey": (lambda s: np.full_like(s, 170), "repeats one line"),
    "noise alone": (lambda s: noisy(np.full(s.shape, 170)), "only by noise"),
    "light lost midway": (lambda s: changed(s, np.s_[2000:], s[2000:] // 10), "from line 19"),
    "light halved midway": (lambda s: changed(s, np.s_[2000:], s[2000:] // 2), "light"),
    "light lost at the very end": (lambda s: changed(s, np.s_[-16:], 0), "light"),
    "stalled": (lambda s: changed(s, np.s_[900:940], s[900]), "repeats one line"),
    "stalled, with sensor noise": (lambda s: changed(s, np.s_[900:1200], noisy(s[900:901].repeat(300, 0))), "stalled"),
    "a stale strip": (lambda s: changed(s, np.s_[1088:1152], s[1024:1088]), "repeats the strip before"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_an_implausible_scan_is_an_error_that_names_the_cause(inspector, good, fault):
    spoil, words = FAULTS[fault]
    result = inspector.inspect(spoil(good))
    assert result.verdict == "ERROR"
    assert words in result.error


@pytest.mark.parametrize("value", [0, 170, 255])
@pytest.mark.parametrize("columns", [np.s_[:420], np.s_[500:900], np.s_[1000:]])
def test_a_blind_part_of_the_width_never_passes(inspector, good, columns, value):
    assert inspector.inspect(changed(good, np.s_[:, columns], value)).verdict != "OK"


@pytest.mark.parametrize("gain", [0.75, 0.9, 1.1])
def test_ordinary_drift_changes_no_verdict(inspector, good, cracked, gain):
    scans = ((scan * gain).clip(0, 255).astype(np.uint8) for scan in (good, cracked.pixels))
    assert [inspector.inspect(scan).verdict for scan in scans] == ["OK", "NOK"]


def test_a_large_defect_is_a_defect(inspector, good):
    assert inspector.inspect(changed(good, np.s_[1000:1400, 500:900], good[1000:1400, 500:900] // 8)).verdict == "NOK"


@pytest.mark.parametrize("name", ["kolektor", "magnetic-tile"])
def test_real_good_images_are_not_refused(outside_folder, name):
    folder = outside_folder("FLAWLINE_DATA") / name
    exposure = measure_exposure(map(read_scan, find_images(folder / "train")))
    paths = find_images(folder / "test" / "good")
    assert len(paths) > 50
    for scan in map(read_scan, paths):
        for pixels in (scan, (scan * 0.75).astype(np.uint8)):
            survey = Survey(len(pixels)).extend(pixels)
            check_lines(survey, exposure)
            check_zones(survey, exposure)
