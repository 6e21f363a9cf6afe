import json
import shutil
import signal
import subprocess

import cv2
import numpy as np
import pytest
import torch

from flawline.errors import FlawlineError
from flawline.images import find_images, read_scan, write_image
from flawline.mask import iou
from flawline.scan import fingerprint
from flawline_client import Client
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.model import Model
from flawline_launcher.processes import FLAWLINE
from flawline_training.data.dataset import Scan, good_scans, labelled_defects
from flawline_training.schedule import Schedule
from flawline_training.segmenters.holdout import hold_out
from flawline_training.segmenters.lean.recipe import train_lean
from flawline_training.segmenters.material import Material
from flawline_training.segmenters.options import Architecture, SegmenterOptions
from flawline_training.segmenters.paper.network import Paper
from flawline_training.segmenters.train import train
from scenes import with_blot

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def inspector(trained):
    with Inspector.open(trained) as inspector:
        yield inspector


def test_it_learns(flawline, trained_path, dataset, tmp_path):
    figures = json.loads(flawline("evaluate", trained_path, dataset, "--json", "--report", tmp_path / "r.html").stdout)
    assert (figures["auroc"], figures["recall_on_defect"]["count"], figures["false_negatives"]) == (1, 16, 0)
    assert figures["false_rejects"]["count"] <= 1
    assert figures["iou"] > 0.85
    page = (tmp_path / "r.html").read_text()
    assert "rollers &lt;b&gt;" in page
    assert page.count('src="data:image') == page.count("src=") == 19


@pytest.mark.parametrize("y", [0, -1])
def test_the_smallest_defect_does_not_slip_through_for_being_cut(inspector, unseen, y):
    for scan in unseen:
        cut, disc = with_blot(scan, y % len(scan), 100, 11, wraps=False)
        assert inspector.inspect(cut).mask[disc].any()


def test_an_ignored_band_is_not_judged(inspector, unseen):
    for scan in unseen:
        clean, inside = inspector.inspect(scan), inspector.inspect(with_blot(scan, 99, scan.shape[1] - 7, 12)[0])
        assert (inside.verdict, inside.defect_count) == (clean.verdict, clean.defect_count)
        assert inspector.inspect(with_blot(scan, 99, 7, 12)[0]).mask[99, 7]


