"""A scan that could not show a defect is never OK, and a sound one is not refused."""

import io
import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from flawline.metadata import Band
from flawline_engine.capture.checks import Checks, Limits
from flawline_engine.capture.derived import limits_of
from flawline_engine.capture.limits import learn_capture, learn_exposure
from flawline_engine.capture.measuring import Measurer, measure
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.model import Model
from flawline_synth import capture_faults
from flawline_synth.capture_faults import changed, defocused, dimmed, fogged, noisy, smeared
from scenes import with_blot

RELEASED = Path(__file__).parents[1] / "samples/model-1.onnx"


def partly(spoil, place):
    return lambda scan: changed(scan, place, spoil(scan)[place])


def as_jpeg(scan, quality):
    Image.fromarray(scan).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def refusal(scan, geometry, limits):
    return Checks(measure(scan, geometry), limits).refusal()


FAULTS = {
    "lamp off": (np.zeros_like, "the scan is too dark"),
    "lens covered": (lambda s: noisy(np.full_like(s, 12)), "the scan is too dark"),
    "all white": (lambda s: np.full_like(s, 255), "the scan is saturated"),
    "overexposed": (lambda s: dimmed(s, 1.6), "saturated"),
    "even grey": (lambda s: np.full_like(s, 170), "the scan is one row repeated"),
    "noise alone": (lambda s: noisy(np.full_like(s, 170)), "the scan is changing only by noise"),
    "light lost midway": (lambda s: changed(s, np.s_[2000:], s[2000:] // 10), "rows 2000 to 3334 are too dark"),
    "light halved midway": (lambda s: changed(s, np.s_[2000:], s[2000:] // 2), "rows 2000 to 3334 are much darker"),
    "the last rows lost": (lambda s: changed(s, np.s_[-16:], 0), "rows 3319 to 3334 are missing"),
    "a lost row": (lambda s: changed(s, 1433, 0), "row 1433 is missing"),
    "the first row lost": (lambda s: changed(s, 0, 0), "row 0 is missing"),
    "half a row lost": (lambda s: changed(s, np.s_[1433, 700:], 0), "row 1433 is missing"),
    "three equal rows": (lambda s: capture_faults.repeating(s, 900, 3), "rows 900 to 902 are one row repeated"),
    "a long stall": (
        lambda s: capture_faults.stalled(s, 896, 304),
        "about rows 896 to 1199 are changing only by noise",
    ),
    "the strip before": (
        lambda s: changed(s, np.s_[1088:1152], s[1024:1088]),
        "1151 are a copy of those from row 1024",
    ),
    "rows from far back": (lambda s: changed(s, np.s_[3000:3010], s[5:15]), "3009 are a copy of those from row 5"),
    "defocus": (lambda s: defocused(s, 2), "the scan is blurred: check the focus"),
    "gross defocus": (lambda s: defocused(s, 5), "the scan is blurred: check the focus"),
    "defocus under sensor noise": (lambda s: noisy(defocused(s, 2)), "the scan is blurred"),
    "smear along": (lambda s: smeared(s, along_px=9), "the scan is blurred or stretched along"),
    "smear across": (lambda s: smeared(s, across_px=9), "the scan is blurred across"),
    "fog": (fogged, "the scan is low in contrast"),
    "fog under sensor noise": (lambda s: noisy(fogged(s), 2), "the scan is low in contrast"),
    "slip": (capture_faults.slipped, "check for a slipping part"),
    "columns that copy one": (lambda s: changed(s, np.s_[:, 600:750], s[:, 599:600]), "columns 600 to 749 are stuck"),
    "a few stuck columns": (lambda s: capture_faults.with_stuck_columns(s, 600, 16), "columns 600 to 615 are stuck"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_an_error_that_names_it_and_its_place(inspector, good, fault):
    spoil, words = FAULTS[fault]
    result = inspector.inspect(spoil(good))
    assert result.verdict == "ERROR"
    assert words in result.error


@pytest.mark.parametrize(
    "hide",
    [
        lambda scan, row: capture_faults.repeating(scan, row - 12),
        lambda scan, row: capture_faults.stalled(scan, row - 30),
        lambda scan, row: capture_faults.stalled(scan, row - 20, 40),
        lambda scan, row: capture_faults.with_old_strip(scan, row - 32, 64),
        lambda scan, row: capture_faults.with_stuck_columns(scan, 620, 150),
        lambda scan, row: changed(scan, np.s_[row - 40 : row + 40, 620:770], scan[row - 41, 620:770]),
    ],
    ids=["equal rows", "stall", "short stall", "old strip", "stuck columns", "briefly stuck"],
)
@pytest.mark.parametrize("row", [333, 1700, 3005])
def test_a_hidden_pit_does_not_pass(inspector, good, hide, row):
    pitted, _ = with_blot(good, row, 700, length=12)
    assert inspector.inspect(pitted).verdict == "NOK"
    assert inspector.inspect(hide(pitted, row)).verdict != "OK"


@pytest.mark.parametrize(
    ("spoil", "rows", "columns"),
    [
        (lambda s: defocused(s, 3), (1300, 1700), None),
        (fogged, (2000, 2700), None),
        (capture_faults.slipped, (2200, 3335), None),
        (lambda s: defocused(s, 3), None, (500, 800)),
        (lambda s: defocused(s, 3), (1000, 1400), (500, 800)),
    ],
)
def test_a_fault_in_a_part_of_the_scan_is_placed(inspector, good, spoil, rows, columns):
    scan = partly(spoil, np.s_[slice(*rows or [None]), slice(*columns or [None])])(good)
    message = refusal(scan, inspector.info.geometry, inspector.limits)
    for name, place in (("rows", rows), ("columns", columns)):
        named = re.search(rf"{name} (\d+) to (\d+)", message)
        assert (named and tuple(map(int, named.groups()))) == (place and pytest.approx(place, abs=130)), message


@pytest.mark.parametrize(
    "other",
    [
        *(lambda s, grain=grain: capture_faults.background(s, grain) for grain in (0.7, 2, 6)),
        lambda s: cv2.resize(s.T, s.shape[::-1], interpolation=cv2.INTER_NEAREST),
        lambda s: np.pad(s[:, 100:-100], ((0, 0), (100, 100)), "reflect"),
    ],
)
def test_another_surface_is_refused_by_the_checks_alone(inspector, good, other):
    assert refusal(other(good), inspector.info.geometry, inspector.limits)


@pytest.mark.parametrize("value", [0, 170, 255])
@pytest.mark.parametrize("columns", [np.s_[:420], np.s_[500:900], np.s_[1000:], np.s_[700:730]])
def test_a_blind_part_of_the_width_is_refused(inspector, good, columns, value):
    assert "columns" in refusal(changed(good, np.s_[:, columns], value), inspector.info.geometry, inspector.limits)


DRIFTS = {
    "dimmer": dimmed,
    "brighter": lambda s: dimmed(s, 1.1),
    "noisier": noisy,
    "saved as JPEG": lambda s: as_jpeg(s, 75),
}


@pytest.mark.parametrize("drift", DRIFTS)
def test_ordinary_drift_changes_no_verdict(inspector, good, cracked, drift):
    assert [inspector.inspect(DRIFTS[drift](scan)).verdict for scan in (good, cracked.pixels)] == ["OK", "NOK"]


def test_a_part_that_sits_to_one_side_is_not_refused(inspector, good):
    assert not refusal(np.roll(good, 40, axis=1), inspector.info.geometry, inspector.limits)


def test_a_large_defect_is_a_defect(inspector, good):
    assert inspector.inspect(changed(good, np.s_[1000:1400, 500:900], good[1000:1400, 500:900] // 8)).verdict == "NOK"


def test_focus_falls_with_the_blur_and_is_given_with_a_refusal_too(inspector, good):
    sharp, soft, blurred = (inspector.inspect(s) for s in (good, noisy(defocused(good, 0.6)), defocused(good, 3)))
    assert (soft.verdict, blurred.verdict) == ("OK", "ERROR")
    assert sharp.focus == pytest.approx(1, abs=0.15)
    assert blurred.focus < 0.3 < soft.focus < 0.85 * sharp.focus


@pytest.mark.parametrize("height", [1, 31, 500])
def test_strips_of_any_height_measure_as_the_whole_scan_does(inspector, good, height):
    geometry = inspector.info.geometry
    measurer, whole = Measurer(geometry, len(good)), measure(good, geometry)
    for rows in range(height, len(good), height):
        measurer.extend(good[:rows])
    pieced = measurer.finish(good)
    assert np.array_equal(pieced.rows.prints, whole.rows.prints)
    assert pieced.texture.tiles == pytest.approx(whole.texture.tiles, abs=1e-4)


def test_what_happens_in_an_ignored_band_is_no_fault(inspector, good):
    geometry = replace(inspector.info.geometry, ignored=(Band.parse("x=200:400"), Band.parse("y=-8:")))
    scan = changed(capture_faults.with_stuck_columns(good, 300, 60), np.s_[-4:], 0)
    assert refusal(scan, inspector.info.geometry, inspector.limits)
    assert not refusal(scan, geometry, inspector.limits)


@pytest.mark.parametrize("bands", [["x=:210"], ["x=:100", "x=600:800"]])
def test_an_ignored_band_neither_hides_a_fault_nor_is_one(inspector, good, cracked, bands):
    geometry = replace(inspector.info.geometry, ignored=tuple(map(Band.parse, bands)))
    ignored, scans = ~geometry.judged_along("x", good.shape[1]), [measure(good, geometry)]
    limits = Limits(learn_exposure(scans), learn_capture(scans))
    for band in (0, 230, noisy(good, 30)):
        assert not refusal(np.where(ignored, band, good).astype(np.uint8), geometry, limits)
    repeated = np.where(ignored, good, capture_faults.repeating(good, 900))
    assert "rows 900 to 923 are one row repeated" in refusal(repeated, geometry, limits)
    assert np.array_equal(measure(np.where(ignored, cracked.pixels, good), geometry).rows.prints, scans[0].rows.prints)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda s: noisy(s, 6), "noisier"),
        (partly(lambda s: noisy(np.full_like(s, 180), 2), np.s_[:, 600:660]), "are only noise"),
        (partly(lambda s: noisy(s[:1].repeat(len(s), 0), 1), np.s_[:, 600:660]), "are only noise"),
    ],
)
def test_noise_does_not_pass_for_a_surface(inspector, good, spoil, words):
    assert words in refusal(spoil(good), inspector.info.geometry, inspector.limits)


def test_black_rows_that_every_good_scan_has_are_allowed_and_more_are_not(inspector, good):
    geometry, framed = inspector.info.geometry, changed(good, np.s_[:2], 0)
    scans = [measure(framed, geometry)]
    limits = Limits(learn_exposure(scans), learn_capture(scans))
    assert not refusal(framed, geometry, limits)
    assert "rows 900 to 911 are missing" in refusal(changed(framed, np.s_[900:912], 0), geometry, limits)


@pytest.fixture(scope="module")
def released():
    with Inspector.open(Model.load(RELEASED)) as inspector:
        assert inspector.model.metadata.capture is None
        yield inspector


@pytest.mark.parametrize("fault", capture_faults.FAULTS)
def test_a_released_model_passes_none_of_the_faults(released, good, fault):
    assert released.inspect(capture_faults.FAULTS[fault](good)).verdict != "OK"


@pytest.mark.parametrize("drift", DRIFTS)
def test_a_released_model_still_passes_good_parts(released, good, drift):
    assert released.inspect(DRIFTS[drift](good)).verdict == "OK"


@pytest.mark.parametrize("blank", [np.zeros_like, lambda s: noisy(np.full_like(s, 5))])
def test_a_released_model_that_learnt_from_a_black_frame_passes_no_blank_scan(released, good, blank):
    metadata = released.model.metadata
    exposure = learn_exposure([measure(scan, metadata.geometry) for scan in (good, blank(good))])
    limits = Limits(*limits_of(replace(metadata, exposure=exposure)))
    assert not refusal(good, metadata.geometry, limits)
    for fault in ("lamp off", "lens covered", "even grey", "noise alone", "a long stall"):
        assert refusal(FAULTS[fault][0](good), metadata.geometry, limits), fault
