import json

import onnx
import pytest

from flawline.images import find_images, write_image


def lines_of(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize("where", ["--model", "--server"])
def test_classify_prints_a_line_for_each_file_and_exits_with_2_on_an_error(flawline, server, patches, where, tmp_path):
    source = where, "demo" if where == "--model" else server.address
    for kind, patch in patches.items():
        write_image(tmp_path / f"{kind}.png", patch)
    found = lines_of(flawline("classify", tmp_path, *source, "--json"))
    assert [(line["file"], line["label"]) for line in found] == [(f"{tmp_path}/{k}.png", k) for k in sorted(patches)]
    assert all(0.8 < line["confidence"] == max(line["confidences"].values()) for line in found)
    printed = flawline("classify", "missing.png", tmp_path / "dent.png", *source, status=2).stdout
    assert [line.split()[0] for line in printed.splitlines()] == ["ERROR", "dent"]


@pytest.mark.slow
def test_attach_makes_inspect_name_defects_and_its_patches_classify_the_same(flawline, demo, kinds, parts, tmp_path):
    plain, classifier, scan = tmp_path / "plain.onnx", tmp_path / "kinds.onnx", tmp_path / "part.png"
    demo.with_classifier(None).save(plain)
    kinds.save(classifier)
    write_image(scan, parts["dent"].pixels)
    assert "kind" not in lines_of(flawline("inspect", scan, "--model", plain, "--json", status=1))[0]["defects"][0]
    assert "it is a classifier" in flawline("attach", classifier, plain, "--out", plain, status=2).stderr
    flawline("attach", plain, classifier, "--out", plain)
    flawline("calibrate", plain, "--out", plain, "--threshold", 0.7)
    [line] = lines_of(flawline("inspect", scan, "--model", plain, "--json", "--patches", tmp_path / "cut", status=1))
    assert find_images(tmp_path / "cut") == [tmp_path / "cut/dent/part_1.png"]
    [again] = lines_of(flawline("classify", tmp_path / "cut", "--model", classifier, "--json"))
    assert (again["label"], again["confidence"]) == (line["defects"][0]["kind"], line["defects"][0]["confidence"])


def test_build_takes_a_classifier(flawline, kinds, tmp_path):
    kinds.save(tmp_path / "kinds.onnx")
    assert "passed its self-test" in flawline("build", tmp_path / "kinds.onnx").stdout
    flawline("build", tmp_path / "kinds.onnx", "--fp16-onnx", tmp_path / "half.onnx")
    onnx.checker.check_model(model := onnx.load(tmp_path / "half.onnx"), full_check=True)
    assert onnx.TensorProto.FLOAT16 in {tensor.data_type for tensor in model.graph.initializer}


def test_models_lists_the_labels(flawline, server):
    assert "corrosion, crack, dent, scratch" in flawline("models", "--server", server.address).stdout
