"""Masks as labelling tools and public data sets save them."""

import cv2
import numpy as np
import pytest
from PIL import Image

from flawline.errors import FlawlineError
from flawline.mask import iou
from flawline_training.data.masks import MaskFiles


def drawn(*shapes):
    canvas = np.zeros((200, 300), np.uint8)
    for draw, *arguments in shapes:
        draw(canvas, *arguments)
    return canvas > 0


FIRST = drawn((cv2.circle, (70, 80), 25, 1, -1))
APART = drawn((cv2.line, (170, 30), (260, 150), 1, 4))
TOUCHING = drawn((cv2.rectangle, (85, 60), (150, 110), 1, -1)) & ~FIRST
HAIRLINE = drawn((cv2.line, (90, 80), (250, 120), 1, 1)) & ~FIRST
AT_THE_EDGE = drawn((cv2.line, (0, 150), (299, 170), 1, 5))
LARGE = drawn((cv2.rectangle, (0, 0), (299, 139), 1, -1))
BOTH = FIRST | APART


def painted(background, first, second, dtype=np.uint8, where=APART):
    pixels = np.full((*FIRST.shape, *np.shape(background)), background, dtype)
    pixels[FIRST], pixels[where] = first, second
    return Image.fromarray(pixels)


def with_palette(colours, background=0, **info):
    image = painted(background, 1, 2)
    image.putpalette(np.array(colours, np.uint8).tobytes())
    image.info.update(info)
    return image


def blurred(image, sigma):
    return Image.fromarray(cv2.GaussianBlur(np.asarray(image), (0, 0), sigma))


def read(folder, image, name="mask.png", others=(), **options):
    paths = [folder / name, *(folder / f"other{number}.png" for number in range(len(others)))]
    image.save(paths[0], **options)
    for path, other in zip(paths[1:], others, strict=True):
        other.save(path)
    return MaskFiles(paths).read(paths[0])


def white_on_black(mask):
    return Image.fromarray(mask * np.uint8(255))


EXACT = {
    "white on black": painted(0, 255, 255),
    "one bit": painted(0, 255, 255).convert("1"),
    "0 and 1": painted(0, 1, 1),
    "class numbers": painted(0, 1, 7),
    "class numbers from 1": painted(1, 2, 3),
    "class 1 beside 255": painted(0, 255, 1),
    "class numbers in RGB": painted((0, 0, 0), (1, 1, 1), (0, 0, 2)),
    "black on white": painted(255, 0, 0),
    "colours on white": painted((255, 255, 255), (255, 0, 0), (255, 255, 200)),
    "green on brown": painted((150, 90, 40), (30, 200, 60), (30, 200, 60)),
    "viridis": painted((68, 1, 84, 255), (253, 231, 37, 255), (33, 145, 140, 255)),
    "dark beside bright": painted((0, 0, 0), (255, 255, 0), (0, 0, 60)),
    "on grey": painted(128, 255, 0),
    "16 bits, 0 and 1": painted(0, 1, 1, np.uint16),
    "16 bits, full": painted(0, 65535, 65535, np.uint16),
    "16 bits, instances": painted(0, 26001, 3, np.uint16),
    "palette": with_palette([(0, 0, 0), (128, 0, 0), (0, 20, 0)]),
    "palette on a colour": with_palette([(90, 90, 200), (0, 0, 0), (255, 255, 255)]),
    "palette never filled in": with_palette([(0, 0, 0)] * 3),
    "palette, transparent": with_palette([(0, 0, 0), (0, 0, 0), (0, 255, 0)], transparency=0),
    "black on a layer": painted((0, 0, 0, 0), (0, 0, 0, 255), (0, 0, 0, 255)),
    "translucent on a layer": painted((255, 255, 255, 0), (255, 0, 0, 255), (0, 0, 255, 70)),
    "grey and alpha": painted((255, 0), (255, 255), (255, 255)),
    "erased": painted((255, 255, 255, 255), (0, 0, 0, 0), (0, 0, 0, 0)),
    "alpha never set": painted((0, 0, 0, 0), (255, 0, 0, 0), (255, 0, 0, 0)),
}


@pytest.mark.parametrize("form", EXACT)
def test_every_lossless_form_marks_the_same_pixels(tmp_path, form):
    assert np.array_equal(read(tmp_path, EXACT[form]), BOTH)


@pytest.mark.parametrize(("dtype", "first", "second"), [(np.int32, 70_000, 1), (np.float32, 1, 1), (np.float32, 1, 2)])
def test_an_array_saved_as_a_wide_tiff_is_a_mask(tmp_path, dtype, first, second):
    assert np.array_equal(read(tmp_path, painted(0, first, second, dtype), "mask.tif"), BOTH)


def test_each_of_many_numbered_instances_is_a_mark(tmp_path):
    numbers = np.kron(np.arange(1, 151, dtype=np.uint8).reshape(10, 15), np.pad(np.ones((4, 4), np.uint8), 8))
    assert np.array_equal(read(tmp_path, Image.fromarray(numbers)), numbers > 0)


def test_an_alpha_channel_on_the_scan_itself_is_a_mask(tmp_path, good):
    layers = np.dstack([good[:200, 300:600]] * 3 + [~BOTH * np.uint8(255)])
    assert np.array_equal(read(tmp_path, Image.fromarray(layers)), BOTH)


