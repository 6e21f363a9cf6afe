import sys
from pathlib import Path

import pytest


@pytest.fixture
def control(tmp_path):
    return tmp_path / "control"


@pytest.fixture
def faulty(serve, control):
    program = sys.executable, str(Path(__file__).parents[1] / "doubles/faulty_server.py"), str(control)
    return lambda *arguments, **options: serve("demo", *arguments, program=program, **options)
