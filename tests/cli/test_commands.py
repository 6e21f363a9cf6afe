import json

import onnx
import pytest

from flawline.images import find_images, read_scan, write_image
from flawline.mask import iou


@pytest.fixture(scope="module")
def scans(tmp_path_factory, flawline):
    folder = tmp_path_factory.mktemp("cli") / "my scans é"
    flawline("synth", folder, "--good", 1, "--defective", 2, "--seed", 9)
    return folder


@pytest.fixture(params=["model", "server"])
def judge(request):
    return ("--model", "demo") if request.param == "model" else ("--server", request.getfixturevalue("server").address)


@pytest.mark.slow
def test_synth_writes_mvtecs_layout_and_overwrites_nothing(flawline, scans):
    assert [str(path.relative_to(scans)) for path in find_images(scans)] == [
        "ground_truth/dent/0001_mask.png",
        "ground_truth/scratch/0000_faint_mask.png",
        "test/dent/0001.png",
        "test/good/0000.png",
        "test/scratch/0000_faint.png",
        "train/good/0000.png",
    ]
    assert "not empty" in flawline("synth", scans, status=2).stderr


@pytest.mark.slow
def test_inspect_prints_json_writes_masks_and_exits_by_the_worst_verdict(flawline, scans, judge, tmp_path):
    good, dent = scans / "test/good/0000.png", scans / "test/dent/0001.png"
    flawline("inspect", good, *judge)
    flawline("inspect", scans / "test", *judge, "--masks", tmp_path, "--overlays", tmp_path, status=1)
    truth = read_scan(scans / "ground_truth/dent/0001_mask.png") > 0
    assert iou(read_scan(tmp_path / "0001_mask.png") > 0, truth) > 0.8
    assert read_scan(tmp_path / "0001_overlay.jpg").shape == (3335, 1395, 3)

    write_image(tmp_path / "turned.png", read_scan(good).T)
    files = good, "missing.png", tmp_path / "turned.png", dent
    lines = [json.loads(line) for line in flawline("inspect", *files, *judge, "--json", status=2).stdout.splitlines()]
    assert [(line["file"], line["verdict"]) for line in lines] == list(
        zip(map(str, files), ["OK", "ERROR", "ERROR", "NOK"], strict=True)
    )
    assert "90°" in lines[2]["error"]
    assert lines[3]["defects"][0].keys() >= {"x", "y", "width", "height", "area_px"}


def test_masks_of_files_with_one_name_do_not_overwrite_each_other(flawline, scans, tmp_path):
    flawline("inspect", scans / "train", scans / "test/good", "--model", "demo", "--masks", tmp_path)
    assert len(find_images(tmp_path)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("inspect", "a.png"), "--model MODEL or --server"),
        (("inspect", "a.png", "--model", "none.onnx"), "none.onnx"),
        (("inspect", "a.png", "--model", "demo", "--threshold", 1), "between 0 and 1"),
        (("serve",), "MODEL"),
        (("serve", "demo", "--listen", "50051"), "127.0.0.1:50051"),
        (("train", ".", "--out", "m.onnx", "--min-defect-mm", 1), "--px-per-mm"),
        (("journal",), "no journal"),
    ],
)
def test_a_mistake_exits_with_2_and_says_what_to_do(flawline, arguments, words):
    assert words in flawline(*arguments, status=2).stderr


def test_build_writes_the_fp16_graph_without_a_gpu(flawline, tmp_path):
    flawline("build", "demo", "--backend", "tensorrt", "--fp16-onnx", tmp_path / "half.onnx")
    onnx.checker.check_model(model := onnx.load(tmp_path / "half.onnx"), full_check=True)
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in model.graph.initializer}
