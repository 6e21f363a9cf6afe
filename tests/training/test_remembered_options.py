"""What a model remembers of its options, and hands on through --start-from."""

from dataclasses import replace

import numpy as np
import pytest

from flawline.errors import FlawlineError
from flawline.images import find_images, read_scan, write_image
from flawline.metadata import Band
from flawline_engine.model import ClassifierModel, Model
from flawline_training.data.dataset import good_scans, labelled_defects
from flawline_training.data.examples import collect
from flawline_training.segmenters.inheritance import Droppable, Given, options_of
from flawline_training.segmenters.options import Architecture, SegmenterOptions

BAND = Band("x", None, 16)
ORIGINAL = SegmenterOptions(
    false_rejects=0.05, min_defect_px=20, px_per_mm=100, full_turn=True, ignored=(BAND,), bits=12
)


@pytest.fixture(scope="module")
def start(demo):
    metadata = demo.metadata
    geometry = replace(metadata.geometry, px_per_mm=100, ignored=(BAND,))
    calibration = replace(metadata.calibration, false_rejects=0.05)
    return Model.create(
        demo.proto, replace(metadata, geometry=geometry, calibration=calibration, min_defect_px=20, bits=12)
    )


def deepened(source, target, bits, count=None):
    for path in find_images(source)[:count]:
        write_image(target / path.relative_to(source), read_scan(path).astype(np.uint16) << (bits - 8))
    return target


@pytest.mark.slow
def test_refining_keeps_every_option_and_the_classifier_until_told_otherwise(flawline, start, dataset, tmp_path):
    start.save(old := tmp_path / "old.onnx")
    command = "train", dataset, "--start-from", old, "--steps", 2, "--out", (new := tmp_path / "new.onnx")
    assert "--px-per-mm 100 --full-turn --ignore x=:16 --bits 12, and with its classifier" in flawline(*command).stderr
    assert options_of(Model.load(new).metadata) == ORIGINAL
    assert Model.load(new).metadata.classifier == start.metadata.classifier

    dropping = [word for name in Droppable for word in ("--drop", name)]
    flawline(*command, *dropping, "--no-full-turn", "--min-defect-px", 10, "--false-rejects", 0.01)
    assert options_of(Model.load(new).metadata) == SegmenterOptions()
    assert Model.load(new).classifier is None


def test_the_architecture_is_inherited_and_a_threshold_set_by_hand_is_not(paper):
    by_hand = replace(paper.metadata, calibration=replace(paper.metadata.calibration, false_rejects=None))
    options = Given().over(options_of(by_hand))
    assert (options.architecture, options.false_rejects) == (Architecture.PAPER, 0.01)


@pytest.mark.parametrize(
    ("given", "changes"),
    [
        (Given(min_defect_mm=0.1), {"min_defect_px": 10}),
        (Given(ignored=(Band("y", 0, 8),), bits=10), {"ignored": (Band("y", 0, 8),), "bits": 10}),
        (Given(px_per_mm=50), {"px_per_mm": 50, "min_defect_px": 10}),
        (Given(px_per_mm=200), {"px_per_mm": 200}),
    ],
)
def test_a_given_option_wins_and_a_new_scale_never_loosens_the_tolerance(given, changes):
    assert given.over(ORIGINAL) == replace(ORIGINAL, **changes)


@pytest.mark.slow
def test_a_depth_that_the_files_proved_is_remembered(flawline, dataset, classes, tmp_path):
    flawline(
        "train", deepened(dataset / "train/good", tmp_path / "scans", 16, 8), "--steps", 2, "--out", tmp_path / "m.onnx"
    )
    assert Model.load(tmp_path / "m.onnx").metadata.bits == 16
    flawline("train-classifier", deepened(classes, tmp_path / "kinds", 16), "--steps", 2, "--out", tmp_path / "k.onnx")
    assert ClassifierModel.load(tmp_path / "k.onnx").metadata.bits == 16


@pytest.mark.parametrize("read", [good_scans, labelled_defects, lambda folder, bits: collect([folder], bits)])
@pytest.mark.parametrize("bits", [10, 14, 16])
def test_nothing_is_learnt_from_files_of_another_depth(dataset, tmp_path, read, bits):
    with pytest.raises(FlawlineError, match="--bits 12"):
        read(deepened(dataset, tmp_path, 12), bits)


def test_a_dim_file_is_read_like_the_others_and_a_black_one_is_left_out(dataset, tmp_path, caplog):
    folder, dim = deepened(dataset / "train/good", tmp_path, 16, 6), read_scan(dataset / "train/good/09.png") // 4
    write_image(folder / "dim.png", dim.astype(np.uint16) << 8)
    write_image(folder / "black.png", dim.astype(np.uint16))
    scans = {scan.path.stem: scan.pixels for scan in good_scans(folder)}
    assert (len(scans), np.array_equal(scans["dim"], dim)) == (7, True)
    assert "black.png is too dark" in caplog.text


def test_a_starting_model_of_an_unknown_architecture_is_refused_by_name(paper):
    with pytest.raises(FlawlineError, match="cannot train the architecture 'later'"):
        options_of(replace(paper.metadata, architecture="later"))
