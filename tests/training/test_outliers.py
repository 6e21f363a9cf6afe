"""One bad file among the good scans must not switch a check off."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from flawline.errors import FlawlineError
from flawline.images import write_image
from flawline.scan import fingerprint
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.model import Model
from flawline_synth import capture_faults
from flawline_synth.parts import Split, make_part
from flawline_training.data.dataset import Scan
from flawline_training.segmenters.options import SegmenterOptions
from flawline_training.segmenters.outliers import usable_for_training

BAD = {
    "black": np.zeros_like,
    "dark": lambda scan: capture_faults.noisy(np.full_like(scan, 8)),
    "dim": lambda scan: capture_faults.dimmed(scan, 0.45),
    "white": lambda scan: np.full_like(scan, 255),
    "mask": lambda scan: capture_faults.changed(np.zeros_like(scan), np.s_[50:90, 50:90], 255),
    "all stalled": lambda scan: capture_faults.stalled(scan, 1, len(scan) - 1),
    "short": lambda scan: scan[:-20],
    "turned": lambda scan: scan.T.copy(),
    **{name: capture_faults.FAULTS[name] for name in capture_faults.FAULTS if name != "60 stalled rows"},
}


@pytest.fixture(scope="module")
def crops():
    scan = make_part(3, Split.TRAIN, 0).pixels
    return [scan[top : top + 400, left : left + 300] for top in range(0, 2800, 400) for left in (200, 550, 900)]


def kept(pixels):
    scans = [Scan(Path(name), scan, fingerprint(scan)) for name, scan in pixels.items()]
    return {scan.path.name for scan in usable_for_training(scans, SegmenterOptions())}


def named(crops):
    return {f"good {number}": scan for number, scan in enumerate(crops)}


@pytest.mark.parametrize("count", [6, 20])
@pytest.mark.parametrize("bad", BAD)
def test_one_bad_file_is_named_and_left_out(crops, caplog, bad, count):
    good = named(crops[:count])
    assert kept(good | {"odd one": BAD[bad](crops[-1])}) == set(good)
    assert [record.getMessage().split(":")[0] for record in caplog.records] == ["Leaving out odd one"]


def test_bad_files_do_not_vouch_for_each_other(crops):
    good = named(crops[:15])
    kinds = ["dark", "dark", "all stalled", "Defocus, σ 2 px", "Defocus, σ 2 px", "short"]
    assert kept(good | {f"bad {n}": BAD[kind](crops[15 + n]) for n, kind in enumerate(kinds)}) == set(good)


def test_masks_cannot_outvote_their_scans(crops):
    good = named(crops[:6])
    masks = {f"m{n}": capture_faults.changed(np.zeros_like(crops[0]), np.s_[: 9 + n, :30], 255) for n in range(9)}
    assert kept(good | masks) == set(good)
    with pytest.raises(FlawlineError, match="blank or a mask"):
        kept(masks)


def test_sizes_that_vary_are_kept(crops):
    good = named(scan[: 400 - 9 * number] for number, scan in enumerate(crops[:10]))
    assert kept(good) == set(good)


@pytest.mark.slow
def test_a_model_that_was_given_a_black_frame_and_an_odd_size_refuses_both(flawline, crops, tmp_path):
    odd = {"black": np.zeros_like(crops[0]), "short": crops[9][:300], "thumbnail": crops[9][:40, :40]}
    for name, scan in (named(crops[:8]) | odd).items():
        write_image(tmp_path / "good" / f"{name}.png", scan)
    messages = flawline("train", tmp_path / "good", "--out", tmp_path / "m.onnx", "--steps", 20).stderr
    assert all(f"{name}.png" in messages for name in odd)
    with Inspector.open(Model.load(tmp_path / "m.onnx"), threshold=0.999) as inspector:
        outcomes = [
            inspector.inspect(scan)
            for scan in (crops[10], odd["black"], odd["short"], capture_faults.defocused(crops[10], 2))
        ]
    assert [r.cause or r.verdict for r in outcomes] == ["OK", "implausible_scan", "scan_size", "implausible_scan"]


@pytest.mark.slow
def test_calibrating_gives_a_released_model_its_limits_and_undoes_a_black_frame(flawline, good, tmp_path):
    released = Model.load(Path(__file__).parents[1] / "samples/model-1.onnx")
    exposure = replace(released.metadata.exposure, darkest=0, least_evenness=0, least_change=0, least_travel=-1)
    Model.create(released.proto, replace(released.metadata, exposure=exposure)).save(old := tmp_path / "old.onnx")
    for number in range(5):
        scan = make_part(4, Split.GOOD, number).pixels
        write_image(tmp_path / f"good/{number}.bmp", capture_faults.defocused(scan, 3) if number == 4 else scan)
    write_image(tmp_path / "good/short.bmp", good[:2000])
    done = flawline("calibrate", old, "--good", tmp_path / "good", "--out", tmp_path / "new.onnx")
    assert "4.bmp: the scan is blurred" in done.stderr
    assert "short.bmp: the scan is 1395 px wide with 2000 lines" in done.stderr
    dark = capture_faults.changed(good, np.s_[900:960], good[900:960] // 8)
    with Inspector.open(Model.load(tmp_path / "new.onnx")) as inspector:
        assert inspector.inspect(good).verdict == "OK"
        assert "slipping" in inspector.inspect(capture_faults.slipped(good)).error
        assert "rows 900 to 959 are too dark" in inspector.inspect(dark).error
