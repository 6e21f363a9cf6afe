from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from flawline.errors import EngineError, ModelError
from flawline.patches import defect_window, fit_patch
from flawline.result import Defect
from flawline.scan import to_grey
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.inspection.second_stage import MAX_NAMED
from flawline_engine.model import ClassifierModel, Model
from flawline_synth.defects import Kind
from scenes import with_blot


def altered(model, **changes):
    return ClassifierModel.create(model.proto, replace(model.metadata, **changes))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(128, 128), (200, 200), (96, 96), (51, 77), (333, 129), (8, 8)])
@pytest.mark.parametrize("colour", [False, True])
def test_the_file_alone_gives_what_an_engine_gives(kinds, patches, shape, colour):
    """The graph's own luminance, crop and scaling, against those that the engines are fed."""
    alone = onnxruntime.InferenceSession(kinds.data)
    batch = np.stack([np.atleast_3d(cv2.resize(patch, shape[::-1])) for patch in patches.values()])
    batch = (batch * np.array([0.4, 1, 0.7])).astype(np.uint8) if colour else batch
    with Classifier.open(kinds) as classifier:
        expected = classifier.confidences([fit_patch(to_grey(p) if colour else p[:, :, 0]) for p in batch])
    assert alone.run(None, {"pixels": batch})[0] == pytest.approx(expected, abs=0.05)


def test_a_blank_or_unsure_patch_is_unknown_and_a_bad_one_is_its_own_error(kinds, patches):
    with Classifier.open(kinds) as classifier, Classifier.open(altered(kinds, min_confidence=0.9999)) as strict:
        blank, tiny, dent = classifier.classify([np.full((99, 99), 120, "B"), np.ones((3, 50), "B"), patches["dent"]])
        [unsure] = strict.classify([patches["dent"]])
    assert (blank.label, blank.confidence, blank.error) == ("unknown", pytest.approx(0.25, abs=0.01), None)
    assert (tiny.label, tiny.error) == ("unknown", "the patch is 50×3 px: it needs 8 a side")
    assert (dent.label, unsure.label, unsure.confidences) == ("dent", "unknown", dent.confidences)


@pytest.mark.slow
def test_the_second_stage_names_each_kind_and_changes_nothing_else(demo, inspector, parts, good):
    with Inspector.open(demo.with_classifier(None)) as plain:
        for kind, part in parts.items():
            named, unnamed = inspector.inspect(part.pixels), plain.inspect(part.pixels)
            assert (named.defects[0].kind, named.defects[0].confidence > 0.8) == (kind, True)
            assert [replace(d, kind=None, confidence=None) for d in named.defects] == list(unnamed.defects)
            assert (named.verdict, named.score) == (unnamed.verdict, unnamed.score)
            assert np.array_equal(named.mask, unnamed.mask)


def test_a_good_part_never_reaches_the_classifier_and_a_failing_one_leaves_the_verdict(
    inspector, good, cracked, monkeypatch
):
    calls = []
    monkeypatch.setattr(inspector.classifier, "classify", lambda patches: calls.append(patches) or 1 / 0)
    assert (inspector.inspect(good).verdict, calls) == ("OK", [])
    result = inspector.inspect(cracked.pixels)
    assert (result.verdict, result.defects[0].kind, result.defects[0].confidence) == ("NOK", "unknown", None)
    assert len(calls) == 1


@pytest.mark.slow
def test_a_classifier_that_fails_its_self_test_stops_a_build_but_no_verdict(demo, kinds, cracked, flawline, tmp_path):
    broken = altered(kinds, known_confidences=(0.25,) * 4)
    with pytest.raises(EngineError, match="self-test"):
        Classifier.open(broken)
    demo.with_classifier(broken).save(tmp_path / "roller.onnx")
    with Inspector.open(Model.load(tmp_path / "roller.onnx")) as inspector:
        result = inspector.inspect(cracked.pixels)
    assert (result.verdict, result.defects[0].kind) == ("NOK", "unknown")
    assert "its classifier failed" in flawline("build", tmp_path / "roller.onnx", status=2).stderr


def test_a_rejected_parts_defect_is_never_called_good(demo, kinds, cracked):
    labels = tuple("good" if label == "crack" else label for label in kinds.metadata.labels)
    with Inspector.open(demo.with_classifier(altered(kinds, labels=labels))) as inspector:
        assert inspector.inspect(cracked.pixels).defects[0].kind == "unknown"


def test_only_the_strongest_defects_are_classified(inspector, good):
    scan = good.copy()
    for number in range(MAX_NAMED + 8):
        top = 80 * number
        scan[top : top + 80] = with_blot(scan[top : top + 80], 40, 300 + 200 * (number % 4))[0]
    defects = inspector.inspect(scan).defects
    assert [defect.confidence is not None for defect in defects] == [True] * MAX_NAMED + [False] * 8
    assert {defect.kind for defect in defects[MAX_NAMED:]} == {"unknown"}


def test_a_defect_across_the_seam_is_cut_in_one_piece(inspector, parts):
    part = parts["dent"]
    middle = inspector.inspect(part.pixels).defects[0]
    rolled = np.roll(part.pixels, -middle.y - middle.height // 2, axis=0)
    across = inspector.inspect(rolled).defects[0]
    assert (across.y + across.height > len(rolled), across.kind) == (True, "dent")
    moved = replace(middle, y=len(rolled) - middle.height // 2)
    assert np.array_equal(rolled[defect_window(moved, rolled.shape)], part.pixels[defect_window(middle, rolled.shape)])


@pytest.mark.parametrize("box", [(0, 0, 5, 5), (195, 95, 5, 5), (0, 0, 200, 100)])
def test_a_window_is_square_and_inside_the_scan(box):
    window = np.zeros((100, 200))[defect_window(Defect(*box, 1, 1), (100, 200))]
    assert 96 <= window.shape[0] == window.shape[1] <= 100


def test_each_kind_of_file_is_refused_in_the_others_place(demo, kinds):
    with pytest.raises(ModelError, match="it is a classifier"):
        Model.parse("kinds", kinds.data)
    with pytest.raises(ModelError, match="no classifier attached"):
        ClassifierModel.parse("plain", demo.with_classifier(None).data)
    with pytest.raises(ModelError, match="checksum"):
        ClassifierModel.parse("edited", kinds.data.replace(b'"dent"', b'"bend"'))


def test_the_file_is_valid_onnx_and_names_no_path(kinds):
    onnx.checker.check_model(kinds.proto, full_check=True)
    assert b".py" not in kinds.data


def test_a_classifier_of_format_1_still_names(patches):
    with Classifier.open(ClassifierModel.load(Path(__file__).parents[1] / "samples/classifier-1.onnx")) as classifier:
        found = classifier.classify(list(patches.values()))
    assert [max(c.confidences, key=c.confidences.get) for c in found] == list(Kind)
    assert found[1].label == "dent"
