import pytest

from flawline.metadata import Extent, Geometry


@pytest.fixture(scope="session")
def small():
    return Geometry(Extent(100, 203, 300), Extent(120, 259, 300), full_turn=True)
