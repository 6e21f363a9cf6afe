"""Folders as people, labelling tools and public data sets lay them out."""

import numpy as np
import pytest

from flawline.errors import FlawlineError
from flawline.images import write_image
from flawline_training.augmentation.inputs import read_labels
from flawline_training.data.dataset import cases_to_test, good_scans, labelled_defects, read_mask
from flawline_training.data.examples import collect, with_good_label

MARKS = np.pad(np.ones((20, 20), bool), 38)
UPPER = MARKS & (np.arange(96) < 48)[:, None]
DRAWINGS = {"M": MARKS, "U": UPPER, "L": MARKS & ~UPPER, "B": MARKS & False}


@pytest.fixture
def lay_out(tmp_path):
    """Each word is a scan's path, or a mask's after M: (the defect), U: and L: (its halves) or B: (blank)."""

    def write(words):
        for number, word in enumerate(words.split()):
            drawing, _, name = word.rpartition(":")
            scan = np.random.default_rng(number).integers(60, 200, MARKS.shape, np.uint8)
            write_image(tmp_path / name, DRAWINGS[drawing] * np.uint8(255) if drawing else scan)
        return tmp_path

    return write


SAME = [
    "test/good/0.png test/dent/1.png M:ground_truth/dent/1_mask.png",
    "test/good/1.png test/dent/1.bmp M:ground_truth/dent/1.png",
    "test/ok/1.png test/dent/1.png M:masks/1.png",
    "Test/OK/0.png Test/dent/1.png M:GT/Dent/1_GT.PNG",
    "test/normal/0.png test/dent/images/1.png M:test/dent/masks/1.png",
    "test/No_Defect/0.png test/dent/1.png M:test/dent/Label/1_label.png",
    "test/good/0.png test/dent/1.png M:test/dent/1_gt.png",
    "test/good/0.png test/dent/1.png M:test/dent/1-Mask.bmp",
    "test/good/0.png test/dent/img_1.png M:test/dent/mask_1.png",
    "test/good/0.png test/dent/1/img.png M:test/dent/1/label.png",
    "test/good/0.png test/dent/1.jpg M:test/dent/1.png",
    "test/good/0.png test/dent/1.bmp M:labels/dent/1.bmp.png",
    "test/images/good/0.png test/images/dent/1.png M:test/masks/dent/1.png",
    "test/good/0.png test/dent/1.png M:test/masks/1.png",
    "test/good/0.png test/dent/1.png M:test_masks/dent/1.png U:train_masks/dent/1.png",
    "test/good/0.png test/dent/1.png M:annotations/test/dent/1.png U:annotations/val/dent/1.png",
    "test/good/0.png test/dent/1.png U:ground_truth/dent/1/000.png L:ground_truth/dent/1/001.png",
    "test/good/0.png test/dent/1.png U:Mask_images/1_mask1.png L:Mask_images/1_mask2.png",
    "test/good/0.png test/dent/1.png M:SegmentationClass/1.png M:SegmentationObject/1.png",
    "test/good/0.png B:ground_truth/good/0.png test/dent/1.png M:ground_truth/dent/1.png",
    "test/good/0.png test/dent/1.png M:test/dent/1_mask.png U:ground_truth/dent/1_mask.png",
    "test/MT_Free/Imgs/0.jpg B:test/MT_Free/Imgs/0.png test/dent/Imgs/1.jpg M:test/dent/Imgs/1.png",
]


@pytest.mark.parametrize("words", SAME)
def test_every_layout_gives_one_good_scan_and_one_dent_with_its_mask(lay_out, words):
    folder = lay_out(words)
    found = {case.kind: case for case in cases_to_test(folder)}
    assert sorted(case.kind for case in cases_to_test(folder)) == ["dent", "good"]
    assert np.array_equal(read_mask(found["dent"], MARKS.shape), MARKS)
    assert not read_mask(found["good"], MARKS.shape).any()
    [labelled] = labelled_defects(folder)
    assert np.array_equal(labelled.mask, MARKS)


@pytest.mark.parametrize("words", SAME[:-1])
def test_every_layout_gives_a_classifier_the_same_two_classes(lay_out, words):
    collection = collect([lay_out(words)])
    assert [(e.label, e.mask is not None) for e in collection.examples] == [("dent", True), *[("good", False)] * 4]
    assert collection.dropped == []


def test_in_a_flat_folder_an_empty_mask_says_that_a_scan_is_good(lay_out):
    folder = lay_out("test/0.png B:test/0_GT.png test/1.png M:test/1_GT.png")
    assert [case.kind == "good" for case in cases_to_test(folder)] == [True, False]
    assert len(labelled_defects(folder)) == 1


def test_scans_and_kinds_may_have_the_names_that_masks_have(lay_out):
    folder = lay_out("test/good/1.png test/good/bottle_label.png test/label/1.png test/not_ok/seg_2.png")
    assert [(case.kind, case.mask_paths) for case in cases_to_test(folder)] == [
        (kind, ()) for kind in ("good", "good", "label", "not_ok")
    ]


