"""Models for timing alone: the demo's network at another size, and the paper's with random weights."""

from dataclasses import replace
from pathlib import Path

import onnx

from flawline.mask import Mask
from flawline.metadata import Calibration, Extent, Geometry, Metadata
from flawline.scan import Pixels
from flawline_bench.reference import reference_network
from flawline_engine.backends import Backend
from flawline_engine.capture.limits import learn_limits
from flawline_engine.graph.segmenter import Processing, assemble, network_of, specialise
from flawline_engine.inspection.outputs import open_engine
from flawline_engine.inspection.self_test import known_scan, unpack_mask
from flawline_engine.model import DEMO, Model


def write_resized_demo(path: Path, scan: Pixels) -> Path:
    demo = Model.load(DEMO)
    geometry = Geometry(Extent.around([scan.shape[1]]), Extent.around([len(scan)]))
    exposure, capture = learn_limits([scan], geometry)
    metadata = replace(demo.metadata, geometry=geometry, exposure=exposure, capture=capture)
    return _write(path, network_of(demo.proto), metadata)


def write_random_paper(path: Path) -> Path:
    """Its threshold passes everything, as a trained one passes most parts."""
    demo = Model.load(DEMO).metadata
    metadata = replace(
        demo,
        architecture="paper",
        blur_px=2,
        geometry=replace(demo.geometry, full_turn=False),
        calibration=Calibration(0.9999, None, ()),
        known_answer=replace(demo.known_answer, threshold=1e-9),
    )
    return _write(path, reference_network(), metadata)


def _write(path: Path, network: onnx.GraphProto, metadata: Metadata) -> Path:
    graph, answer, geometry = assemble(network, Processing.of(metadata)), metadata.known_answer, metadata.geometry
    scan = known_scan(answer.good_patch, answer.defective_patch, geometry)
    outputs = open_engine(Backend.OPENVINO_F32, specialise(graph), geometry).run(scan, answer.threshold)
    runs = Mask.from_array(unpack_mask(outputs, scan.shape[1])).runs
    answer = replace(answer, score=outputs.score, mask_runs=tuple(runs.tolist()))
    Model.create(graph, replace(metadata, known_answer=answer)).save(path)
    return path
