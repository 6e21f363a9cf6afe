import pytest

from flawline.metadata import Extent, Geometry
from flawline_engine.graph.segmenter import specialise


@pytest.fixture
def gpu(monkeypatch):
    pytest.importorskip("cuda.bindings", reason="the `rtx` extra is not installed")
    from doubles.gpu import Gpu
    from flawline_engine.backends.tensorrt import cuda, library

    gpu = Gpu()
    monkeypatch.setattr(cuda, "runtime", gpu.runtime)
    monkeypatch.setattr(library, "load", lambda: gpu.tensorrt)
    return gpu


@pytest.fixture(scope="session")
def small():
    return Geometry(Extent(100, 203, 300), Extent(120, 259, 300), full_turn=True)


@pytest.fixture(scope="session")
def graph(demo):
    return specialise(demo.proto)
