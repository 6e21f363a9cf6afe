"""What every architecture promises. One that is added to `DESIGNS` is tested here with no more work."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

from doubles.two_detectors import TwoDetectors
from flawline.contract import CELL_PX
from flawline.errors import ModelError, PartError
from flawline.mask import iou
from flawline.metadata import Band, Extent
from flawline.scan import PixelFormat, Strip, fingerprint, to_rgb, with_channels
from flawline_client import Client
from flawline_engine.backends import Backend
from flawline_engine.backends.tensorrt.build import build_plan
from flawline_engine.graph.builder import floats
from flawline_engine.graph.precision import to_fp16
from flawline_engine.graph.specialise import specialise
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.inspection.segmenter import Segmenter, Task, scan_sizes
from flawline_engine.inspection.tiled_scan import TiledScan
from flawline_engine.inspection.web import WebInspection
from flawline_engine.model import Model
from flawline_synth.parts import Split, make_part
from flawline_training.data.dataset import Scan
from flawline_training.segmenters.export import check_parity
from flawline_training.segmenters.options import SegmenterOptions
from flawline_training.segmenters.train import DESIGNS, train
from graph_rules import broken_rules
from models import SAMPLES, sections_of
from scenes import as_strips, strips_of, with_blot

pytestmark = pytest.mark.slow
ALL_DESIGNS = {**DESIGNS, "two detectors": TwoDetectors}
STARTS = {"lean": "model-1.onnx", "paper": "paper-1.onnx"}
"""Trained weights test more than random ones."""
ROWS, WIDTH = 1301, 101
F32 = Backend.OPENVINO_F32


@pytest.fixture(scope="module")
def scans():
    whole = make_part(5, Split.TRAIN, 0).pixels
    crops = [whole[top : top + ROWS, x : x + WIDTH] for top in (0, 1500) for x in range(400, 1000, WIDTH)]
    return [Scan(Path(f"{number}.png"), crop, fingerprint(crop)) for number, crop in enumerate(crops)]


@pytest.fixture(scope="module", params=list(ALL_DESIGNS))
def model(request, scans):
    name = request.param
    options = SegmenterOptions(name, steps=1, full_turn=True, ignored=(Band("x", -9, None),))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(DESIGNS, name, ALL_DESIGNS[name])
        return train("new", scans, options, start=Model.load(SAMPLES / STARTS[name]) if name in STARTS else None).model


@pytest.fixture(scope="module")
def contract(model):
    return model.metadata.contract


@pytest.fixture(scope="module")
def exact(model, contract):
    return Segmenter(model.proto, contract, replace(model.metadata.geometry, lines=Extent(200, ROWS, 2600)), F32)


@pytest.fixture(scope="module")
def defective(good, contract):
    """With a blot across the seam."""
    return with_channels(
        with_blot(with_blot(good[:ROWS, 600 : 600 + WIDTH], 3, 40, contrast=0.8)[0], 700, 50)[0], contract.channels
    )


@pytest.fixture(scope="module")
def threshold(exact, defective):
    """One that divides the cells even for a network that has hardly learnt."""
    heat = exact.run(Task.WHOLE_SCAN, defective, 0.5).heat
    return float(np.median(heat) + heat.max()) / 2


def design_of(model, **geometry):
    return ALL_DESIGNS[model.metadata.architecture](replace(model.metadata.geometry, **geometry), SegmenterOptions())


def test_the_file_alone_gives_what_the_rewritten_graphs_give(model, contract, defective, threshold):
    onnx.checker.check_model(model.proto, full_check=True)
    inputs = {"pixels": np.atleast_3d(defective), "threshold": floats([threshold])}
    ok, _, mask, heat = onnxruntime.InferenceSession(model.data).run(None, inputs)
    assert not ok.item()
    for backend in (F32, Backend.ONNXRUNTIME_CPU):
        segmenter = Segmenter(model.proto, contract, model.metadata.geometry, backend)
        outputs = segmenter.run(Task.WHOLE_SCAN, defective, threshold)
        np.testing.assert_allclose(outputs.heat, heat, atol=1e-3)
        assert iou(outputs.marks(WIDTH), np.unpackbits(mask, axis=1, count=WIDTH).view(bool)) > 0.99


@pytest.mark.parametrize("backend", [Backend.OPENVINO, Backend.ONNXRUNTIME_CPU, Backend.TENSORRT])
def test_each_backend_keeps_the_stated_tolerance(gpu, backend, model, contract, exact, defective):
    with Inspector.open(model, backend) as inspector:
        score = inspector.inspect(defective).score
    assert score == pytest.approx(exact.run(Task.WHOLE_SCAN, defective, 0.5).score, abs=contract.tolerance)


def test_it_is_restored_whole_and_its_graph_equals_torch_in_other_geometries(model, defective, threshold):
    design = design_of(model, full_turn=False, ignored=(Band("y", 100, 130), Band("x", None, 21)))
    network = design.restore(model.proto)
    graph = design.export(network)
    check_parity(graph, design, network, defective, threshold)
    assert all(map(torch.equal, design.restore(graph).parameters(), network.parameters(), strict=True))
    assert not design.contract.tileable
    with pytest.raises(ModelError, match="disagrees"):
        check_parity(graph, design_of(model), network, defective, threshold)


def test_the_stated_reach_stride_and_spread_hold_or_it_takes_no_web(model, contract, exact, defective, threshold):
    outputs = exact.run(Task.WHOLE_SCAN, defective, threshold)
    spread = contract.mask_spread_cells
    over = torch.tensor(np.pad(outputs.heat > threshold, ((spread + 1, spread + 1), (0, 0)), "wrap"))[None].float()
    near = torch.nn.functional.max_pool2d(over, 2 * spread + 1, 1, spread)[0, spread + 1 : -spread - 1].numpy() > 0
    assert outputs.marks(WIDTH).any()
    assert not (outputs.marks(WIDTH) & ~near.repeat(CELL_PX, 0).repeat(CELL_PX, 1)[:ROWS, :WIDTH]).any()
    if not contract.tileable:
        with Inspector.open(model) as inspector, pytest.raises(PartError, match="needs whole scans"):
            WebInspection(inspector, "coil")
        return
    tile = defective[400:1040]
    before = exact.run(Task.OUTLINE, tile, threshold)
    for top in range(288, 288 + contract.stride_px, CELL_PX):
        for reach_px, output, rows in (
            (contract.heat_reach_px, "heat", top // CELL_PX),
            (contract.mask_reach_px, "mask", slice(top, top + CELL_PX)),
        ):
            spoilt, reached = 255 - tile, slice(top - reach_px, top + CELL_PX + reach_px)
            spoilt[reached] = tile[reached]
            after = exact.run(Task.OUTLINE, spoilt, threshold)
            np.testing.assert_allclose(getattr(after, output)[rows], getattr(before, output)[rows], atol=1e-5)
    moved, cells = exact.run(Task.OUTLINE, tile[contract.stride_px :], threshold), contract.stride_px // CELL_PX
    np.testing.assert_allclose(moved.heat[20:50], before.heat[20 + cells : 50 + cells], atol=1e-5)


@settings(max_examples=20)
@given(
    rows=st.integers(200, 2600),
    height=st.integers(30, 2000),
    places=st.lists(st.floats(0, 1), max_size=5),
    is_web=st.booleans(),
)
@example(rows=2600, height=2600, places=[0, 0.59, 1], is_web=False)
@example(rows=ROWS, height=64, places=[0, 0.08, 0.5, 1], is_web=False)
@example(rows=1025, height=64, places=[0, 0.08, 0.5, 1], is_web=True)
def test_driven_strip_by_strip_it_gives_the_whole_graphs_result(
    contract, exact, good, threshold, rows, height, places, is_web
):
    is_web &= contract.tileable
    scan = good[:rows, 400 : 400 + WIDTH]
    for place in places:
        scan = with_blot(scan, round(place * (rows - 1)), 50, 40, not is_web)[0]
    scan, tiles = (
        with_channels(scan, contract.channels),
        TiledScan(exact, threshold, WIDTH, web_rows=2600 if is_web else None),
    )
    for arrived in range(height, rows, height):
        while tiles.next_stop(arrived):
            tiles.advance(scan[:arrived])
    outputs, expected = tiles.finish(scan), exact.run(Task.OUTLINE if is_web else Task.WHOLE_SCAN, scan, threshold)
    np.testing.assert_allclose(outputs.heat, expected.heat, atol=1e-5)
    assert iou(outputs.marks(WIDTH), expected.marks(WIDTH)) > 0.999


def test_tensorrt_builds_it(model, contract):
    rtx = pytest.importorskip("tensorrt_rtx", reason="the `rtx` extra is not installed")
    sizes = scan_sizes(Extent(3000, 3335, 3400), Extent(1300, 1395, 1400), contract.channels)
    for options in ({}, {"tile": True, "mask": False}) if contract.tileable else ({},):
        graph = to_fp16(specialise(model.proto, contract, **options), contract)
        assert list(broken_rules(graph, contract)) == []
        assert len(build_plan(rtx, graph.SerializeToString(), sizes)) > 10_000


def test_fp16_has_headroom_and_agrees_with_fp32(model, contract, good, threshold):
    """In the one evaluator that really overflows, on a defect and on the harshest contrast that there is."""
    graph = specialise(model.proto, contract, tile=True)
    scan = with_blot(good[:80, 400:480], 40, 40)[0]
    harsh = np.kron(np.random.default_rng(0).integers(2, size=(20, 20)), np.full((4, 4), 255)).astype(np.uint8)

    def run(graph, pixels):
        inputs = {"pixels": np.atleast_3d(with_channels(pixels, contract.channels)), "threshold": floats([threshold])}
        return ReferenceEvaluator(graph).run(None, inputs, intermediate=True)

    for pixels in (harsh, scan):
        half = run(to_fp16(graph, contract), pixels)
        peaks = [np.abs(value).max() for value in half.values() if getattr(value, "dtype", None) == np.float16]
        assert max(peaks) < np.finfo(np.float16).max / 16
    full = run(graph, scan)
    assert np.abs(half["heat"] - full["heat"]).max() < contract.tolerance / 2
    assert full["mask"].any()
    assert iou(*(np.unpackbits(values["mask"]).view(bool) for values in (half, full))) > 0.95


def test_a_server_gives_its_verdict_for_a_whole_scan_and_for_strips(serve, model, defective, tmp_path):
    model.save(tmp_path / "new.onnx")
    with Inspector.open(model) as inspector, Client(serve(tmp_path / "new.onnx").address, timeout_s=60) as client:
        expected = inspector.inspect(defective)
        results = [client.inspect(defective), client.inspect_strips(strips_of(defective, 100))]
    assert [result.verdict for result in (expected, *results)] == ["NOK"] * 3
    assert all(iou(result.mask, expected.mask) > 0.99 for result in results)


@pytest.mark.parametrize("model", ["two detectors"], indirect=True)
def test_a_model_of_three_channels_sees_colour_in_either_order_and_refuses_grey(model, good):
    clean = to_rgb(good[:ROWS, 600 : 600 + WIDTH])
    tinted = clean.copy()
    # As bright as before.
    tinted[640:704, :64] = (tinted[640:704, :64] * np.array([0.8, 1, 1.59])).clip(0, 255)
    with Inspector.open(model) as inspector:
        verdicts = [inspector.inspect(scan).verdict for scan in (clean, tinted, tinted[:, :, ::-1])]
        grey = inspector.inspect(clean[:, :, 0])
        bgr = (Strip(s.first_line, PixelFormat.BGR8, s.pixels[:, :, ::-1]) for s in as_strips(strips_of(tinted, 99)))
        sections = list(sections_of(WebInspection(inspector, "coil"), bgr))
    assert (verdicts[:2], grey.cause) == (["OK", "NOK"], "malformed_scan")
    assert "needs colour" in grey.error
    assert [defect.y for section in sections for defect in section.result.defects] == [640]
