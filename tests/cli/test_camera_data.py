"""Deep files and one-channel arrays, through the commands and the Python interfaces."""

import json
from dataclasses import replace

import numpy as np
import pytest

from flawline.images import write_image
from flawline_client import Client
from flawline_engine.inspection.classifier import Classifier
from flawline_engine.inspection.inspector import Inspector
from flawline_engine.model import Model
from scenes import assert_same, strips_of

pytestmark = pytest.mark.slow


def deep(pixels, bits):
    return pixels.astype(np.uint16) << (bits - 8) if bits else pixels


def test_inspect_reads_a_full_range_file_once_despite_loops_and_names_a_wrong_depth(flawline, cracked, tmp_path):
    write_image(tmp_path / "full/a.png", deep(cracked.pixels, 16))
    for name in "xy":
        (tmp_path / "full" / name).symlink_to(".")
    assert flawline("inspect", tmp_path / "full", "--model", "demo", status=1).stdout.count("\n") == 1
    write_image(tmp_path / "b.png", deep(cracked.pixels, 12))
    line = json.loads(
        flawline("inspect", tmp_path / "b.png", "--model", "demo", "--bits", 14, "--json", status=2).stdout
    )
    assert (line["verdict"], "--bits 12" in line["error"]) == ("ERROR", True)


def test_classify_names_a_wrong_depth(flawline, patches, tmp_path):
    write_image(tmp_path / "a.png", deep(patches["dent"], 12))
    assert "--bits 12" in flawline("classify", tmp_path, "--model", "demo", "--bits", 16, status=2).stdout


@pytest.mark.parametrize("bits", [None, 12])
def test_the_client_takes_arrays_with_one_channel(server, inspector, cracked, patches, bits):
    scan, expected = deep(cracked.pixels, bits)[..., None], inspector.inspect(cracked.pixels)
    with Client(server.address, timeout_s=60, replay=True) as client:
        assert_same(client.inspect(scan, bits=bits), expected)
        assert_same(client.inspect_strips(strips_of(scan, 500), bits=bits), expected)
        verdicts = [section.result.verdict for section in client.inspect_web(strips_of(scan, 500), bits=bits)]
        assert "NOK" in verdicts
        assert "ERROR" not in verdicts
        assert client.classify([deep(patches["dent"], bits)[..., None]], bits=bits)[0].label == "dent"


@pytest.mark.parametrize("bits", [None, 12])
def test_the_engine_takes_arrays_with_one_channel(demo, kinds, inspector, cracked, patches, bits):
    with Inspector.open(Model.create(demo.proto, replace(demo.metadata, bits=bits))) as other:
        assert_same(other.inspect(deep(cracked.pixels, bits)[..., None]), inspector.inspect(cracked.pixels))
    with Classifier.open(kinds.create(kinds.proto, replace(kinds.metadata, bits=bits))) as classifier:
        assert classifier.classify([deep(patches["dent"], bits)[..., None]])[0].label == "dent"