def test_a_linked_folder_of_masks_is_found_beside_its_target_and_a_loop_adds_nothing(lay_out):
    folder = lay_out("test/good/0.png test/dent/1.png M:export-2/dent/1.png train/good/2.png")
    (folder / "ground_truth").symlink_to("export-2")
    for link, target in {"a": ".", "b": ".", "test/dent/up": "../..", "train/good/up": "../.."}.items():
        (folder / link).symlink_to(target)
    assert [(case.kind, len(case.mask_paths)) for case in cases_to_test(folder)] == [("dent", 1), ("good", 0)]
    assert [scan.path.name for scan in good_scans(folder)] == ["2.png"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("test/fine/0.png test/dent/1.png M:ground_truth/dent/1.png", "fine may hold good or defective"),
        ("test/0/0.png test/1/1.png", "0 may hold good or defective"),
        ("test/good/0.png test/ok_front/1.png", "ok_front may hold good or defective"),
        ("test/good/0.png test/good2/1.png", "good2 may hold good or defective"),
        ("test/good/0.png test/Goods/1.png", "Goods may hold good or defective"),
        ("test/good/0.png test/crack/1.png test/no_crack/2.png", "no_crack may hold good or defective"),
        ("test/good/crack/0.png test/crack/1.png", "has the name of a defect"),
        ("test/good/0.png test/negative/1.png", "negative may hold good or defective"),
        ("test/good/0.png test/1.png", r"1\.png may be good or defective"),
        ("test/good/0.png test/scratch/normal/1.png", "normal may or may not hold good"),
        ("test/good/0.png test/good/nok/1.png", "nok may or may not hold good"),
        ("test/dent/1.png test/crack/1.png M:masks/1.png", r"masks/1\.png could be the mask of"),
        ("test/good/0.png test/dent/1.png M:ground_truth/dent/01.png", r"01\.png belongs to no scan"),
        ("test/good/0.png test/dent/1.png M:ground_truth/dents/1.png", r"dents/1\.png belongs to no scan"),
        ("test/dent/1.png M:masks/dent/1.png U:labels/dent/1.png", "two masks that differ"),
        ("test/good/0.png M:test/good/0_mask.png", "filed as good, but"),
        ("test/dent/1.png B:ground_truth/dent/1_mask.png", "marks nothing"),
        ("test/dent/1.png test/dent/masks/1.png", "is a picture, and not a mask"),
        ("M:test/dent/1_mask.png", "masks, but no scans"),
    ],
)
def test_an_ambiguous_test_set_is_refused_with_the_cause(lay_out, words, cause):
    with pytest.raises(FlawlineError, match=cause):
        [read_mask(case, MARKS.shape) for case in cases_to_test(lay_out(words))]


@pytest.mark.parametrize("words", ["test/defective/dent/1.png", "test/ko/1.png", "test/dent/1.png M:masks/1.png"])
def test_defective_scans_alone_are_a_test_set_where_their_name_or_masks_say_so(lay_out, words):
    assert len(cases_to_test(lay_out(words))) == 1


@pytest.mark.parametrize("folder", ["train/ok", "train/OK", "Train/Normal", "training/good_images"])
def test_the_good_training_folder_has_many_names(lay_out, folder):
    dataset = lay_out(f"{folder}/0.png {folder.partition('/')[0]}/ko/1.png test/ok/2.png")
    assert [scan.path.name for scan in good_scans(dataset)] == ["0.png"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train/ok/0.png train/normal/1.png", "both normal/ and ok/"),
        ("train/good/0.png train/good/bad/1.png", "bad may or may not hold good"),
        ("ok/0.png ko/1.png", "may or may not hold good"),
        ("train/fine/0.png", "no train/good"),
    ],
)
def test_training_scans_that_may_not_be_good_are_refused(lay_out, words, cause):
    with pytest.raises(FlawlineError, match=cause):
        good_scans(lay_out(words))


@pytest.mark.parametrize("prefix", ["", "train/good/"])
def test_masks_among_good_scans_are_named_and_left_out_with_the_scans_that_they_mark(lay_out, caplog, prefix):
    words = "0.png 1.png B:1_mask.png 2.png M:2_gt.png M:9_mask.png M:8_label.png M:masks/7.png 3.jpg B:3.png"
    dataset = lay_out(
        " ".join(word.replace(":", f":{prefix}") if ":" in word else prefix + word for word in words.split())
    )
    assert [scan.path.name for scan in good_scans(dataset)] == ["0.png", "1.png", "3.jpg"]
    for name in ("1_mask.png", "2.png", "2_gt.png", "9_mask.png", "8_label.png", "masks/7.png", "3.png"):
        assert f"Leaving out {dataset / prefix / name}," in caplog.text


def test_a_classifier_never_learns_from_masks_whose_name_hides_them(lay_out):
    with pytest.raises(FlawlineError, match=r"outlines/1\.png looks like a mask"):
        collect([lay_out("good/0.png dent/1.png M:dent/outlines/1.png")])


def test_a_folder_of_images_is_not_one_item(lay_out):
    examples = collect([lay_out("dent/images/0.png dent/images/1.png ok/2.png ok/3.png")]).examples
    assert len({(example.label, example.item) for example in examples}) == 4


def test_a_classifier_that_calls_good_surface_ok_is_tested_by_that_word(lay_out):
    examples = collect([lay_out("ko/0.png ok/1.png good/2.png")]).examples
    assert [with_good_label(example, ("ko", "ok")).label for example in examples] == ["ko", "ok", "ok"]


def test_labels_for_the_generator_are_read_as_masks_are(tmp_path):
    write_image(tmp_path / "dent/a_mask.png", ~MARKS * np.uint8(255))
    write_image(tmp_path / "dent/masks/b.png", MARKS.astype(np.uint16))
    assert [np.array_equal(label, MARKS) for label in read_labels(tmp_path, 96)["dent"]] == [True, True]
