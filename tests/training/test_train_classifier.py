import json
from dataclasses import replace

import pytest
import torch
from torch import nn

from flawline.classification import Classification
from flawline.errors import ModelError
from flawline.images import find_images, read_scan, write_image
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.model import ClassifierModel
from flawline_training.classifiers import networks, train
from flawline_training.classifiers.export import export
from flawline_training.classifiers.options import Architecture, Augmentation, ClassifierOptions, Recipe
from flawline_training.classifiers.scores import Prediction, score
from flawline_training.classifiers.validation import plan_cross_validation, run_plan, train_and_test
from flawline_training.data.examples import collect
from flawline_training.data.folds import make_folds, single_fold

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def examples(classes):
    return collect([classes]).examples


@pytest.fixture(scope="module")
def run(flawline, classes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    outputs = "--out", folder / "marks.onnx", "--report", folder / "report.html", "--json"
    return folder, json.loads(flawline("train-classifier", classes, "--steps", 100, *outputs).stdout)


def test_it_learns_and_is_scored_on_the_images_that_it_did_not_learn_from(run, examples):
    folder, printed = run
    metadata = ClassifierModel.load(folder / "marks.onnx").metadata
    assert (metadata.architecture, metadata.labels) == ("surfnet", ("<i>blot", "good", "scratch é"))
    assert printed["accuracy"]["of"] == sum(e.fingerprint not in metadata.trained_on for e in examples) > 10
    assert printed["accuracy"]["rate"] > 0.9
    page = (folder / "report.html").read_text()
    assert all(words in page for words in ("Confusion matrix", "Specificity", "&lt;i&gt;blot", "data:image/jpeg"))
    assert "<i>" not in page


def test_evaluate_scores_only_new_images_and_counts_other_classes_apart(flawline, run, classes, tmp_path):
    folder, trained = run
    printed = json.loads(flawline("evaluate", folder / "marks.onnx", classes, "--json").stdout)
    assert (printed["accuracy"], printed["confusion"]) == (trained["accuracy"], trained["confusion"])
    write_image(tmp_path / "rust/1.png", read_scan(find_images(classes / "good")[0]).T)
    printed = json.loads(flawline("evaluate", folder / "marks.onnx", tmp_path, "--json").stdout)
    assert (printed["accuracy"], printed["foreign_unknown"]["of"]) == (None, 1)


def test_cross_validation_scores_every_patch_and_the_file_learns_from_all(flawline, classes, examples, tmp_path):
    options = "--architecture", "multivis", "--folds", 2, "--contiguous", "--steps", 20, "--report", tmp_path / "r.html"
    printed = flawline("train-classifier", classes, "--out", tmp_path / "m.onnx", *options).stdout
    assert "Mean of 2 folds" in printed
    assert f"of {len(examples)};" in printed
    assert "Cross-validation" in (tmp_path / "r.html").read_text()
    assert "no real image that is new" in flawline("evaluate", tmp_path / "m.onnx", classes, status=2).stderr


def test_cross_validation_opens_an_engine_only_for_the_networks_that_it_tests(examples, monkeypatch):
    opened, open_classifier = [], Classifier.open
    monkeypatch.setattr(Classifier, "open", lambda model: opened.append(model.sha256) or open_classifier(model))
    plan, shares = plan_cross_validation(examples, 2, 0, contiguous=False), []
    model, predictions = run_plan("m", plan, ClassifierOptions(Architecture.MULTIVIS, steps=1), shares.append)
    assert len(opened) == len(predictions) == 2
    assert model.sha256 not in opened
    assert shares == pytest.approx([1 / 3, 2 / 3, 1])


@pytest.mark.parametrize(
    "options",
    [
        ClassifierOptions(Architecture.FASTINF, steps=150),
        ClassifierOptions(Architecture.MULTIVIS, steps=100, augmentation=Augmentation.NONE),
        ClassifierOptions(recipe=Recipe.PAPER, steps=300),
    ],
)
def test_each_network_and_recipe_learns_a_binary_task(examples, options):
    fold = single_fold([e for e in examples if e.label != "scratch é"], 0, contiguous=False)
    model, predictions = train_and_test("binary", fold, options)
    truth = [prediction.example.label == "good" for prediction in predictions]
    assert (len(model.metadata.labels), set(truth)) == (2, {True, False})
    assert sum(not prediction.is_right for prediction in predictions) <= 2


def test_a_seed_gives_the_same_file_again(examples):
    first, again, other = (
        train.train_classifier("m", examples, ClassifierOptions(Architecture.MULTIVIS, steps=3, seed=seed))
        for seed in (1, 1, 2)
    )
    assert first.sha256 == again.sha256 != other.sha256


def test_generators_see_the_training_fold_alone(examples, monkeypatch):
    shown, made, generate = [], [], train.generate

    def spy(real, *arguments, **options):
        shown.extend(real)
        made.extend(generate(real, *arguments, **options))
        return made

    monkeypatch.setattr(train, "generate", spy)
    fold = make_folds(examples, 3, 0, contiguous=False)[0]
    _, predictions = train_and_test("m", fold, ClassifierOptions(augmentation=Augmentation.NEURAL, steps=2))
    assert (shown, [prediction.example for prediction in predictions]) == (fold.learnt, fold.tested)
    assert {new.method for new in made} == {"pix2pix", "cyclegan"}


def test_generators_are_the_default_only_for_few_defects_with_masks_and_good_surface(examples, monkeypatch):
    asked = []
    monkeypatch.setattr(train, "generate", lambda real, plan, progress: asked.append(real) or [])
    few = [example for example in examples if example.label != "<i>blot" or example.item < 5]
    for chosen in (examples, few, [replace(e, mask=None) for e in few], [e for e in few if e.label != "good"]):
        train.train_classifier("m", chosen, ClassifierOptions(Architecture.MULTIVIS, steps=1))
    assert asked == [few]


def test_surfnet_has_the_papers_layers_and_the_fast_prelu_is_prelu():
    body, _ = networks.convolutions(Architecture.SURFNET)
    shapes = [(m.kernel_size[0], m.stride[0]) for m in body.modules() if isinstance(m, nn.Conv2d)]
    assert shapes == [(5, 2), *[(5, 2), (1, 1)] * 4]
    prelu, maps = next(m for m in body.modules() if isinstance(m, nn.PReLU)), torch.randn(2, 16, 5, 5)
    nn.init.normal_(prelu.weight)
    assert torch.allclose(prelu.train()(maps), prelu.eval()(maps))


def test_a_graph_that_differs_from_the_network_is_refused(examples, monkeypatch):
    torch.manual_seed(0)
    network, other = (networks.Network(*networks.convolutions(Architecture.FASTINF), 3).eval() for _ in range(2))
    monkeypatch.setattr(network, "folded_body", other.folded_body)
    with pytest.raises(ModelError, match="disagrees"):
        export(network, [example.patch for example in examples[:4]])


def test_the_scores_of_a_known_table(examples):
    def predictions(truth, best, count, label=None):
        found = Classification(label or best, 0.9, {"a": 0.1, "b": 0.1, best: 0.9})
        return [Prediction(replace(examples[0], label=truth), found)] * count

    first = predictions("a", "a", 6) + predictions("a", "b", 2, "unknown")
    scores = score(["a", "b"], [first, predictions("b", "a", 1) + predictions("b", "b", 3)])
    assert (scores.confusion, scores.accuracy.rate, scores.fold_accuracies) == ([[6, 2], [1, 3]], 0.75, [0.75, 0.75])
    assert vars(scores.by_class["a"]) == {"patches": 8, "precision": 6 / 7, "recall": 6 / 8, "specificity": 3 / 4}
    assert (scores.named.count, scores.right_when_named.rate) == (10, 0.9)


def test_one_class_is_refused_and_no_file_is_written(flawline, classes, tmp_path):
    write_image(tmp_path / "data/only/1.png", read_scan(find_images(classes / "good")[0]))
    done = flawline("train-classifier", tmp_path / "data", "--out", tmp_path / "m.onnx", status=2)
    assert "two or more classes, got only 1" in done.stderr
    assert "DIR/CLASS/" in flawline("train-classifier", classes / "good", "--out", tmp_path / "m.onnx", status=2).stderr
    assert not (tmp_path / "m.onnx").exists()


def test_real_steel_is_cleansed_and_learnt(outside_folder):
    collection = collect([outside_folder("FLAWLINE_DATA") / "neu"])
    assert [(image.reason, image.path[-15:]) for image in collection.dropped] == [("duplicate", "patches_105.jpg")]
    _, predictions = train_and_test(
        "neu", single_fold(collection.examples, 0, contiguous=False), ClassifierOptions(steps=250)
    )
    assert sum(prediction.is_right for prediction in predictions) >= 0.97 * len(predictions)
