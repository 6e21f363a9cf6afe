"""Upgrading a file of format 1 as it is read. No other code knows of that format.

Such a file has no contract, and holds one of two segmenters or a classifier. The numbers here are facts about files
that exist, so they never change.
"""

import math
from dataclasses import dataclass
from typing import Any

import msgspec
import onnx
from onnx import numpy_helper

from flawline.contract import ClassifierContract, NetworkInfo, SegmenterContract
from flawline.errors import ModelError
from flawline.metadata import Geometry, Positive
from flawline_engine.graph.builder import GraphBuilder, ints, make_model, with_replacements
from flawline_engine.graph.segmenter import drop_joined, join_ends
from flawline_engine.graph.tensors import HEAT, MASK

Fields = dict[str, Any]
_NETWORK = "network/"
_STRIDE_PX, _NETWORK_REACH_PX, _LEAN_BORDER_PX, _LEAN_SPREAD_CELLS = 16, 70, 2, 2


@dataclass(frozen=True)
class _Segmenter:
    architecture: str
    geometry: Geometry
    blur_px: Positive


def upgrade_classifier(proto: onnx.ModelProto, fields: Fields) -> tuple[onnx.ModelProto, Fields]:
    networks = (NetworkInfo(_NETWORK, "float16"),)
    contract = ClassifierContract(channels=1, networks=networks, bf16_throughout=False, tolerance=0.05, patch_px=128)
    return proto, fields | {"contract": msgspec.to_builtins(contract)}


def upgrade_segmenter(proto: onnx.ModelProto, fields: Fields) -> tuple[onnx.ModelProto, Fields]:
    old = msgspec.convert(fields, _Segmenter)
    contract = _lean_contract(old) if old.architecture == "lean" else _paper_contract(old)
    if contract.tileable and old.geometry.full_turn:
        try:
            proto = make_model(_with_named_turn(proto.graph))
        except (LookupError, ValueError, StopIteration) as error:
            raise ModelError("its graph is not the one that its metadata describes") from error
    return proto, fields | {"contract": msgspec.to_builtins(contract)}


def _lean_contract(old: _Segmenter) -> SegmenterContract:
    heat_reach_px = _NETWORK_REACH_PX + 8 * max(1, math.floor(3 * old.blur_px / 8))
    return SegmenterContract(
        channels=1,
        networks=(NetworkInfo(_NETWORK, "float16", ("pack_pixels",)),),
        bf16_throughout=True,
        tolerance=0.02,
        tileable=all(band.axis == "x" for band in old.geometry.ignored),
        stride_px=_STRIDE_PX,
        heat_reach_px=heat_reach_px,
        mask_reach_px=heat_reach_px + 8 * _LEAN_SPREAD_CELLS,
        mask_spread_cells=_LEAN_SPREAD_CELLS,
    )


def _paper_contract(old: _Segmenter) -> SegmenterContract:
    reach_px = _NETWORK_REACH_PX + max(1, math.floor(3 * old.blur_px))
    return SegmenterContract(
        channels=1,
        networks=(NetworkInfo(_NETWORK, "float16", ("fold_resizes", "pack_pixels")),),
        bf16_throughout=False,
        tolerance=0.02,
        tileable=False,
        stride_px=_STRIDE_PX,
        heat_reach_px=reach_px,
        mask_reach_px=reach_px,
        mask_spread_cells=0,
    )


def _with_named_turn(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Format 1 joins a full turn's ends as part of its padding, and parts them as it crops. Make each a step of its
    own, which a tile can leave out. Every node that computes a score stays the file's.
    """
    source = {node.output[0]: node for node in graph.node}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    pad = source[next(node for node in graph.node if node.output[0].startswith(_NETWORK)).input[0]]
    heat_crop, mask_crop = (source[source[name].input[0]] for name in (HEAT, MASK))

    def rows_above(crop: onnx.NodeProto) -> int:
        return int(numpy_helper.to_array(stored[crop.input[1]])[0])

    def padding() -> GraphBuilder:
        g, border = GraphBuilder(f"{pad.output[0]}/"), _LEAN_BORDER_PX
        _, image, _ = source[pad.input[0]].input
        _, right = source[pad.input[1]].input
        below_and_right = source[right].input[0]
        joined = join_ends(g, image, rows_above(mask_crop), _STRIDE_PX)
        amounts = g.join(ints(0, 0, border, border, 0, 0), below_and_right)
        g.op("Pad", joined, amounts, mode="edge", output=pad.output[0])
        return g

    def cropping(crop: onnx.NodeProto, axis: int) -> GraphBuilder:
        g = GraphBuilder(f"{crop.output[0]}/")
        padded, _, end, *axes = crop.input
        _, size = source[end].input
        g.op("Slice", drop_joined(g, padded, rows_above(crop), axis), ints(0, 0), size, *axes, output=crop.output[0])
        return g

    steps = (pad, padding()), (heat_crop, cropping(heat_crop, 2)), (mask_crop, cropping(mask_crop, 0))
    return with_replacements(graph, {node.output[0]: step for node, step in steps})
