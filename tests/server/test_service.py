import json
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from flawline import wire
from flawline.v1 import inspection_pb2 as pb
from flawline.v1.inspection_pb2_grpc import InspectionServiceStub
from flawline_server.rpc.service import MAX_STREAMS_A_CONNECTION
from messages import Stream, strips
from scenes import assert_same, eventually


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


def answers(channel, messages):
    requests = (pb.InspectStreamRequest(strip=strip) for strip in messages)
    return [wire.decode_result(r.result) for r in InspectionServiceStub(channel).InspectStream(requests, timeout=120)]


def test_one_stream_answers_many_parts_in_order(channel, inspector, demo, good, cracked):
    scans = [good, cracked.pixels] * 6
    results = answers(channel, (s for i, scan in enumerate(scans) for s in strips(scan, str(i), 300 * i + 64)))
    assert [result.part_id for result in results] == [str(i) for i in range(12)]
    for result, scan in zip(results, scans, strict=True):
        assert_same(result, inspector.inspect(scan))
        assert (result.model, result.model_sha256, result.backend) == ("demo", demo.sha256, "openvino")
        stages = {"receive", "queue", "check", "engine", "defects", "total"}
        assert result.timings_ms.keys() == stages | ({"naming"} if result.verdict == "NOK" else set())


def test_the_unary_call_takes_padded_lines(channel, inspector, cracked):
    padded = np.pad(cracked.pixels, ((0, 0), (0, 1))).tobytes()
    scan = pb.Strip(width=1395, row_stride=1396, pixel_format=pb.PIXEL_FORMAT_MONO8, pixels=padded)
    result = InspectionServiceStub(channel).Inspect(pb.InspectRequest(scan=scan)).result
    assert_same(wire.decode_result(result), inspector.inspect(cracked.pixels))


def setting(index, **fields):
    def spoil(messages):
        for name, value in fields.items():
            setattr(messages[index], name, value)
        return messages

    return spoil


FAULTS = {
    "missing strip": (lambda m: m[:2] + m[3:], "incomplete_scan", "missing"),
    "repeated strip": (lambda m: m[:3] + m[2:], "incomplete_scan", "repeated"),
    "no last strip": (lambda m: m[:-1], "incomplete_scan", "next part began"),
    "ends early": (lambda m: setting(2, last=True)(m)[:3], "scan_size", "1536 lines"),
    "no format": (setting(0, pixel_format=0), "malformed_scan", "pixel_format"),
    "ragged bytes": (setting(1, pixels=b"x" * 2000), "malformed_scan", "whole lines"),
    "short stride": (setting(0, row_stride=100), "malformed_scan", "row_stride"),
    "width changes": (setting(1, width=2790), "malformed_scan", "began with"),
    "huge width": (setting(0, width=2**32 - 1), "malformed_scan", "whole lines"),
    "values over the depth": (setting(0, pixel_format=pb.PIXEL_FORMAT_MONO10), "malformed_scan", "10 bits"),
    "unknown model": (setting(0, model="other"), "unknown_model", "has demo"),
    "long line name": (setting(0, line="x" * 257), "malformed_scan", "256"),
    "no pixels": (lambda m: [pb.Strip(part_id="bad", last=True)], "malformed_scan", "no pixels"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_scan_gets_one_error_and_the_stream_goes_on(channel, good, fault):
    spoil, cause, words = FAULTS[fault]
    bad, after = answers(channel, [*spoil(strips(good, "bad", 512)), *strips(good, "after")])
    assert (bad.part_id, bad.verdict, bad.cause, after.part_id, after.verdict) == ("bad", "ERROR", cause, "after", "OK")
    assert words in bad.error


def test_a_part_that_never_ends_is_refused(channel, good):
    [result] = answers(channel, strips(np.vstack([good] * 3), "long"))
    assert (result.cause, "lines long" in result.error) == ("scan_size", True)


def test_a_dropped_connection_frees_its_place_and_is_counted(server, good):
    before = server.metric("flawline_errors_total", cause="incomplete_scan")
    with Stream(server.address) as stream:
        stream.send(strips(good, "dropped")[:2])
        eventually(lambda: server.metric("flawline_queue_parts") == 1)
    eventually(lambda: server.metric("flawline_errors_total", cause="incomplete_scan") == before + 1)
    assert server.metric("flawline_queue_parts") == 0


def test_streams_past_the_limit_are_refused_and_health_still_answers(server):
    with Stream(server.address) as first:
        others = [first.another() for _ in range(MAX_STREAMS_A_CONNECTION)]
        [refused] = eventually(lambda: [stream.call for stream in (first, *others) if stream.call.done()])
        assert refused.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
        assert first.health() == health_pb2.HealthCheckResponse.SERVING


def test_health_and_reflection_are_standard(channel):
    for service in ("", wire.SERVICE):
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service)).status
        assert status == health_pb2.HealthCheckResponse.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    assert wire.SERVICE in database.get_services()
    assert database.FindFileContainingSymbol(wire.SERVICE).package == "flawline.v1"