@pytest.mark.parametrize("dark", [TOUCHING, HAIRLINE], ids=["area", "hairline"])
def test_a_dark_class_that_touches_a_bright_one_is_kept_whole(tmp_path, dark):
    assert np.array_equal(read(tmp_path, painted(0, 255, 40, where=dark)), FIRST | dark)


BLURRY = {
    "white on black": painted(0, 255, 255),
    "black on white": painted(255, 0, 0),
    "green on brown": painted((150, 90, 40), (30, 200, 60), (30, 200, 60)),
    "dark beside bright": painted((0, 0, 0), (255, 255, 255), (70, 70, 110)),
}


@pytest.mark.parametrize("form", BLURRY)
@pytest.mark.parametrize("way", ["JPEG 95", "JPEG 60", "JPEG saved again as PNG", "anti-aliased"])
def test_noise_and_soft_edges_neither_add_a_mark_nor_lose_one(tmp_path, form, way):
    if way == "anti-aliased":
        marks = read(tmp_path, blurred(BLURRY[form], 0.8))
    else:
        marks = read(tmp_path, BLURRY[form], "mask.jpg", quality=95 if "95" in way else 60)
        if "PNG" in way:
            marks = read(tmp_path, Image.open(tmp_path / "mask.jpg"))
    assert iou(marks, BOTH) > 0.93
    assert marks[APART].mean() > 0.8
    assert cv2.connectedComponents(marks.view(np.uint8))[0] - 1 == 2


@pytest.mark.parametrize("way", ["JPEG", "anti-aliased"])
@pytest.mark.parametrize("dark", [TOUCHING, drawn((cv2.line, (90, 80), (250, 120), 1, 3))], ids=["area", "line"])
def test_a_dark_class_that_touches_a_bright_one_survives_soft_edges(tmp_path, way, dark):
    image = painted(0, 255, 70, where=(dark := dark & ~FIRST))
    marks = read(tmp_path, image, "mask.jpg", quality=85) if way == "JPEG" else read(tmp_path, blurred(image, 0.8))
    assert marks[dark].mean() > 0.85
    assert iou(marks, FIRST | dark) > 0.9


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("sigma", [2, 6])
def test_a_soft_brush_ends_at_half_its_strength(tmp_path, sigma, dtype):
    soft = cv2.GaussianBlur(FIRST * dtype(np.iinfo(dtype).max), (0, 0), sigma)
    assert iou(read(tmp_path, Image.fromarray(soft)), soft > soft.max() / 2) > 0.99


@pytest.mark.parametrize("most", [1, 5])
def test_a_background_that_is_not_quite_black_marks_nothing(tmp_path, most):
    noise = np.random.default_rng(0).integers(most + 1, size=BOTH.shape, dtype=np.uint8)
    assert np.array_equal(read(tmp_path, Image.fromarray(np.where(BOTH, 255, noise))), BOTH)


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize("mask", [LARGE, AT_THE_EDGE, BOTH | True, BOTH & False], ids=["large", "edge", "all", "none"])
def test_a_mask_that_could_be_either_way_round_is_read_like_the_others(tmp_path, mask, inverted):
    image, other = (white_on_black(marks ^ inverted) for marks in (mask, BOTH))
    assert np.array_equal(read(tmp_path, image, others=[other]), mask)


def test_a_lone_mask_is_read_where_its_border_or_its_area_tells(tmp_path):
    framed = np.pad(np.ones((190, 290), bool), 5)
    assert np.array_equal(read(tmp_path, white_on_black(framed)), framed)
    assert np.array_equal(read(tmp_path, white_on_black(~AT_THE_EDGE)), AT_THE_EDGE)
    assert np.array_equal(read(tmp_path, Image.fromarray(LARGE.view(np.uint8))), LARGE)


@pytest.mark.parametrize(
    ("image", "name", "others", "words"),
    [
        (white_on_black(LARGE), "a.png", [], "which of its colours"),
        (white_on_black(~AT_THE_EDGE), "a.png", [white_on_black(BOTH)], "which of its colours"),
        (painted(0, 3, 9), "a.jpg", [], "JPEG"),
        (painted((0, 0, 0, 255), (255, 255, 255, 255), (0, 0, 0, 0)), "a.png", [], "transparen"),
        (painted(0, np.nan, 1, np.float32), "a.tif", [], "not numbers"),
    ],
)
def test_an_ambiguous_mask_is_refused_by_name(tmp_path, image, name, others, words):
    with pytest.raises(FlawlineError, match=rf"{name}.*{words}"):
        read(tmp_path, image, name, others)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.ppm"])
def test_class_numbers_in_16_bit_colour_are_refused_and_not_taken_for_a_blank_mask(tmp_path, name):
    path, numbers = tmp_path / name, np.dstack([FIRST, FIRST, 2 * APART]).astype(np.uint16)
    cv2.imwrite(str(path), numbers)
    with pytest.raises(FlawlineError, match=rf"{name} is 16-bit colour.*save it as grey"):
        MaskFiles([path]).read(path)
    cv2.imwrite(str(path), numbers * 30_000)
    assert np.array_equal(MaskFiles([path]).read(path), BOTH)
    cv2.imwrite(str(path), numbers * 0)
    assert not MaskFiles([path]).read(path).any()


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_marks_painted_onto_the_scan_are_refused(tmp_path, good, name):
    overlay = np.where(BOTH[..., None], np.uint8([255, 0, 0]), good[:200, 300:600, None])
    with pytest.raises(FlawlineError, match="is a picture"):
        read(tmp_path, Image.fromarray(overlay), name)
