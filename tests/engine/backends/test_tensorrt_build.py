"""All that the real TensorRT libraries can tell without a GPU."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from flawline.errors import EngineError
from flawline.patches import fit_patch
from flawline_engine.backends.tensorrt.build import build_plan
from flawline_engine.graph.precision import to_fp16
from flawline_engine.graph.specialise import specialise, specialise_classifier
from flawline_engine.inspection.classifier import batch_sizes
from flawline_engine.inspection.segmenter import scan_sizes
from flawline_engine.model import Model
from flawline_training.classifiers.export import export
from flawline_training.classifiers.graph import CONTRACT
from flawline_training.classifiers.networks import Network, convolutions
from flawline_training.classifiers.options import Architecture
from graph_rules import broken_rules
from models import SAMPLES


@pytest.fixture
def rtx():
    return pytest.importorskip("tensorrt_rtx", reason="the `rtx` extra is not installed")


@pytest.fixture
def sizes(demo):
    return scan_sizes(demo.metadata.geometry.lines, demo.metadata.geometry.width, 1)


def test_the_rules_catch_a_graph_that_was_not_prepared(demo):
    assert {"If is used", "the network is not in FP16"} <= set(broken_rules(demo.proto, demo.metadata.contract))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model-1", "lean-1", "paper-1"])
def test_the_real_builder_builds_a_released_model_at_full_size(rtx, name, sizes):
    model = Model.load(SAMPLES / f"{name}.onnx")
    contract = model.metadata.contract
    graph = to_fp16(specialise(model.proto, contract), contract)
    assert list(broken_rules(graph, contract)) == []
    assert len(build_plan(rtx, graph.SerializeToString(), sizes)) > 100_000


@pytest.mark.slow
@pytest.mark.parametrize("architecture", list(Architecture))
def test_the_real_builder_builds_each_classifier_in_fp16_and_its_file_as_it_is(rtx, architecture, patches):
    network = Network(*convolutions(architecture), 4).eval()
    whole, _ = export(network, [fit_patch(patch) for patch in patches.values()])
    fp16 = to_fp16(specialise_classifier(whole, CONTRACT), CONTRACT)
    assert list(broken_rules(fp16, CONTRACT)) == []
    assert len(build_plan(rtx, fp16.SerializeToString(), batch_sizes(4, 128))) > 100_000
    any_size = replace(batch_sizes(4, 128), smallest=(1, 8, 8, 1), largest=(8, 999, 999, 3))
    assert len(build_plan(rtx, whole.SerializeToString(), any_size)) > 100_000


def test_the_real_builder_gives_its_reason_for_refusing(rtx, demo, sizes):
    graph = specialise(demo.proto, demo.metadata.contract)
    mixed = to_fp16(graph, demo.metadata.contract)
    name = next(node.input[1] for node in mixed.graph.node if node.op_type == "Conv")
    for target, source in zip(mixed.graph.initializer, graph.graph.initializer, strict=True):
        if target.name == name:
            target.CopyFrom(source)
    with pytest.raises(EngineError, match=r"could not (parse|build)"):
        build_plan(rtx, mixed.SerializeToString(), sizes)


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
