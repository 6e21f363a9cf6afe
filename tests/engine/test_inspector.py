from dataclasses import replace

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest

from flawline.errors import Cause, EngineError
from flawline.mask import iou
from flawline.scan import to_rgb
from flawline_engine.backends import Backend
from flawline_engine.inspection.inspector import Inspector, PartInspection
from flawline_engine.inspection.segmenter import Task
from flawline_engine.model import Model
from flawline_synth.parts import Split, make_part
from models import WholeScans, altered
from scenes import as_strips, assert_same, strips_of, with_blot


@pytest.mark.slow
def test_the_demo_judges_fresh_synthetic_parts(inspector):
    for index in range(12):
        part = make_part(4242, Split.DEFECTIVE, index)
        result = inspector.inspect(part.pixels)
        assert result.verdict == "NOK"
        assert iou(result.mask, part.mask) > 0.5
        assert inspector.inspect(make_part(4242, Split.GOOD, index).pixels).verdict == "OK"


def test_a_defect_has_its_box_area_and_size_in_mm(inspector, good):
    scan, disc = with_blot(good, 2000, 1200, length=40)
    result = inspector.inspect(scan, "A17")
    [defect] = result.defects
    assert (defect.x, defect.y, defect.width, defect.height) == pytest.approx(
        cv2.boundingRect(disc.view(np.uint8)), abs=2
    )
    assert defect.area_px == result.mask.sum() == pytest.approx(disc.sum(), rel=0.05)
    assert (defect.peak_score, defect.width_mm, result.part_id) == (result.score, defect.width / 107, "A17")


@pytest.mark.parametrize("y", [0, 3, 3334, 3326])
def test_a_defect_across_the_seam_is_one_defect(inspector, good, y):
    scan, disc = with_blot(good, y, 700)
    result = inspector.inspect(scan)
    [defect] = result.defects
    assert (defect.y, defect.height) == pytest.approx(((y - 14) % 3335, 29), abs=2)
    assert iou(result.mask, disc) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize(("length", "verdict"), [(4, "OK"), (5, "OK"), (10, "NOK"), (14, "NOK")])
def test_marks_under_the_tolerance_pass_and_larger_ones_fail(inspector, good, length, verdict):
    for y, x in ((500, 300), (1503, 705), (0, 1002)):
        assert inspector.inspect(with_blot(good, y, x, length, contrast=0.5)[0]).verdict == verdict


@pytest.mark.parametrize("contrast", [0.2, 0.8])
@pytest.mark.parametrize("end", [(709, 900), (700, 909), (707, 907)])
def test_a_hairline_as_long_as_the_tolerance_fails(inspector, good, contrast, end):
    line = cv2.line(np.zeros_like(good), (700, 900), end, 255, 2, cv2.LINE_AA)
    assert inspector.inspect((good * (1 - contrast * line / 255)).astype(np.uint8)).verdict == "NOK"


def test_the_file_alone_gives_the_same_answer_for_grey_and_colour(demo, inspector, cracked):
    session = onnxruntime.InferenceSession(demo.data, providers=["CPUExecutionProvider"])
    tinted = (to_rgb(cracked.pixels) * np.array([1.0, 0.9, 0.5])).astype(np.uint8)
    for pixels in (cracked.pixels, tinted):
        ok, score, mask, _ = session.run(None, {"pixels": np.atleast_3d(pixels)})
        result = inspector.inspect(pixels)
        assert not ok.item()
        assert abs(score.item() - result.score) <= demo.metadata.contract.tolerance
        assert iou(np.unpackbits(mask, axis=1, count=1395).view(bool), result.mask) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("height", [1, 100, 128, 777, 3334])
def test_strips_of_any_height_give_the_whole_scans_result(inspector, cracked, height):
    scan = with_blot(with_blot(cracked.pixels, 2, 300)[0], 1616, 900)[0]
    inspection, tiles = PartInspection(inspector, ""), 0
    for strip in as_strips(strips_of(scan, height)):
        inspection.add(strip)
        while tiles < inspection.tiles_arrived():
            inspection.advance()
            tiles += 1
    assert tiles >= 3 or height == 3334
    inspection.end()
    assert_same(inspection.finish().result, inspector.inspect(scan))


@pytest.mark.parametrize(
    ("spoil", "cause", "words"),
    [
        (lambda scan: scan.T, Cause.SCAN_SIZE, "turned by 90°"),
        (lambda scan: scan[:-64], Cause.SCAN_SIZE, "3271 lines"),
        (lambda scan: scan[:0], Cause.SCAN_SIZE, "0 lines"),
        (lambda scan: scan / 255, Cause.MALFORMED_SCAN, "float64"),
        (lambda scan: scan.astype(np.uint16), Cause.MALFORMED_SCAN, "bits"),
        (lambda scan: scan.tobytes(), Cause.MALFORMED_SCAN, "bytes"),
    ],
)
def test_a_wrong_array_is_an_error_that_says_why(inspector, good, spoil, cause, words):
    result = inspector.inspect(spoil(good))
    assert (result.verdict, result.cause, result.mask) == ("ERROR", cause, None)
    assert words in result.error


def test_an_overflow_in_the_network_is_never_a_pass(demo, good):
    proto = onnx.load_from_string(demo.data)
    for tensor in proto.graph.initializer:
        if tensor.name.endswith("weight"):
            tensor.raw_data = (np.frombuffer(tensor.raw_data, np.float32) * 1e10).tobytes()
    model, scan = Model.create(proto, demo.metadata), good[:200, :200]
    assert not onnxruntime.InferenceSession(model.data).run(["ok"], {"pixels": scan[:, :, None].copy()})[0].item()
    for backend in (Backend.OPENVINO, Backend.ONNXRUNTIME_CPU):
        with pytest.raises(EngineError, match="not a number"):
            WholeScans(backend, model).run(scan, 0.6)


def test_a_model_that_does_not_give_its_known_answer_is_refused(demo):
    answer = replace(demo.metadata.known_answer, mask_runs=(0, 500))
    with pytest.raises(EngineError, match="self-test"):
        Inspector.open(altered(demo, known_answer=answer), Backend.OPENVINO)


def test_an_engine_that_fails_once_and_is_blind_from_then_on_passes_nothing(demo, cracked, monkeypatch):
    calls = []

    def blind(self, inputs):
        calls.append(outputs := real(self, inputs))
        if len(calls) == 1:
            raise EngineError("injected failure")
        return outputs | {"ok": [True], "score": [0.0], "heat": outputs["heat"] * 0}

    with Inspector.open(demo, Backend.OPENVINO) as inspector:
        runner = type(inspector.segmenter.runner(Task.SEARCH))
        real = runner.run
        monkeypatch.setattr(runner, "run", blind)
        assert [inspector.inspect(cracked.pixels).cause for _ in range(3)] == ["engine_failure"] * 3
