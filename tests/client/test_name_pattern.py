import pytest

from flawline.errors import FlawlineError
from flawline_client.gateway import NamePattern


@pytest.mark.parametrize(
    ("pattern", "name", "number"),
    [
        ("{part}.png", "0017.PNG", 17),
        ("{part}.png", "a17.png", None),
        ("*{part}.bmp", "cam1_117.bmp", 117),
        ("cam[1]_{part}_*", "cam[1]_17_2027_01.bmp", 17),
        ("*_{part}_*", "cam_1_17_a.bmp", None),
        ("{part}*", "117.bmp", 117),
    ],
)
def test_a_name_gives_one_number_or_none(pattern, name, number):
    assert NamePattern(pattern).number_in(name) == number


@pytest.mark.parametrize("pattern", ["*.png", "{part}_{part}.png", "scans/{part}.png"])
def test_a_pattern_needs_one_place_for_the_number(pattern):
    with pytest.raises(FlawlineError, match="once"):
        NamePattern(pattern)
