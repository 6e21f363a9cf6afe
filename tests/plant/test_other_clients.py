import base64
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from flawline.images import read_scan, write_image
from flawline.mask import iou
from flawline.scan import to_rgb

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_the_cpp_client_builds_streams_and_decodes_masks(
    program, server, client, free_address, good, cracked, tmp_path
):
    program("grpc_cpp_plugin")
    subprocess.run([program("cmake"), "-S", ROOT / "clients/cpp", "-B", tmp_path], check=True)
    subprocess.run([program("cmake"), "--build", tmp_path, "-j2"], check=True)

    def run(scan, address=server.address):
        write_image(tmp_path / "scan.pgm", scan)
        return subprocess.run([tmp_path / "inspect_pgm", address, "scan.pgm", "mask.pgm"], cwd=tmp_path).returncode

    assert [run(good), run(good // 20), run(good, free_address), run(cracked.pixels)] == [0, 2, 2, 1]
    assert iou(read_scan(tmp_path / "mask.pgm") > 0, client.inspect(cracked.pixels).mask) > 0.99


def test_the_documented_grpcurl_calls_work(program, server, cracked):
    command = [program("grpcurl"), "-plaintext", "-d", "@", server.address]

    def call(method, request):
        return json.loads(
            subprocess.check_output(
                [*command, f"flawline.v1.InspectionService/{method}"], input=json.dumps(request).encode()
            )
        )

    assert call("ListModels", {})["models"][0]["name"] == "demo"
    scan = {
        "part_id": "A17",
        "width": 1395,
        "pixel_format": "PIXEL_FORMAT_MONO8",
        "pixels": base64.b64encode(cracked.pixels).decode(),
    }
    assert call("Inspect", {"scan": scan})["result"]["verdict"] == "VERDICT_NOK"


@pytest.mark.slow
def test_the_frame_grabber_example(server):
    printed = subprocess.check_output(
        [sys.executable, ROOT / "clients/python/examples/frame_grabber.py", server.address], text=True
    )
    assert printed.split()[1::2] == ["OK", "NOK", "OK", "NOK"]


@pytest.fixture
def stock(server):
    with triton.InferenceServerClient(server.address) as stock:
        yield stock


def infer(stock, pixels, name="pixels", datatype="UINT8", model="demo", **options):
    return stock.infer(model, [triton.InferInput(name, pixels.shape, datatype).set_data_from_numpy(pixels)], **options)


def test_tritonclient_reads_health_and_metadata(stock):
    assert [stock.is_server_live(), stock.is_server_ready(), stock.is_model_ready("demo")] == [True] * 3
    assert not stock.is_model_ready("other")
    assert stock.get_server_metadata().name == "flawline"
    assert [output.name for output in stock.get_model_metadata("demo").outputs] == ["verdict", "score", "mask"]


def test_tritonclient_gets_the_same_result_through_the_same_path(stock, server, client, good, cracked):
    expected, grey = client.inspect(cracked.pixels), cracked.pixels
    for pixels in (grey, grey[:, :, None], to_rgb(grey)[None]):
        answer = infer(stock, pixels, request_id="A17", parameters={"line": "kserve"})
        assert (answer.as_numpy("verdict").item(), answer.get_response().id) == (b"NOK", "A17")
        assert answer.as_numpy("score").item() == pytest.approx(expected.score, abs=5e-3)
        assert iou(np.unpackbits(answer.as_numpy("mask"), axis=1, count=1395).view(bool), expected.mask) > 0.99
    only = infer(stock, good, outputs=[triton.InferRequestedOutput("verdict")])
    assert (only.as_numpy("verdict").item(), only.as_numpy("mask")) == (b"OK", None)
    dark = infer(stock, good // 20)
    assert (dark.as_numpy("verdict").item(), dark.as_numpy("mask").size) == (b"ERROR", 0)
    assert dark.get_response().parameters["cause"].string_param == "implausible_scan"
    assert server.metric("flawline_parts_total", line="kserve") == 3


@pytest.mark.parametrize(
    ("pixels", "options", "words"),
    [
        (np.zeros((9, 9), np.float32), {"datatype": "FP32"}, "UINT8"),
        (np.zeros((9, 9), np.uint8), {"name": "image"}, "pixels"),
        (np.zeros((2, 9, 9, 3), np.uint8), {}, "shape"),
        (np.zeros((9, 9), np.uint8), {"model": "other"}, "NOT_FOUND"),
    ],
)
def test_a_wrong_request_is_refused_with_its_cause(stock, pixels, options, words):
    with pytest.raises(InferenceServerException, match=words):
        infer(stock, pixels, **options)
