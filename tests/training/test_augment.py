import json
import shutil
from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest

from flawline.errors import FlawlineError
from flawline.images import find_images, read_scan, write_image
from flawline.mask import iou
from flawline_engine.model import ClassifierModel, Model
from flawline_training.augmentation.classical import Transform
from flawline_training.augmentation.generate import Generated, generate
from flawline_training.augmentation.inputs import read_labels
from flawline_training.augmentation.labels import Form, Region, draw_label
from flawline_training.augmentation.options import GeneratorOptions, GeneratorSize, Method
from flawline_training.augmentation.sheets import ab_test
from flawline_training.data.dataset import labelled_defects
from flawline_training.data.examples import collect

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def examples(classes):
    return collect([classes]).examples


@pytest.fixture(scope="module")
def generated(flawline, classes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("augment") / "more"
    flawline("augment", classes, "--out", folder, "--count", 4, "--steps", 3)
    return folder


def test_it_writes_each_method_for_each_class_with_masks_and_sheets(flawline, generated, classes):
    made = Counter((e.label, e.path.stem.split("_")[1], e.mask is not None) for e in collect([generated]).examples)
    defects = [(label, method, True) for label in ("<i>blot", "scratch é") for method in Method]
    assert made == dict.fromkeys([*defects, ("good", "classical", False), ("good", "cyclegan", False)], 4)
    assert len(read_scan(generated / "contact_sheet.png")) == 4 * len(read_scan(generated / "ab_sheet.png"))
    assert len((generated / "ab_key.txt").read_text().splitlines()) == 10
    assert "not empty" in flawline("augment", classes, "--out", generated, status=2).stderr


def test_its_output_feeds_train_classifier_and_nothing_that_it_saw_is_scored(
    flawline, generated, classes, examples, tmp_path
):
    seen, out = set(json.loads((generated / "generated.json").read_text())["sources"]), tmp_path / "m.onnx"
    command = "train-classifier", classes, generated, "--out", out, "--steps", 3
    printed = json.loads(flawline(*command, "--seed", 5, "--json").stdout)
    trained_on = set(ClassifierModel.load(out).metadata.trained_on)
    assert seen < trained_on
    assert printed["accuracy"]["of"] == sum(example.fingerprint not in trained_on for example in examples) > 10
    assert "--augment neural" in flawline(*command, "--folds", 3, status=2).stderr
    assert "Nothing was tested" in flawline("train-classifier", generated, "--out", out, "--steps", 3).stdout
    assert seen < set(ClassifierModel.load(out).metadata.trained_on)


def test_its_output_feeds_train_which_remembers_what_the_generators_saw(flawline, generated, dataset, tmp_path):
    flawline("train", dataset, "--defects", generated, "--out", tmp_path / "m.onnx", "--steps", 3)
    seen = set(json.loads((generated / "generated.json").read_text())["sources"])
    assert seen < set(Model.load(tmp_path / "m.onnx").metadata.trained_on)
    assert len(labelled_defects(generated)) == 24


@pytest.mark.parametrize(("option", "needed"), [("--other", "cyclegan"), ("--labels", "pix2pix")])
def test_an_option_of_another_method_is_refused_before_any_image_is_read(flawline, tmp_path, option, needed):
    missing = tmp_path / "missing"
    done = flawline("augment", missing, "--out", tmp_path / "more", "--method", "classical", option, missing, status=2)
    assert f"{option} is for --method {needed}" in done.stderr


def test_its_folder_among_the_classes_is_not_a_class(generated, classes, tmp_path):
    shutil.copytree(classes, tmp_path / "kinds")
    shutil.copytree(generated, tmp_path / "kinds/more")
    collection = collect([tmp_path / "kinds"])
    assert {example.label for example in collection.examples} == {"<i>blot", "good", "scratch é"}
    assert collection.seen


def test_generated_images_without_their_manifest_are_refused(generated, tmp_path):
    shutil.copytree(generated / "good", tmp_path / "good")
    with pytest.raises(FlawlineError, match="keep the folder whole"):
        collect([tmp_path])


def test_pix2pix_learns_to_paint_each_kind_where_its_label_is(examples, tmp_path):
    """Here scratches are bright and blots are dark, and both get the same label of our own."""
    square = np.zeros((128, 128), np.uint8)
    square[30:44, 70:100] = 255
    for kind in ("<i>blot", "scratch é"):
        write_image(tmp_path / kind / "bar.png", square)
    made = list(
        generate(examples, GeneratorOptions((Method.PIX2PIX,), 4, steps=120), labels=read_labels(tmp_path, 128))
    )
    assert len(made) == 8
    for new in (m.example for m in made):
        contrast = new.patch[new.mask].mean() / new.patch[60:74, 70:100].mean()
        assert contrast < 0.8 if new.label == "<i>blot" else contrast > 1.05
        assert np.array_equal(new.mask, square > 0)


def test_cyclegan_moves_each_surface_towards_the_other(examples):
    good = [example for example in examples if example.label == "good"]
    made = list(
        generate(good, GeneratorOptions((Method.CYCLEGAN,), 8, steps=200), [example.patch // 3 for example in good])
    )
    gains = [new.example.patch.mean() / new.origin.mean() for new in made]
    assert max(gains[::2]) < 0.8
    assert min(gains[1::2]) > 1.25


@pytest.mark.parametrize("method", [Method.PIX2PIX, Method.CYCLEGAN])
def test_the_papers_sizes_take_a_step_and_give_an_image(classes, method):
    examples = collect([classes], side=256).examples[::10]
    made = list(generate(examples, GeneratorOptions((method,), 1, GeneratorSize.PAPER, steps=1)))
    assert {new.example.patch.shape for new in made} == {(256, 256)}


def test_pix2pix_without_masks_says_what_it_needs(examples):
    plain = [replace(example, mask=None) for example in examples]
    assert Method.possible(plain) == ["classical", "cyclegan"]
    with pytest.raises(FlawlineError, match=r"NAME_mask\.png"):
        list(generate(plain, GeneratorOptions((Method.PIX2PIX,))))


@pytest.mark.parametrize("form", list(Form))
def test_labels_keep_the_form_and_size_of_their_kind_and_vary_in_place_and_number(form):
    rng = np.random.default_rng(0)
    like = Region(form, 0.5 + 0.5j, 0.4, 0.06 if form is Form.STRIPE else 0.3, 1, 0.025).draw(rng, 128)
    labels = [draw_label(rng, like) for _ in range(200)]
    assert 0.6 < np.median([label.sum() for label in labels]) / like.sum() < 1.6
    assert (Counter(Region.like(label).form for label in labels).most_common()[0][0] is Form.STRIPE) == (
        form is Form.STRIPE
    )
    assert {2, 3} <= {cv2.connectedComponents(label.view(np.uint8))[0] for label in labels}
    assert any(label[0].any() for label in labels)
    assert all(label.any() for label in labels)


@pytest.mark.parametrize("draw", [Transform.mild, Transform.strong, Transform.scale_crop])
def test_a_transform_moves_the_mask_with_the_defect_and_never_loses_it(draw):
    rng, mask = np.random.default_rng(0), np.zeros((128, 128), bool)
    mask[:14, 100:120] = True
    results = [draw(rng).apply(np.where(mask, 20, 180).astype(np.uint8), mask) for _ in range(100)]
    assert all(moved.sum() > 90 and iou(patch < patch.max() * 0.6, moved) > 0.8 for patch, moved in results)
    assert len({patch.tobytes() for patch, _ in results}) > 30


def test_the_key_tells_which_of_each_pair_is_generated(examples):
    black = np.zeros((128, 128), np.uint8)
    made = [Generated(Method.PIX2PIX, replace(example, patch=black), black) for example in examples]
    sheet, key = ab_test(made, examples, np.random.default_rng(0))
    pairs = [pair for row in np.vsplit(sheet, 2) for pair in np.hsplit(row, 5)]
    sides = ["B" if pair[80, 70] else "A" for pair in pairs]
    assert [line.split()[1] for line in key.splitlines()] == sides
    assert set(sides) == {"A", "B"}


def test_a_second_surface_is_read_and_counted_as_seen(flawline, classes, dataset, generated, tmp_path):
    options = "--method", "cyclegan", "--other", dataset, "--count", 2, "--steps", 2
    flawline("augment", classes, "--out", tmp_path, *options)
    with_other, without = (json.loads((f / "generated.json").read_text())["sources"] for f in (tmp_path, generated))
    assert len(with_other) - len(without) == len(find_images(dataset / "train"))
