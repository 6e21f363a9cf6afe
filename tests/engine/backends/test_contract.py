"""What every backend promises."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from flawline.errors import EngineError
from flawline.mask import iou
from flawline_engine.backends import Backend
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.inspection.segmenter import Task
from flawline_engine.inspection.web import WebInspection
from models import WholeScans, sections_of
from scenes import as_strips, with_blot

SCORE_TOLERANCE, CONFIDENCE_TOLERANCE = 0.02, 0.05
ON_A_GPU = [pytest.param(backend, marks=pytest.mark.gpu) for backend in (Backend.TENSORRT, Backend.ONNXRUNTIME_CUDA)]


@pytest.fixture(params=[Backend.OPENVINO, Backend.OPENVINO_F32, Backend.ONNXRUNTIME_CPU, "double", *ON_A_GPU])
def backend(request):
    if request.param != "double":
        return request.param
    request.getfixturevalue("gpu")
    return Backend.TENSORRT


@pytest.fixture
def engine(backend, demo, small):
    with closing(WholeScans(backend, demo, small)) as engine:
        yield engine


@pytest.fixture(scope="module")
def exact(demo, small):
    return WholeScans(Backend.OPENVINO_F32, demo, small)


@pytest.fixture(scope="module")
def crop(good):
    return good[:259, 400:603]


def test_a_defect_is_marked_where_it_is(engine, crop):
    scan, disc = with_blot(crop, 100, 150)
    outputs = engine.run(scan, 0.6)
    assert not outputs.ok
    assert iou(outputs.marks(203), disc) > 0.85
    assert engine.run(crop, 0.6).ok


@pytest.mark.parametrize("shape", [(259, 203), (120, 100), (300, 300), (241, 129)])
def test_any_admitted_size_agrees_with_fp32(engine, exact, good, shape):
    scan, _ = with_blot(good[: shape[0], 300 : 300 + shape[1]], 60, shape[1] - 25)
    outputs, expected = engine.run(scan, 0.6), exact.run(scan, 0.6)
    assert abs(outputs.score - expected.score) <= SCORE_TOLERANCE
    assert iou(outputs.marks(shape[1]), expected.marks(shape[1])) > 0.97


def test_the_threshold_changes_without_a_rebuild(engine, crop):
    assert [engine.run(crop, threshold).ok for threshold in (0.001, 0.9, 0.001, 0.9)] == [False, True, False, True]


def test_memory_layout_does_not_matter(engine, crop):
    scan, _ = with_blot(crop, 40, 60)
    expected = engine.run(scan, 0.6)
    for view in (np.asfortranarray(scan), np.repeat(scan, 2, axis=1)[:, ::2], scan[::-1].copy()[::-1]):
        assert np.array_equal(engine.run(view, 0.6).mask, expected.mask)


def test_outputs_belong_to_the_caller(engine, crop):
    first = engine.run(with_blot(crop, 100, 100)[0], 0.6)
    mask, heat = first.mask.copy(), first.heat.copy()
    engine.run(crop, 0.6)
    assert np.array_equal(first.mask, mask)
    assert np.array_equal(first.heat, heat)


def test_concurrent_requests_get_their_own_answers(engine, crop):
    def found_at(y):
        scan, _ = with_blot(crop[: 200 + y % 3], y, 100)
        return np.argwhere(engine.run(scan, 0.6).marks(203))[:, 0].mean()

    places = list(range(30, 170, 5))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(found_at, places)) == pytest.approx(places, abs=2)


def test_a_search_gives_the_same_heat_as_an_outline(engine, crop):
    scan, _ = with_blot(crop, 100, 100)
    searched, outlined = (engine.segmenter.run(task, scan, 0.6) for task in (Task.SEARCH, Task.OUTLINE))
    assert searched.heat == pytest.approx(outlined.heat, abs=SCORE_TOLERANCE)
    assert (searched.mask.size, outlined.mask.any()) == (0, True)


def test_a_failure_is_an_engine_error_and_the_next_run_works(engine, crop):
    with pytest.raises(EngineError):
        engine.run(np.zeros((0, 0), np.uint8), 0.6)
    with pytest.raises(EngineError):
        engine.run(np.zeros((200, 200, 2), np.uint8), 0.6)
    assert engine.run(crop, 0.6).ok


@pytest.mark.slow
def test_full_scans_and_webs_agree_with_the_default_backend(backend, demo, inspector, good, cracked):
    with Inspector.open(demo, backend) as other:
        for scan in (good, cracked.pixels):
            result, expected = other.inspect(scan), inspector.inspect(scan)
            assert result.verdict == expected.verdict
            assert abs(result.score - expected.score) <= SCORE_TOLERANCE
            assert iou(result.mask, expected.mask) > 0.97
        sections = sections_of(WebInspection(other, "web"), as_strips([with_blot(good[:900], 500, 700)[0]]))
        assert [round(d.y + d.height / 2, -1) for section in sections for d in section.result.defects] == [500]


@pytest.mark.slow
def test_a_classifier_agrees_with_fp32_singly_in_batches_and_from_several_threads(backend, kinds, patches):
    batch = [*patches.values()] * 5
    with Classifier.open(kinds, backend) as other, Classifier.open(kinds, Backend.OPENVINO_F32) as exact:
        expected = exact.classify(batch)
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(other.classify, [batch[:count] for count in (1, 8, 11, 20) * 3]))
    assert [found.label for found in expected] == [*patches] * 5
    for answer in answers:
        for found, wanted in zip(answer, expected, strict=False):
            assert found.confidences == pytest.approx(wanted.confidences, abs=CONFIDENCE_TOLERANCE)


@pytest.mark.parametrize("backend", [Backend.OPENVINO, *ON_A_GPU])
def test_the_papers_network_passes_its_self_test(backend, paper, good):
    with Inspector.open(paper, backend) as inspector:
        assert inspector.inspect(with_blot(good[:373, 400:641], 200, 99, contrast=0.8)[0]).verdict == "NOK"