def test_scans_that_the_model_has_seen_are_never_scored(flawline, trained_path, dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    for path in find_images(copy / "train"):
        write_image(copy / "test/good" / f"seen-{path.stem}.bmp", read_scan(path))
    figures = json.loads(flawline("evaluate", trained_path, copy, "--json").stdout)
    assert (len(figures["left_out"]), figures["false_rejects"]["of"]) == (24, 16)


def test_refining_with_real_defects_names_a_bad_training_scan_and_remembers_the_bits(
    flawline, trained_path, dataset, unseen, tmp_path
):
    (tmp_path / "new").mkdir()
    scans = {f"{i}": read_scan(path)[::-1] for i, path in enumerate(find_images(dataset / "train"))}
    for name, scan in (scans | {"dented": with_blot(unseen[0], 99, 99, 40)[0]}).items():
        cv2.imwrite(tmp_path / f"new/{name}.png", scan.astype(np.uint16) << 4)
    options = "--start-from", trained_path, "--defects", dataset, "--steps", 20, "--bits", 12
    done = flawline("train", tmp_path / "new", "--out", tmp_path / "m.onnx", *options)
    assert "dented.png" in done.stderr
    flawline("inspect", tmp_path / "new/dented.png", "--model", tmp_path / "m.onnx", status=1)
    assert len(json.loads(flawline("evaluate", tmp_path / "m.onnx", dataset, "--json").stdout)["left_out"]) >= 16


def test_exposures_of_one_part_are_held_out_together(dataset):
    scans = [
        Scan(scan.path, pixels := (scan.pixels * gain).astype(np.uint8), fingerprint(pixels))
        for gain in (0.7, 0.85, 1)
        for scan in good_scans(dataset)
    ]
    learnt, held_out = hold_out(np.random.default_rng(0), scans, set())
    assert 14 <= len(held_out) <= 21
    assert not {scan.path for scan in learnt} & {scan.path for scan in held_out}


def test_a_seed_gives_the_same_network(trained, dataset):
    material = Material([scan.pixels for scan in good_scans(dataset)], [], trained.metadata.geometry, 10)
    weights = []
    for _ in range(2):
        torch.manual_seed(0)
        weights.append(train_lean(material, Schedule(None, 5, lambda _: None), np.random.default_rng(0)).find.weight)
    assert torch.equal(*weights)


def test_the_papers_network_has_the_size_of_its_table_1_and_trains(dataset, unseen):
    assert sum(parameter.numel() for parameter in Paper().parameters()) == 258_113
    options = SegmenterOptions(Architecture.PAPER, steps=2, full_turn=True)
    model = train("paper", good_scans(dataset), options, labelled_defects(dataset)).model
    with Inspector.open(model) as inspector:
        # However little it has learnt, it must not pass a plain defect.
        assert inspector.inspect(with_blot(unseen[0], 99, 99, contrast=0.8)[0]).verdict == "NOK"


def test_ctrl_c_leaves_the_old_file_as_it_was(dataset, tmp_path):
    (out := tmp_path / "m.onnx").write_text("old")
    # A shell has its background jobs ignore Ctrl-C, and their children inherit that.
    command = "env", "--default-signal=INT", *FLAWLINE, "train", dataset, "--out", out
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "Learning from" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode != 0
    assert (list(tmp_path.iterdir()), out.read_text()) == ([out], "old")


def test_unusable_folders_are_named_with_the_cause(dataset, tmp_path):
    for path in find_images(dataset / "train")[:3]:
        shutil.copy(path, tmp_path)
    with pytest.raises(FlawlineError, match=r"at least 6 .* has 3"):
        train("few", good_scans(tmp_path), SegmenterOptions())
    (tmp_path / "torn.png").write_bytes(path.read_bytes()[:999])
    with pytest.raises(FlawlineError, match=r"torn\.png.*truncated"):
        good_scans(tmp_path)
    with pytest.raises(FlawlineError, match="no train/good"):
        good_scans(dataset / "test")
    with pytest.raises(FlawlineError, match="has no mask"):
        labelled_defects(dataset / "test")


def test_the_preview_shows_labelled_windows(flawline, dataset, tmp_path):
    flawline("preview", dataset, "--out", tmp_path / "p.png")
    assert (read_scan(tmp_path / "p.png") == (230, 30, 30)).all(axis=2).sum() > 2000


def test_calibrate_moves_the_threshold_and_keeps_the_network(flawline, trained, trained_path, dataset, tmp_path):
    flawline("calibrate", trained_path, "--out", tmp_path / "a.onnx", "--threshold", 0.8)
    done = flawline("calibrate", trained_path, "--out", tmp_path / "b.onnx", "--good", dataset / "test/good")
    by_hand, by_scans = (Model.load(tmp_path / name) for name in ("a.onnx", "b.onnx"))
    assert by_hand.metadata.calibration.threshold == 0.8
    assert by_hand.proto.graph.initializer[:-1] == trained.proto.graph.initializer[:-1]
    assert len(by_scans.metadata.calibration.good_scores) == 16
    assert "of 16 held-out" in done.stdout


def test_a_model_trained_on_real_images_is_served_and_marks_real_cracks(flawline, serve, outside_folder, tmp_path):
    folder = outside_folder("FLAWLINE_DATA") / "kolektor"
    flawline("train", folder, "--out", tmp_path / "kolektor.onnx", "--steps", 1500)
    with Client(serve(tmp_path / "kolektor.onnx").address, timeout_s=60) as client:
        found = [iou(client.inspect(d.pixels).mask, d.mask) > 0.05 for d in labelled_defects(folder)]
        passed = [client.inspect(read_scan(path)).verdict == "OK" for path in find_images(folder / "test/good")]
    assert np.mean(found) >= 0.75
    assert np.mean(passed) >= 0.9
