import os
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from flawline.errors import PartError
from flawline.images import find_images, open_image, read_scan
from flawline.scan import LUMINANCE, to_grey

GREY = np.random.default_rng(0).integers(256, size=(40, 31)).astype(np.uint8)


@pytest.mark.parametrize(
    ("name", "mode"),
    [(f"a b é.{suffix}", "L") for suffix in ("png", "BMP", "tif", "TIFF", "pgm")]
    + [("a.png", mode) for mode in ("P", "LA", "RGB", "RGBA")]
    + [("a.bmp", "RGB"), ("a.tif", "RGBA"), ("a.tif", "P")],
)
def test_every_8_bit_form_gives_the_same_pixels(tmp_path, name, mode):
    Image.fromarray(GREY).convert(mode).save(tmp_path / name)
    assert np.array_equal(to_grey(read_scan(tmp_path / name)), GREY)
    assert np.array_equal(to_grey(read_scan(tmp_path / name, bits=12)), GREY)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_16_bit_files_with_room_to_spare_need_their_depth_stated(tmp_path, suffix, bits):
    cv2.imwrite(path := tmp_path / f"a.{suffix}", GREY.astype(np.uint16) << (bits - 8))
    assert np.array_equal(read_scan(path, bits), GREY)
    with pytest.raises(PartError, match="--bits"):
        read_scan(path)
    with pytest.raises(PartError, match=f"does not fit 9 bits: give --bits {bits}"):
        read_scan(path, 9)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_a_16_bit_file_that_uses_its_whole_range_needs_no_option(tmp_path, suffix):
    cv2.imwrite(path := tmp_path / f"a.{suffix}", GREY.astype(np.uint16) * 257)
    assert np.array_equal(read_scan(path), GREY)
    with pytest.raises(PartError, match="--bits 16"):
        read_scan(path, 12)


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_16_bit_colour_is_never_cut_to_its_high_byte_in_silence(tmp_path, suffix):
    cv2.imwrite(path := tmp_path / f"a.{suffix}", np.dstack([GREY.astype(np.uint16) * 257] * 3))
    assert np.array_equal(to_grey(read_scan(path)), GREY)
    cv2.imwrite(path, np.dstack([GREY.astype(np.uint16) * 16] * 3))
    for bits in (None, 12, 16):
        with pytest.raises(PartError, match="bits"):
            read_scan(path, bits)


def test_a_pgm_that_names_its_white_level_needs_no_option(tmp_path):
    (path := tmp_path / "a.pgm").write_bytes(b"P5 31 40 4095\n" + np.rint(GREY / 255 * 4095).astype(">u2").tobytes())
    assert np.array_equal(read_scan(path), GREY)


@pytest.mark.parametrize(
    "header",
    [b"P5\n# white 255\n31 40\r#\r65535\n", b"P5\t31  40\n\n#" + b"9 " * 9000 + b"\n65535 "],
    ids=["comments", "long comment"],
)
def test_a_comment_in_a_pgm_is_not_taken_for_its_white_level(tmp_path, header):
    (path := tmp_path / "a.pgm").write_bytes(header + (GREY.astype(np.uint16) << 4).astype(">u2").tobytes())
    assert np.array_equal(read_scan(path, 12), GREY)


def test_a_pngs_depth_is_found_behind_another_chunk(tmp_path):
    png = cv2.imencode(".png", np.dstack([GREY.astype(np.uint16) * 16] * 3))[1].tobytes()
    chunk = (3).to_bytes(4) + b"tEXta\0b" + zlib.crc32(b"tEXta\0b").to_bytes(4)
    (path := tmp_path / "a.png").write_bytes(png[:8] + chunk + png[8:])
    with pytest.raises(PartError, match="12 bits in 16 with colour"):
        read_scan(path, 12)


@pytest.mark.parametrize("suffix", [".png", ".pgm"])
def test_a_16_bit_file_can_come_through_a_pipe(suffix):
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb"):
        with os.fdopen(writing, "wb") as pipe:
            pipe.write(cv2.imencode(suffix, GREY.astype(np.uint16) << 4)[1])
        assert np.array_equal(read_scan(Path(f"/dev/fd/{reading}"), 12), GREY)


def test_a_file_is_read_the_way_up_that_viewers_show_it(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / "a.png", exif=exif)
    assert np.array_equal(read_scan(tmp_path / "a.png"), GREY)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (
            lambda path: Image.fromarray(GREY).save(path, save_all=True, append_images=[Image.fromarray(GREY)]),
            "2 pages",
        ),
        (lambda path: Image.fromarray(GREY.astype(np.float32)).save(path), "fractional"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(b"P5 9000 9000 255\n"), "over the limit"),
        (lambda path: path.write_bytes(b"P5 90000 90000 255\n"), "limit"),
        (lambda path: path.write_bytes(b"P5 90 90 255\nshort"), "cannot read"),
        (lambda path: None, "No such file"),
    ],
)
def test_an_unusable_file_is_named_with_the_cause(tmp_path, write, words):
    write(path := tmp_path / "scan.tif")
    with pytest.raises(PartError, match=words) as refusal:
        read_scan(path)
    assert "scan.tif" in str(refusal.value)


def test_strays_in_a_folder_are_passed_over(tmp_path):
    for name in ("Thumbs.db", "._a.png", "notes.txt", "b.PNG", "a.Jpeg"):
        (tmp_path / name).touch()
    assert [path.name for path in find_images(tmp_path)] == ["a.Jpeg", "b.PNG"]


def test_links_are_followed_but_no_folder_is_read_twice_and_none_from_above(tmp_path):
    for name in ("scans/z/1.png", "elsewhere/2.png", "neighbour/3.png"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    links = {"a": ".", "b": ".", "latest": "z", "z/up": "../..", "more": "../elsewhere", "more/back": "../scans"}
    for link, target in (links | {"too": "../elsewhere", "more/up": "..", "knot": "knot", "dead": "none"}).items():
        (tmp_path / "scans" / link).symlink_to(target)
    assert find_images(tmp_path / "scans") == [tmp_path / "scans/more/2.png", tmp_path / "scans/z/1.png"]


def test_luminance_has_the_papers_weights_in_either_channel_order():
    colour = np.random.default_rng(0).integers(256, size=(50, 50, 3)).astype(np.uint8)
    assert np.abs(to_grey(colour) - colour @ LUMINANCE).max() < 0.8
    assert np.array_equal(to_grey(colour[:, :, ::-1], bgr=True), to_grey(colour))


def test_public_sample_files_agree_with_a_second_decoder_or_are_refused(outside_folder):
    agreed, wrong = 0, []
    for path in find_images(outside_folder("FLAWLINE_FORMATS")):
        try:
            ours = to_grey(read_scan(path, bits=16))
        except PartError:
            continue
        theirs = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
        # OpenCV does not scale by a PNM file's white level.
        if theirs is not None and path.parent.name != "pnm":
            # The two round 5-bit channels differently.
            same = theirs.shape[:2] == ours.shape and np.abs(to_grey(theirs).astype(int) - ours).max() <= 8
            agreed += same
            wrong += [] if same else [path.name]
    assert wrong == []
    assert agreed > 180


@pytest.mark.parametrize("suffix", ["bmp", "pgm", "tif"])
def test_pixels_that_were_read_no_longer_depend_on_the_file(tmp_path, suffix):
    Image.new("L", (200, 100), 7).save(path := tmp_path / f"scan.{suffix}")
    with open_image(path) as image:
        image.load()
        with path.open("r+b") as camera:
            camera.write(bytes(path.stat().st_size))
        assert image.getextrema() == (7, 7)
