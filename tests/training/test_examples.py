"""Aggregation, cleansing, balancing and folds."""

import shutil
from collections import Counter

import numpy as np
import pytest

from flawline.errors import FlawlineError
from flawline.images import read_scan, write_image
from flawline.scan import to_rgb
from flawline_training.data.examples import balanced_odds, collect
from flawline_training.data.folds import make_folds, single_fold
from scenes import with_blot


def noise(seed, shape=(64, 64)):
    return np.random.default_rng(seed).integers(60, 200, shape, np.uint8)


@pytest.fixture
def folder(tmp_path):
    for label, count in (("many", 30), ("few", 6)):
        for number in range(count):
            write_image(tmp_path / f"data/{label}/{number}.png", noise([count, number]))
    return tmp_path / "data"


def test_each_image_that_is_left_out_is_reported_with_its_reason(folder):
    speck = np.full((64, 64), 255, np.uint8)
    speck[30:34, 30:34] = 0
    added = {
        "many/black.png": noise(1) // 20,
        "many/flat.png": np.full((64, 64), 90, np.uint8),
        "many/white.png": np.full((64, 64), 255, np.uint8),
        "many/x_copy.bmp": to_rgb(read_scan(folder / "many/3.png")),
        "few/x_misfiled.png": read_scan(folder / "many/4.png"),
        "few/tiny.png": noise(2, (4, 4)),
        "loose.png": noise(3),
        "few/speck_on_white.png": speck,
        "few/speck_on_black.png": ~speck,
    }
    for name, pixels in added.items():
        write_image(folder / name, pixels)
    (folder / "few/cut.png").write_bytes((folder / "few/0.png").read_bytes()[:99])
    collection = collect([folder])
    assert {image.path.removeprefix(f"{folder}/"): image.reason for image in collection.dropped} == {
        "many/black.png": "blank",
        "many/flat.png": "blank",
        "many/white.png": "saturated",
        "many/x_copy.bmp": "duplicate",
        "few/x_misfiled.png": "disputed",
        "many/4.png": "disputed",
        "few/tiny.png": "unreadable",
        "few/cut.png": "unreadable",
        "loose.png": "unsorted",
    }
    assert Counter(example.label for example in collection.examples) == {"many": 29, "few": 8}


def test_split_folders_and_links_are_not_classes_and_hidden_ones_are_passed_over(folder, tmp_path):
    (tmp_path / "sets/val").mkdir(parents=True)
    shutil.copytree(folder / "many", tmp_path / "sets/train/many")
    (tmp_path / "sets/val/few").symlink_to(folder / "few")
    write_image(tmp_path / "sets/.thumbnails/a.png", noise(5))
    assert Counter(example.label for example in collect([tmp_path / "sets"]).examples) == {"many": 30, "few": 6}


@pytest.mark.parametrize("name", ["Unknown", "x" * 65, "two\nlines"])
def test_a_folder_that_cannot_be_a_label_is_refused(folder, name):
    (folder / "few").rename(folder / name)
    with pytest.raises(FlawlineError, match="needs another name"):
        collect([folder])


def test_a_mask_gives_a_patch_for_each_defect_and_good_scans_give_windows_of_the_same_sizes(good, tmp_path):
    scan, small = with_blot(good[:600, 300:900], 100, 100)
    scan, large = with_blot(scan, 400, 350, length=161)
    write_image(tmp_path / "test/blot/a.png", scan)
    write_image(tmp_path / "ground_truth/blot/a_mask.png", (small | large) * np.uint8(255))
    write_image(tmp_path / "train/good/b.png", good[600:1200, 300:900])
    write_image(tmp_path / "test/blot/forgotten.png", good[1200:1800, 300:900])
    collection = collect([tmp_path])
    first, second, *windows = collection.examples
    assert [image.reason for image in collection.dropped] == ["unmasked"]
    assert (first.side_px, second.side_px, first.item) == (201, 96, second.item)
    assert all(e.mask[64, 64] and e.patch[e.mask].mean() < 0.6 * e.patch[~e.mask].mean() for e in (first, second))
    assert {example.label for example in windows} == {"good"}
    assert {example.side_px for example in windows} <= {96, 201}


def test_each_class_and_each_folder_within_it_gets_an_equal_share(folder, tmp_path):
    for number in range(3):
        write_image(tmp_path / f"foil/many/{number}.png", noise(100 + number))
    examples, shares = collect([folder, tmp_path / "foil"]).examples, Counter()
    for example, odds in zip(examples, balanced_odds(examples), strict=True):
        shares[example.label, example.source] += odds
    assert shares == pytest.approx({("few", 0): 0.5, ("many", 0): 0.25, ("many", 1): 0.25})


def test_folds_test_each_image_once_and_keep_each_item_whole(folder):
    for gain in (6, 8):
        write_image(folder / f"many/dim{gain}.png", (read_scan(folder / "many/7.png") * (gain / 10)).astype(np.uint8))
    for number in range(3):
        write_image(folder / f"many/roller 9/{number}.png", noise(200 + number))
    examples = collect([folder]).examples
    for seed in range(5):
        folds = make_folds(examples, 3, seed, contiguous=False)
        assert Counter(example for fold in folds for example in fold.tested) == Counter(examples)
        for fold in folds:
            assert set(fold.learnt) == set(examples) - set(fold.tested)
            assert sum(example.label == "few" for example in fold.tested) == 2
            assert sum(example.path.stem in ("7", "dim6", "dim8") for example in fold.tested) in (0, 3)
            assert sum(example.path.parent.name == "roller 9" for example in fold.tested) in (0, 3)


def test_contiguous_folds_follow_the_files_numbers(folder):
    second = make_folds(collect([folder]).examples, 3, 0, contiguous=True)[1]
    assert [int(e.path.stem) for e in second.tested if e.label == "many"] == list(range(10, 20))


def test_a_single_fold_tests_nothing_that_a_generator_saw(folder):
    examples = collect([folder]).examples
    first = single_fold(examples, 0, contiguous=False)
    assert Counter(example.label for example in first.tested) == {"many": 6, "few": 2}
    seen = {example.fingerprint for example in first.learnt}
    assert single_fold(examples, 1, contiguous=False, seen=seen).tested == first.tested


def test_too_few_items_are_refused(folder):
    with pytest.raises(FlawlineError, match="too few different items for 50 folds"):
        make_folds(collect([folder]).examples, 50, 0, contiguous=False)
    write_image(folder / "lone/1.png", noise(9))
    with pytest.raises(FlawlineError, match="lone has images of only one item"):
        single_fold(collect([folder]).examples, 0, contiguous=False)
