import datetime
import json
from dataclasses import replace

import onnx
import pytest
from onnx import helper

from flawline.contract import NetworkInfo
from flawline.errors import ModelError
from flawline.metadata import Origin
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.model import Model
from models import altered


def newer(proto):
    entry = next(entry for entry in proto.metadata_props if entry.key == "flawline")
    entry.value = json.dumps({"format_version": 3})


def flip_a_weight(proto):
    tensor = max(proto.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    tensor.raw_data = bytes([tensor.raw_data[0] ^ 1]) + tensor.raw_data[1:]


def change_an_op(proto):
    next(node for node in proto.graph.node if node.op_type == "Relu").op_type = "Abs"


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (newer, "format version 3.*upgrade"),
        (flip_a_weight, "checksum"),
        (change_an_op, "checksum"),
        (lambda proto: proto.ClearField("metadata_props"), "no Flawline metadata"),
    ],
)
def test_a_changed_or_foreign_file_is_refused(demo, spoil, words):
    proto = onnx.load_from_string(demo.data)
    spoil(proto)
    with pytest.raises(ModelError, match=words):
        Model.parse("spoilt", proto.SerializeToString())


def test_no_part_of_a_file_loads(demo):
    for size in (*range(0, len(demo.data), len(demo.data) // 50), len(demo.data) - 1):
        with pytest.raises(ModelError):
            Model.parse("cut", demo.data[:size])


def point_elsewhere(graph):
    tensor = graph.initializer[0]
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")


def add_custom_op(graph):
    graph.node.append(helper.make_node("Run", [], ["ran"], domain="custom"))


@pytest.mark.parametrize(("spoil", "words"), [(point_elsewhere, "another file"), (add_custom_op, "non-standard op")])
def test_a_file_with_a_good_checksum_cannot_reach_outside_itself(demo, spoil, words):
    proto = onnx.load_from_string(demo.data)
    spoil(proto.graph)
    with pytest.raises(ModelError, match=words):
        Model.create(proto, demo.metadata)


def test_the_file_is_valid_onnx_and_names_no_path(demo):
    onnx.checker.check_model(demo.proto, full_check=True)
    assert b".py" not in demo.data


@pytest.mark.parametrize(
    "untrue",
    [{"channels": 3}, {"networks": (NetworkInfo("other/", "float16"),)}, {"stride_px": 12}, {"tolerance": 0.9}],
    ids=str,
)
def test_a_contract_that_cannot_be_the_graphs_is_refused(demo, untrue):
    with pytest.raises(ModelError, match=r"not the one that its metadata describes|metadata is damaged"):
        altered(demo, contract=replace(demo.metadata.contract, **untrue))


def test_origin_and_rules_survive_a_rewrite_and_rules_are_never_passed_over(demo):
    origin = Origin(demo.sha256, datetime.datetime.now(datetime.UTC), "quality", {"steps": "3000"})
    model = altered(demo, origin=origin, rules="[[allow]]").with_classifier(None)
    assert (model.metadata.origin, model.metadata.rules) == (origin, "[[allow]]")
    with pytest.raises(ModelError, match="has rules"):
        Inspector.open(model)
