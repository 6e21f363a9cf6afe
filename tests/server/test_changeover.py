import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import onnx
import pytest

from flawline.images import write_image
from flawline_client import Client
from flawline_engine.model import Model
from messages import Stream, strips
from scenes import eventually

pytestmark = pytest.mark.slow


def with_threshold(model, threshold):
    calibration = replace(model.metadata.calibration, threshold=threshold)
    return Model.create(model.proto, replace(model.metadata, calibration=calibration))


@pytest.fixture
def path(tmp_path, demo):
    demo.save(tmp_path / "roller.onnx")
    return tmp_path / "roller.onnx"


def swaps(server, outcome):
    return server.metric("flawline_model_swaps_total", outcome=outcome)


def test_several_models_are_served_by_name(serve, path, demo, good):
    with_threshold(demo, 0.001).save(strict := path.with_name("strict.onnx"))
    address = serve(path, strict).address
    for name, outcome in (("roller", "OK"), ("strict", "NOK"), ("", "unknown_model")):
        with Client(address, model=name, timeout_s=60) as client:
            result = client.inspect(good)
            assert (result.cause or result.verdict) == outcome
            assert [info.name for info in client.models()] == ["roller", "strict"]


def test_swaps_under_load_fall_between_parts_and_lose_none(serve, path, demo, cracked):
    server, versions = serve(path), [demo, *(with_threshold(demo, threshold) for threshold in (0.7, 0.75))]
    messages = strips(cracked.pixels, "straddles")
    with Client(server.address, timeout_s=60) as client, Stream(server.address) as stream, ThreadPoolExecutor() as pool:
        stream.send(messages[:1])
        eventually(lambda: server.metric("flawline_queue_parts") == 1)

        def line():
            results = [client.inspect(cracked.pixels)]
            while results[-1].model_sha256 not in (versions[-1].sha256, ""):
                results.append(client.inspect(cracked.pixels))
            return results

        running = pool.submit(line)
        for number, version in enumerate(versions[1:], 1):
            path.write_bytes(version.data)
            eventually(lambda: swaps(server, "swapped") == number)  # noqa: B023
        results = [*running.result(), straddling := stream.send(messages[1:]).receive()]
    thresholds = {version.sha256: version.metadata.calibration.threshold for version in versions}
    assert {result.verdict for result in results} == {"NOK"}
    assert all(result.threshold == pytest.approx(thresholds[result.model_sha256]) for result in results)
    assert straddling.model_sha256 == demo.sha256
    assert server.metric("flawline_model_info") == server.metric("flawline_model_info", sha256=versions[-1].sha256) == 1


def test_a_bad_file_leaves_the_old_model_serving(serve, path, demo, good):
    server, newer = serve(path), onnx.load_from_string(demo.data)
    newer.metadata_props[0].value = json.dumps({"format_version": 3})
    failing = Model.create(
        demo.proto, replace(demo.metadata, known_answer=replace(demo.metadata.known_answer, score=0.1))
    )
    spoilt = {
        "whole ONNX": demo.data[:9999],
        "upgrade Flawline": newer.SerializeToString(),
        "self-test": failing.data,
        "No such": None,
    }
    with Client(server.address, timeout_s=60) as client:
        for number, (words, data) in enumerate(spoilt.items(), 1):
            path.write_bytes(data) if data else path.unlink()
            eventually(lambda: swaps(server, "refused") == number)  # noqa: B023
            assert words in serve.log.read_text()
            result = client.inspect(good)
            assert (result.verdict, result.model_sha256, server.metric("flawline_model_stale")) == (
                "OK",
                demo.sha256,
                1,
            )
    demo.save(path)
    eventually(lambda: server.metric("flawline_model_stale") == 0)


def test_a_model_must_get_the_plants_known_scans_right(serve, flawline, path, demo, good, cracked, tmp_path):
    known = tmp_path / "known"
    write_image(known / "ok/a.png", good)
    write_image(known / "NOK/b.png", cracked.pixels)
    server = serve(path, "--known-scans", known)
    with_threshold(demo, 0.001).save(path)
    eventually(lambda: swaps(server, "refused") == 1)
    assert "a.png is NOK" in serve.log.read_text()
    ports = "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"
    assert "1 of 2 known scans wrong" in flawline("serve", path, *ports, "--known-scans", known, status=2).stderr


def test_a_threshold_given_at_the_start_is_for_that_model_alone(serve, path, demo, good):
    server = serve(path, "--threshold", 0.999)
    other_network = replace(demo.metadata.known_answer, score=demo.metadata.known_answer.score - 0.001)
    versions = [
        (demo.with_classifier(None), 0.999),
        (with_threshold(demo, 0.7), 0.7),
        (
            Model.create(demo.proto, replace(demo.metadata, known_answer=other_network)),
            demo.metadata.calibration.threshold,
        ),
    ]
    with Client(server.address, timeout_s=60) as client:
        for number, (version, threshold) in enumerate(versions, 1):
            version.save(path)
            eventually(lambda: swaps(server, "swapped") == number)  # noqa: B023
            assert client.inspect(good).threshold == pytest.approx(threshold)
    assert "--threshold 0.999 was for the earlier roller" in serve.log.read_text()


def test_a_swap_does_not_leave_the_gpu(faulty, serve, control, path, demo):
    control.write_text("gpu")
    server = faulty(path)
    assert server.metric("flawline_model_info", model="roller", backend="tensorrt") == 1
    control.unlink()
    with_threshold(demo, 0.7).save(path)
    eventually(lambda: swaps(server, "refused") + swaps(server, "swapped") == 1)
    assert server.metric("flawline_model_info", model="roller", backend="tensorrt", sha256=demo.sha256) == 1
    assert "cannot run roller on tensorrt" in serve.log.read_text()
