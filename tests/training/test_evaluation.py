"""The figures, where scans come back ERROR."""

import json

import numpy as np
import pytest

from flawline.errors import FlawlineError
from flawline.images import write_image
from flawline_training.evaluation.figures import summarise
from flawline_training.evaluation.inspecting import inspect_dataset
from flawline_training.evaluation.report import plots

SMALL = np.random.default_rng(0).integers(60, 200, (200, 300), np.uint8)
MARK = np.pad(np.full((10, 10), 255, np.uint8), ((95, 95), (145, 145)))


def write(folder, files):
    for name, pixels in files.items():
        write_image(folder / name, pixels)
    return folder


@pytest.fixture
def clean(good, cracked):
    truth = cracked.mask * np.uint8(255)
    return {"test/good/0.bmp": good, "test/crack/0.bmp": cracked.pixels, "ground_truth/crack/0_mask.png": truth}


def test_a_defective_scan_that_is_an_error_is_a_miss_in_every_figure(inspector, clean, tmp_path):
    before = summarise(inspector, inspect_dataset(inspector, write(tmp_path, clean))).overall
    write(tmp_path, {"test/crack/1.png": SMALL, "ground_truth/crack/1_mask.png": MARK})
    evaluation = summarise(inspector, inspect_dataset(inspector, tmp_path))
    after = evaluation.overall
    assert (before.auroc, before.recall.rate, before.false_negatives, before.f1) == (1, 1, 0, 1)
    assert (after.auroc, after.recall.rate, after.false_negatives, after.f1) == (0.5, 0.5, 1, 2 / 3)
    assert (after.recall_on_defect.rate, after.escapes.count, after.not_inspected.count) == (0.5, 0, 1)
    assert after.iou < before.iou
    assert evaluation.mismatch is None


@pytest.mark.parametrize("failed", [SMALL, np.zeros((3335, 1395), np.uint16)], ids=["small", "black in 16 bits"])
def test_a_good_scan_that_is_an_error_is_a_false_reject_in_every_figure(inspector, clean, failed, tmp_path):
    clean["test/good/0.png"] = clean.pop("test/good/0.bmp").astype(np.uint16) << 8
    inspected = inspect_dataset(inspector, write(tmp_path, clean | {"test/good/1.png": failed}))
    figures = summarise(inspector, inspected).overall
    assert (figures.auroc, figures.false_rejects.rate, figures.false_positives, figures.f1) == (0.5, 0.5, 1, 2 / 3)


def test_the_curves_meet_the_threshold_at_the_headlines_rates(inspector, clean, tmp_path):
    failed = {f"test/{name}.png": SMALL for name in ("good/1", "good/2", "good/3", "crack/1")}
    inspected = inspect_dataset(inspector, write(tmp_path, clean | failed))
    evaluation = summarise(inspector, inspected)
    _, errors, trade_off = plots(inspected.scans, evaluation.threshold).axes
    curves = [line for line in trade_off.lines if "scans" in line.get_label()]
    plotted = [np.interp(evaluation.threshold, *curve.get_data()) / 100 for curve in curves]
    assert plotted == [evaluation.overall.false_rejects.rate, evaluation.overall.recall.rate] == [0.75, 0.5]
    assert [bar.get_height() for bar in errors.patches] == [3, 1]
    assert "could not inspect 4 of the 6 scans" in evaluation.mismatch


@pytest.mark.slow
def test_the_wrong_model_is_called_that_and_gets_no_figures(flawline, dataset, tmp_path):
    done = flawline("evaluate", "demo", dataset, "--json", "--report", tmp_path / "r.html", status=2)
    figures, page = json.loads(done.stdout), (tmp_path / "r.html").read_text()
    assert [figures[name] for name in ("auroc", "recall", "false_rejects", "f1")] == [None] * 4
    assert len(figures["errors"]) == figures["not_inspected"]["count"] == 32
    assert "wrong model" in done.stderr
    assert "wrong model" in page
    assert "AUROC" not in page
    assert "100.0%" not in page


def test_a_mask_whose_name_hides_it_is_never_scored_as_a_scan(inspector, tmp_path):
    write(tmp_path, {"test/good/0.png": SMALL, "test/dent/1.png": SMALL, "test/dent/1_outline.png": MARK})
    with pytest.raises(FlawlineError, match=r"1_outline\.png looks like a mask"):
        inspect_dataset(inspector, tmp_path)


@pytest.mark.slow
def test_evaluate_takes_the_depth_of_its_files(flawline, clean, tmp_path):
    scans = {f"{name[:-4]}.tif": pixels.astype(np.uint16) << 4 for name, pixels in clean.items()}
    assert "--bits 12" in flawline("evaluate", "demo", write(tmp_path, scans), "--bits", 16, status=2).stderr
    done = flawline("evaluate", "demo", tmp_path, "--bits", 12, "--json", "--report", tmp_path / "r.html")
    assert json.loads(done.stdout)["f1"] == 1
