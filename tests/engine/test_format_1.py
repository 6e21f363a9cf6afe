"""Files of release 0.1.0 mean what they meant. The figures are those that its own code gave, in FP32."""

import hashlib
import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from flawline_engine.backends import Backend
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.inspection.segmenter import Segmenter, Task
from flawline_engine.inspection.tiled_scan import TiledScan
from flawline_engine.model import ClassifierModel, Model
from models import SAMPLES, altered
from scenes import with_blot

CELLS = (0, 7), (-1, 7), (14, 18), (31, 12), (37, 28)
RELEASED = {
    # The threshold, then the score, the mean of the heat map and its CELLS, then the marked pixels.
    "model-1": (0.6, [0.99106, 0.12359, 0.97937, 0.98319, 0.91137, 0.98201, 0.9851], 2203),
    "lean-1": (0.6, [0.98686, 0.14878, 0.97691, 0.96401, 0.91424, 0.9858, 0.0], 2195),
    "paper-1": (0.25, [0.33789, 0.01443, 0.33789, 0.31889, 0.0, 0.01468, 0.02619], 98),
}
"""All are of full turns. `lean-1` ignores its last columns, and `paper-1` a band of rows."""
EXACT = Backend.OPENVINO_F32, Backend.ONNXRUNTIME_CPU


def scan_for(model):
    """Made from the file's own patch, so that no change to the synthetic scans moves a figure."""
    geometry, patch = model.metadata.geometry, np.frombuffer(model.metadata.known_answer.good_patch, np.uint8)
    scan = np.pad(
        patch.reshape(80, 80), ((0, geometry.lines.typical - 80), (0, geometry.width.typical - 80)), "symmetric"
    )
    for y, x, length, contrast in ((2, 60, 30, 0.6), (115, 150, 40, 0.3), (250, 100, 12, 0.4), (300, 225, 14, 0.7)):
        scan = with_blot(scan, y, x, length, contrast=contrast)[0]
    return scan


@pytest.mark.parametrize("name", RELEASED)
@pytest.mark.parametrize(("backend", "rewritten"), [(EXACT[0], False), (EXACT[1], True)])
def test_a_segmenter_gives_its_released_scores_in_tiles_and_whole(name, backend, rewritten):
    model, (threshold, scores, marked_px) = Model.load(SAMPLES / f"{name}.onnx"), RELEASED[name]
    scan = scan_for(model)
    with Inspector.open(altered(model) if rewritten else model, backend) as inspector:
        as_served = TiledScan(inspector.segmenter, threshold, scan.shape[1]).finish(scan)
        as_on_a_gpu = inspector.segmenter.run(Task.WHOLE_SCAN, scan, threshold)
    for outputs in (as_served, as_on_a_gpu):
        found = [outputs.score, outputs.heat.mean(), *(outputs.heat[cell] for cell in CELLS)]
        assert found == pytest.approx(scores, abs=3e-5)
        assert outputs.marks(scan.shape[1]).sum() == pytest.approx(marked_px, abs=1)


@pytest.mark.parametrize("backend", EXACT)
def test_a_classifier_gives_its_released_confidences(backend):
    scan = scan_for(Model.load(SAMPLES / "model-1.onnx"))
    with Classifier.open(ClassifierModel.load(SAMPLES / "classifier-1.onnx"), backend) as classifier:
        small, large = (f.confidences for f in classifier.classify([scan[200:300, 50:150], scan[60:180, 70:230]]))
    assert list(small) == ["corrosion", "crack", "dent", "scratch"]
    assert list(small.values()) == pytest.approx([0.0091, 0.74887, 0.21506, 0.02697], abs=3e-5)
    assert list(large.values()) == pytest.approx([0.03248, 0.00011, 0.96628, 0.00112], abs=3e-5)


def test_it_still_judges_and_keeps_its_bytes_and_its_hash(good):
    data = (SAMPLES / "model-1.onnx").read_bytes()
    model = Model.parse("old", data)
    with Inspector.open(model) as inspector:
        assert [inspector.inspect(scan).verdict for scan in (good, with_blot(good, 900, 700)[0])] == ["OK", "NOK"]
    assert (model.data, model.sha256) == (data, hashlib.sha256(data).hexdigest())
    assert (model.metadata.geometry.px_per_mm, model.metadata.min_defect_px) == (107, 10)


@pytest.mark.parametrize("name", RELEASED)
def test_no_field_is_lost_when_it_is_written_again(name):
    def fields(data):
        return json.loads(next(e.value for e in onnx.load_from_string(data).metadata_props if e.key == "flawline"))

    model = Model.load(SAMPLES / f"{name}.onnx")
    old, new = fields(model.data), fields(altered(model).data)
    assert (old.pop("format_version"), new["format_version"]) == (1, 2)
    assert old == {key: new[key] for key in old}


def test_a_cpu_runs_the_constants_that_the_file_holds():
    model = Model.load(SAMPLES / "lean-1.onnx")
    scan, proto = scan_for(model), onnx.ModelProto()
    proto.CopyFrom(model.proto)
    temperature = next(n.input[1] for n in proto.graph.node if n.op_type == "Div" and n.input[0].startswith("network/"))
    tensor = next(tensor for tensor in proto.graph.initializer if tensor.name == temperature)
    tensor.CopyFrom(numpy_helper.from_array(np.array(8, np.float32), temperature))
    segmenter = Segmenter(proto, model.metadata.contract, model.metadata.geometry, Backend.OPENVINO_F32)
    assert 0.85 < TiledScan(segmenter, 0.6, scan.shape[1]).finish(scan).score < 0.91
