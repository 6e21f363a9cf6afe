import numpy as np
import pytest

from flawline_engine.backends import Backend
from flawline_engine.graph.fold_resizes import fold_resizes
from flawline_engine.graph.pack_pixels import widen_stems
from flawline_engine.graph.segmenter import Processing, assemble, network_of, specialise
from flawline_engine.inspection.outputs import open_engine


@pytest.mark.parametrize("shape", [(80, 80), (203, 150), (97, 256)])
def test_the_rewritten_network_is_the_same_function_borders_included(paper, good, shape):
    network, scan = network_of(paper.proto), good[: shape[0], : shape[1]]
    plain, folded = (
        open_engine(
            Backend.ONNXRUNTIME_CPU, specialise(assemble(graph, Processing(False, 0.3, False))), paper.metadata.geometry
        )
        for graph in (network, widen_stems(fold_resizes(network)))
    )
    heat = plain.run(scan, 0.5).heat
    threshold = float(np.median(heat)) - 0.01
    np.testing.assert_allclose(folded.run(scan, threshold).heat, heat, atol=1e-5)
    masks = [np.unpackbits(engine.run(scan, threshold).mask) for engine in (plain, folded)]
    assert 0.02 < masks[0].mean() < 0.98
    assert np.count_nonzero(masks[0] != masks[1]) <= 2
