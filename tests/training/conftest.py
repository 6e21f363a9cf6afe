import cv2
import numpy as np
import pytest

from flawline.images import write_image
from flawline_engine.model import Model
from flawline_synth.parts import Split, make_part
from scenes import with_blot


def crops(split, count, seed=3):
    """Of slightly different sizes, and none overlapping another."""
    scan = make_part(seed, split, 0).pixels
    return [scan[260 * (i // 4) :, 150 + 260 * (i % 4) :][: 250 + i % 5, : 240 + i % 3] for i in range(count)]


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data") / "rollers <b>", np.random.default_rng(0)
    for number, scan in enumerate(crops(Split.TRAIN, 24)):
        write_image(folder / f"train/good/{number:02d}.png", scan)
    for number, scan in enumerate(crops(Split.GOOD, 32)):
        if number % 2:
            scan, disc = with_blot(
                scan, *rng.integers(30, 200, 2), rng.uniform(12, 50), contrast=rng.uniform(0.25, 0.6)
            )
            write_image(folder / f"ground_truth/blot/{number}_mask.png", disc * np.uint8(255))
        write_image(folder / f"test/{'blot' if number % 2 else 'good'}/{number}.png", scan)
    return folder


@pytest.fixture(scope="session")
def trained_path(flawline, dataset):
    path = dataset.with_name("small.onnx")
    flawline(
        "train",
        dataset,
        "--out",
        path,
        "--steps",
        700,
        "--min-defect-mm",
        0.1,
        "--px-per-mm",
        100,
        "--ignore",
        "x=-32:",
    )
    return path


@pytest.fixture(scope="session")
def trained(trained_path):
    return Model.load(trained_path)


@pytest.fixture(scope="session")
def unseen():
    return crops(Split.GOOD, 4, seed=4)


@pytest.fixture(scope="session")
def classes(tmp_path_factory):
    """A folder for each class: dark blots and bright scratches with masks, and good surface."""
    folder, rng = tmp_path_factory.mktemp("data") / "classes", np.random.default_rng(0)
    for label, seed in (("<i>blot", 5), ("scratch é", 6), ("good", 7)):
        for number, scan in enumerate(crops(Split.GOOD, 20, seed)):
            if label == "<i>blot":
                scan, mask = with_blot(scan, *rng.integers(60, 180, 2), rng.uniform(15, 50))
            elif label != "good":
                ends = rng.integers(60, 100, 2).tolist(), rng.integers(130, 180, 2).tolist()
                mask = cv2.line(np.zeros_like(scan), *ends, 1, 5) > 0
                scan = np.where(mask, np.minimum(1.6 * scan, 255), scan).astype(np.uint8)
            write_image(folder / label / f"{number}.png", scan)
            if label != "good":
                write_image(folder / label / f"{number}_mask.png", mask * np.uint8(255))
    return folder
