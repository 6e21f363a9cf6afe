"""All that the real TensorRT libraries can tell without a GPU."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from flawline.errors import EngineError
from flawline.mask import iou
from flawline.metadata import Band
from flawline.patches import fit_patch
from flawline_engine.backends.tensorrt.build import build_plan
from flawline_engine.graph.builder import floats
from flawline_engine.graph.classifier import specialise_classifier
from flawline_engine.graph.precision import to_fp16
from flawline_engine.graph.segmenter import NETWORK, Processing, assemble, network_of, specialise
from flawline_engine.inspection.classifier import batch_sizes
from flawline_engine.inspection.outputs import scan_sizes
from flawline_engine.inspection.segmenter import whole_scan_graph
from flawline_engine.inspection.self_test import SCORE_TOLERANCE
from flawline_training.classifiers.export import export
from flawline_training.classifiers.networks import Network, convolutions
from flawline_training.classifiers.options import Architecture
from scenes import with_blot

FORBIDDEN = {"If", "Loop", "NonZero", "Unique", "Compress", "SpaceToDepth", "BitShift", "BitwiseAnd", "BitwiseOr"}


@pytest.fixture(params=["lean", "paper", "lean with bands", "lean tile"])
def fp16(request, demo, paper):
    if request.param == "lean with bands":
        bands = Band("x", None, 80), Band("y", -40, None)
        return to_fp16(specialise(assemble(network_of(demo.proto), Processing(True, 4, False, bands))))
    if request.param == "lean tile":
        return to_fp16(specialise(assemble(network_of(demo.proto), Processing(True, 4, False)), outline=False))
    return to_fp16(whole_scan_graph(demo if request.param == "lean" else paper))


@pytest.fixture
def rtx():
    return pytest.importorskip("tensorrt_rtx", reason="the `rtx` extra is not installed")


def broken_rules(model):
    graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.input, *graph.output)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    if (model.opset_import[0].version, model.ir_version) != (19, 9):
        yield "opset"
    for node in graph.node:
        first, result = types.get(node.input[0]), types[node.output[0]]
        if node.op_type in FORBIDDEN:
            yield f"{node.op_type} is used"
        if TensorProto.UINT8 in (first, result) and node.op_type != "Shape":
            if node.op_type != "Cast" or not {first, result} & {TensorProto.FLOAT, TensorProto.FLOAT16}:
                yield f"uint8 meets {node.op_type}"
            if result == TensorProto.UINT8 and node.output[0] not in [output.name for output in graph.output]:
                yield "uint8 is made inside the graph"
        if node.op_type.startswith("Reduce") and first != TensorProto.FLOAT:
            yield f"{node.op_type} is not in FP32"
        if node.op_type == "Conv" and node.output[0].startswith(NETWORK) and first != TensorProto.FLOAT16:
            yield "the network is not in FP16"
        if node.op_type == "Resize":
            options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
            if options.get("antialias") or options.get("coordinate_transformation_mode") == b"half_pixel_symmetric":
                yield "Resize has an option that TensorRT lacks"


def test_the_fp16_graph_keeps_the_rules(fp16):
    assert list(broken_rules(fp16)) == []


def test_the_rules_catch_a_graph_that_was_not_prepared(demo):
    assert {"If is used", "the network is not in FP16"} <= set(broken_rules(demo.proto))


def test_the_real_builder_builds_the_full_size_graph(rtx, fp16, demo):
    assert len(build_plan(rtx, fp16.SerializeToString(), scan_sizes(demo.metadata.geometry))) > 100_000


@pytest.mark.parametrize("architecture", list(Architecture))
def test_the_real_builder_builds_each_classifier_in_fp16_and_its_file_as_it_is(rtx, architecture, patches):
    network = Network(*convolutions(architecture), 4).eval()
    whole, _ = export(network, [fit_patch(patch) for patch in patches.values()])
    fp16 = to_fp16(specialise_classifier(whole))
    assert list(broken_rules(fp16)) == []
    assert len(build_plan(rtx, fp16.SerializeToString(), batch_sizes(4))) > 100_000
    any_size = replace(batch_sizes(4), smallest=(1, 8, 8, 1), largest=(8, 999, 999, 3))
    assert len(build_plan(rtx, whole.SerializeToString(), any_size)) > 100_000


def test_the_real_builder_gives_its_reason_for_refusing(rtx, graph, demo):
    mixed = to_fp16(graph)
    name = next(node.input[1] for node in mixed.graph.node if node.op_type == "Conv")
    for target, source in zip(mixed.graph.initializer, graph.graph.initializer, strict=True):
        if target.name == name:
            target.CopyFrom(source)
    with pytest.raises(EngineError, match=r"could not (parse|build)"):
        build_plan(rtx, mixed.SerializeToString(), scan_sizes(demo.metadata.geometry))


@pytest.mark.parametrize("name", ["demo", "paper"])
def test_fp16_has_headroom_and_agrees_with_fp32(name, request, good):
    """In the one evaluator that really overflows, on a defect and on the harshest contrast that there is."""
    model = request.getfixturevalue(name)
    graph = specialise(assemble(network_of(model.proto), Processing(name == "demo", model.metadata.blur_px, False)))
    scan = with_blot(good[:80, 400:480], 40, 40)[0]
    harsh = np.kron(np.random.default_rng(0).integers(2, size=(20, 20)), np.full((4, 4), 255)).astype(np.uint8)

    def run(graph, pixels, threshold):
        return ReferenceEvaluator(graph).run(
            None, {"pixels": pixels[:, :, None], "threshold": floats([threshold])}, intermediate=True
        )

    for pixels in (harsh, scan):
        half = run(to_fp16(graph), pixels, 0.5)
        peaks = [np.abs(value).max() for value in half.values() if getattr(value, "dtype", None) == np.float16]
        assert max(peaks) < np.finfo(np.float16).max / 16
    full = run(graph, scan, 0.5)
    assert np.abs(half["heat"] - full["heat"]).max() < SCORE_TOLERANCE / 4
    assert full["mask"].any()
    assert iou(*(np.unpackbits(values["mask"]).view(bool) for values in (half, full))) > 0.98


def names_in(double):
    classes = {name: value for name, value in vars(double).items() if isinstance(value, type)}
    members = [
        f"{name}.{member}" for name, cls in classes.items() for member in vars(cls) if not member.startswith("_")
    ]
    return [*classes, *members, "ILogger.Severity.WARNING", "NetworkDefinitionCreationFlag.STRONGLY_TYPED"]


@pytest.mark.parametrize("module", ["tensorrt_bindings", "tensorrt_rtx"])
def test_every_name_that_we_call_is_in_the_real_bindings(gpu, module, tmp_path):
    """The runtime code works against the double, so the double's names include all that it uses."""
    if not (spec := importlib.util.find_spec(module)) or not shutil.which("cc"):
        pytest.skip(f"needs {module} and a C compiler")
    if module == "tensorrt_bindings":
        # Its libraries are on no public index. Empty functions of the right names let it load.
        extension = Path(spec.origin).with_name("tensorrt.so")
        needed = subprocess.check_output(["nm", "-D", "-u", extension], text=True)
        symbols = re.findall(r"U (\w*(?:_INTERNAL|PluginRegistry|NvOnnxParserVersion|NvInferPlugins))$", needed, re.M)
        source = "".join(f"void {symbol}(void) {{}}" for symbol in symbols)
        for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
            command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / f"lib{library}.so.11"]
            subprocess.run(command, input=source, text=True, check=True)
    names = names_in(gpu.tensorrt)
    assert "IExecutionContext.execute_async_v3" in names
    script = f"import operator, {module} as trt; operator.attrgetter(*{names})(trt); print(trt.__version__)"
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    version = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert version.startswith("11." if module == "tensorrt_bindings" else "1.")
