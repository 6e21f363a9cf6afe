import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from flawline import wire
from flawline.errors import Cause, PartError
from flawline.mask import Mask
from flawline.result import MAX_DEFECTS, Defect, Result, Verdict
from flawline.scan import PixelFormat, Strip
from flawline.v1 import inspection_pb2 as pb

masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=40))


@given(masks)
def test_a_mask_survives_the_wire(array):
    message = wire.encode_result(Result("p", Verdict.NOK, mask_runs=Mask.from_array(array)))
    assert np.array_equal(wire.decode_result(pb.Result.FromString(message.SerializeToString())).mask, array)


@given(masks)
def test_a_coarser_mask_loses_no_pixel(array):
    assert Mask.from_array(array).coarsened().coarsened().to_array()[array].all()


def test_the_worst_result_fits_grpcs_default_limit():
    array = np.random.default_rng(0).random((3335, 1395)) < 0.5
    defects = (Defect(10**6, 10**12, 10**6, 10**6, 10**7, 0.9, 0.1, 0.1, 0.1, "unknown"),) * MAX_DEFECTS
    message = wire.encode_result(Result("p" * 256, Verdict.NOK, defects=defects, mask_runs=Mask.from_array(array)))
    assert message.ByteSize() < 4 * 2**20
    assert wire.decode_result(message).mask[array].all()


@given(st.sampled_from(PixelFormat), st.integers(1, 9), st.integers(1, 9), st.integers(0, 5), st.booleans())
def test_padded_lines_of_every_format_decode_to_their_pixels(pixel_format, lines, width, padding, pad_last):
    shape = (lines, width) if pixel_format.channels == 1 else (lines, width, 3)
    dtype = "u1" if pixel_format.bits == 8 else "<u2"
    pixels = np.random.default_rng(0).integers(2**pixel_format.bits, size=shape).astype(dtype)
    request = wire.encode_request(pb.Strip(part_id="p"), Strip(7, pixel_format, pixels))
    message = pb.InspectStreamRequest.FromString(request).strip
    assert (message.part_id, message.pixels) == ("p", pixels.tobytes())
    message.pixels = (b"\xff" * padding).join(line.tobytes() for line in pixels) + b"\xff" * padding * pad_last
    message.row_stride = pixels[0].nbytes + padding
    strip = wire.decode_strip(message)
    assert (strip.first_line, strip.pixel_format) == (7, pixel_format)
    assert np.array_equal(strip.pixels, pixels)
    assert strip.grey().shape == (lines, width)


@pytest.mark.parametrize("width", [1, 127, 128, 2**14 - 1, 2**14, 2**21])
def test_a_request_is_the_message_that_protobuf_would_make(width):
    request = wire.encode_request(pb.Strip(part_id="p"), Strip(7, PixelFormat.MONO8, np.ones((1, width), np.uint8)))
    expected = pb.Strip(part_id="p", first_line=7, width=width, pixel_format="PIXEL_FORMAT_MONO8", pixels=b"\1" * width)
    assert pb.InspectRequest.FromString(request).scan == expected
    assert list(pb.ClassifyRequest.FromString(2 * request).patches) == [expected, expected]


sizes = st.integers(0, 12) | st.integers(0, 2**32 - 1)


@given(st.binary(max_size=60), sizes, sizes, st.integers(0, 8))
def test_any_strip_is_decoded_within_its_bytes_or_refused(data, width, stride, pixel_format):
    try:
        strip = wire.decode_strip(pb.Strip(pixels=data, width=width, row_stride=stride, pixel_format=pixel_format))
        outcome = strip.grey().size <= len(data)
    except PartError as error:
        outcome = error.cause is Cause.MALFORMED_SCAN
    assert outcome


@pytest.mark.parametrize("verdict", [0, 99])
def test_an_unknown_verdict_is_an_error(verdict):
    assert wire.decode_result(pb.Result(verdict=verdict)).verdict == "ERROR"


def test_a_result_cannot_be_mistaken_for_a_pass():
    with pytest.raises(TypeError, match="verdict"):
        bool(Result("p", Verdict.NOK))
