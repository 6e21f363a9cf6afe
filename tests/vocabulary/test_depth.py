"""What the values of 16-bit files say about --bits."""

import numpy as np
import pytest

from flawline.errors import Cause, FlawlineError, PartError
from flawline.images import read_each, read_scan, settle_bits, write_image

GREY = np.random.default_rng(0).integers(256, size=(40, 31)).astype(np.uint16)


@pytest.fixture
def files(tmp_path):
    """One for each depth. 0 is a black frame."""

    def write(*depths):
        paths = [tmp_path / f"{number}.png" for number in range(len(depths))]
        for path, bits in zip(paths, depths, strict=True):
            write_image(path, GREY << (bits - 8) if bits else GREY // 64)
        return paths

    return write


@pytest.mark.parametrize(
    ("depths", "stated", "settled"),
    [
        ((12, 12), 12, 12),
        ((14, 16, 14), None, 16),
        ((10, 12), 12, 12),
        ((0, 16, 16), None, 16),
        ((12, 12, 0), 12, 12),
        ((), 12, 12),
    ],
)
def test_the_brightest_file_speaks_for_a_data_set(files, depths, stated, settled):
    assert settle_bits(files(*depths), stated) == settled


@pytest.mark.parametrize(
    ("depths", "stated", "words"),
    [
        ((12, 12), 16, "--bits 12"),
        ((14, 14), 16, "--bits 14"),
        ((10, 10), 12, "--bits 10"),
        ((8, 8), 10, "8-bit files"),
        ((10, 12), 10, r"1\.png.*--bits 12"),
        ((12, 12), None, "state that with --bits"),
        ((12, 12, 12, 16), None, "3 of 4 16-bit files"),
    ],
)
def test_a_depth_that_a_data_set_contradicts_is_refused(files, depths, stated, words):
    with pytest.raises(FlawlineError, match=words):
        settle_bits(files(*depths), stated)


def test_a_frame_counter_in_the_first_row_proves_nothing(tmp_path):
    pixels = GREY << 4
    pixels[0, :4] = 65535
    write_image(path := tmp_path / "a.png", pixels)
    for bits, words in ((None, "state that"), (16, "--bits 12"), (12, "data that the camera writes")):
        with pytest.raises(PartError, match=words):
            read_scan(path, bits)


def answers(paths, stated, remembered):
    return [reading.exception() or int(reading.result().max()) for reading in read_each(paths, stated, remembered)]


def test_each_file_gets_its_own_answer(files):
    dim, bright, black = answers(files(14, 16, 0), None, None)
    assert (dim, bright, black.cause) == (63, 255, Cause.IMPLAUSIBLE_SCAN)


def test_a_dim_file_is_read_only_where_training_or_another_file_bears_the_depth_out(files):
    assert answers(files(10), None, 12) == answers(files(10), 12, 12) == [63]
    assert answers(files(10, 12), 12, None) == [63, 255]
    for error in (*answers(files(10, 10), 12, None), *answers(files(10), 12, 10), *answers(files(10), None, 16)):
        assert "--bits 10" in str(error)