def test_metrics_count_each_part_and_take_no_label_from_a_client(server, channel, good, cracked):
    def counts():
        parts = [server.metric("flawline_parts_total", verdict=verdict) for verdict in ("OK", "NOK", "ERROR")]
        stage = server.metric("flawline_stage_duration_seconds_count", stage="engine")
        return np.array([*parts, server.metric("flawline_part_latency_seconds_count"), stage])

    before = counts()
    answers(channel, [*strips(good, "a"), *strips(cracked.pixels, "b"), pb.Strip(model="made-up", last=True)])
    eventually(lambda: (counts() - before).tolist() == [1, 1, 1, 2, 2])
    within = server.metric("flawline_part_latency_seconds_bucket", le="0.153")
    assert within + server.metric("flawline_parts_over_target_total") == counts()[3]
    assert server.metric("flawline_latency_target_seconds") == 0.153
    assert server.metric("flawline_model_info", model="demo", backend="openvino") == 1
    assert server.metric("flawline_errors_total", model="", cause="unknown_model") >= 1


STRANGER = """
import json, sys, grpc
import inspection_pb2 as pb, inspection_pb2_grpc as rpc

data, step = open("scan.raw", "rb").read(), 1395 * 200
def requests():
    for start in range(0, len(data), step):
        yield pb.InspectStreamRequest(strip=pb.Strip(part_id="p", width=1395, pixel_format=pb.PIXEL_FORMAT_MONO8,
            first_line=start // 1395, pixels=data[start:start + step], last=start + step >= len(data)))
[response] = rpc.InspectionServiceStub(grpc.insecure_channel(sys.argv[1])).InspectStream(requests())
assert "flawline" not in sys.modules
print(json.dumps([pb.Verdict.Name(response.result.verdict), sum(response.result.mask.runs[1::2])]))
"""


def test_a_client_made_from_the_proto_alone_reads_a_mask_that_is_defective_all_over(server, inspector, good, tmp_path):
    blots = np.kron(np.random.default_rng(0).random((834, 349)) < 0.4, np.ones((4, 4), bool))[:3335, :1395]
    (scan := np.where(blots, good // 2, good)).tofile(tmp_path / "scan.raw")
    folder = Path(__file__).parents[2] / "proto/flawline/v1"
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{folder}", "--python_out=.", "--grpc_python_out=."]
    subprocess.run([*protoc, "inspection.proto"], cwd=tmp_path, check=True)
    verdict, area_px = json.loads(
        subprocess.check_output([sys.executable, "-c", STRANGER, server.address], cwd=tmp_path)
    )
    assert verdict == "VERDICT_NOK"
    assert area_px >= 0.99 * inspector.inspect(scan).mask.sum() > 500_000
