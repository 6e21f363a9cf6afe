import json
import subprocess
import sys

import pytest

from flawline_bench.classifiers import peers
from flawline_bench.classifiers.accuracy import examples_in, few_defects_fold
from flawline_bench.item_split import items_of

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("make", "published"), [(peers.resnet_18, 11_689_512), (peers.densenet_121, 7_978_856)])
def test_the_peers_have_the_published_numbers_of_weights(make, published):
    """Those are for three channels and a thousand classes."""
    body, width = make()
    assert sum(p.numel() for p in body.parameters()) + 2 * 64 * 7 * 7 + 1000 * (width + 1) == published


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_no_tile_is_on_both_sides_of_the_few_defects_fold(outside_folder, seed):
    examples = examples_in(outside_folder("FLAWLINE_DATA") / "magnetic-tile")
    fold, items = few_defects_fold(examples, seed), items_of([example.path for example in examples])
    assert not {items[e.path] for e in fold.learnt} & {items[e.path] for e in fold.tested}
    assert [len({example.label for example in side}) for side in (fold.learnt, fold.tested)] == [6, 6]


def test_a_run_that_is_stored_is_not_made_again(outside_folder, tmp_path):
    (tmp_path / "neu.tree.json").write_text(json.dumps({"0": {"tested": 180, "wrong": [], "training_s": 1}}))
    options = outside_folder("FLAWLINE_DATA"), "--results", tmp_path, "--only", "neu.tree/[01]"
    done = subprocess.run(
        [sys.executable, "-m", "flawline_bench.classifiers", *options], capture_output=True, text=True
    )
    assert done.stderr.splitlines() == ["Running neu.tree/1"]
    wrong = len(json.loads((tmp_path / "neu.tree.json").read_text())["1"]["wrong"])
    assert f"| 2 | {100 - 100 * wrong / 360:.2f} % |" in done.stdout
