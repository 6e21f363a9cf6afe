"""Models for timing alone: the demo's network at another size, and the paper's with random weights."""

from dataclasses import replace
from pathlib import Path

import onnx

from flawline.mask import Mask
from flawline.metadata import Calibration, Extent, Geometry, Metadata
from flawline.scan import Pixels
from flawline_bench.reference import BLUR_PX, reference_network
from flawline_engine.backends import Backend
from flawline_engine.capture.limits import learn_limits
from flawline_engine.inspection.segmenter import Segmenter, Task
from flawline_engine.inspection.self_test import known_scan
from flawline_engine.model import DEMO, Model
from flawline_training.segmenters.paper import graph as paper


def write_resized_demo(path: Path, scan: Pixels) -> Path:
    demo = Model.load(DEMO)
    geometry = Geometry(Extent.around([scan.shape[1]]), Extent.around([len(scan)]))
    exposure, capture = learn_limits([scan], geometry)
    metadata = replace(demo.metadata, geometry=geometry, exposure=exposure, capture=capture)
    return _write(path, demo.proto, metadata)


def write_random_paper(path: Path) -> Path:
    """Its threshold passes everything, as a trained one passes most parts."""
    demo = Model.load(DEMO).metadata
    metadata = replace(
        demo,
        architecture="paper",
        contract=paper.contract_of(BLUR_PX),
        blur_px=BLUR_PX,
        geometry=replace(demo.geometry, full_turn=False),
        calibration=Calibration(0.9999, None, ()),
        known_answer=replace(demo.known_answer, threshold=1e-9),
    )
    return _write(path, paper.assemble(reference_network(), metadata.geometry, BLUR_PX), metadata)


def _write(path: Path, graph: onnx.ModelProto, metadata: Metadata) -> Path:
    answer, geometry, contract = metadata.known_answer, metadata.geometry, metadata.contract
    scan = known_scan(answer.good_patch, answer.defective_patch, geometry, contract.channels)
    outputs = Segmenter(graph, contract, geometry, Backend.OPENVINO_F32).run(Task.WHOLE_SCAN, scan, answer.threshold)
    runs = Mask.from_array(outputs.marks(scan.shape[1])).runs
    answer = replace(answer, score=outputs.score, mask_runs=tuple(runs.tolist()))
    Model.create(graph, replace(metadata, known_answer=answer)).save(path)
    return path
