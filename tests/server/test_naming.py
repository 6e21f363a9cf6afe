"""Classifiers in the real server: batches of patches, and the second stage."""

from contextlib import closing
from dataclasses import replace

import grpc
import numpy as np
import pytest

from flawline.classification import MAX_BATCH
from flawline.errors import FlawlineError
from flawline.scan import to_rgb
from flawline.v1 import inspection_pb2 as pb
from flawline_client import Client
from flawline_client.connection import Connection
from flawline_engine.model import ClassifierModel
from flawline_launcher.processes import fetch
from flawline_server.journal.store import Journal, Query
from messages import strips
from scenes import eventually, strips_of


def test_a_batch_of_any_size_and_format_gets_the_local_answers_in_order(client, inspector, patches):
    dent, crack = patches["dent"], patches["crack"]
    batch = [*patches.values(), to_rgb(dent), dent.astype(np.uint16) << 4, crack[::-1]] * 80
    found = client.classify(batch, bits=12)
    assert [c.label for c in found] == [*patches, "dent", "dent", "crack"] * 80
    assert found[-1].confidences == pytest.approx(inspector.classifier.classify([crack[::-1]])[0].confidences, abs=0.02)
    assert client.classify([]) == []


def test_a_bad_patch_costs_no_other_its_label(client, patches):
    dent = patches["dent"]
    found = client.classify([dent, dent.astype(float), dent[:2], dent[:0], np.full((9, 9), 5000, "u2"), dent], bits=12)
    assert [c.label for c in found] == ["dent", *["unknown"] * 4, "dent"]
    for answer, words in zip(found[1:5], ("float64", "needs 8", "shape (0,", "12 bits"), strict=True):
        assert words in answer.error
    with pytest.raises(FlawlineError, match="put it in a list"):
        client.classify(dent)


def test_a_call_that_cannot_be_served_has_its_status(server, patches):
    one = strips(np.ascontiguousarray(patches["dent"][:8, :8]), "")
    with closing(Connection(server.address, None)) as connection:
        for request, status in (
            (pb.ClassifyRequest(patches=one, model="other"), grpc.StatusCode.NOT_FOUND),
            (pb.ClassifyRequest(patches=one * (MAX_BATCH + 1)), grpc.StatusCode.INVALID_ARGUMENT),
        ):
            with pytest.raises(grpc.RpcError) as caught:
                connection.stub.Classify(request, timeout=60)
            assert caught.value.code() is status
    with Client(server.address, model="other") as client:
        assert "there is no classifier 'other': this server has demo" in client.classify([patches["dent"]])[0].error


@pytest.mark.slow
def test_kinds_reach_the_client_the_metrics_the_journal_and_the_page(serve, parts, good):
    server = serve("demo")
    assert server.metric("flawline_defects_total", kind="dent") == 0
    with Client(server.address, line="L1", timeout_s=60) as client:
        assert "naming" not in client.inspect(good).timings_ms
        results = [client.inspect_strips(strips_of(part.pixels, 500), kind) for kind, part in parts.items()]
    assert [result.defects[0].kind for result in results] == list(parts)
    eventually(lambda: b"<b>corrosion " in fetch(server.page_url))
    assert server.metric("flawline_defects_total", line="L1") == sum(result.defect_count for result in results)
    assert server.metric("flawline_defects_total", line="L1", kind="dent") == 1
    with closing(Journal(server.journal)) as journal:
        [entry] = journal.find(Query("dent"))
    assert entry.record.listed_defects() == results[1].defects


def test_a_webs_defects_are_named_wherever_its_sections_end(client, good, parts):
    rows = np.flatnonzero(parts["dent"].mask.any(axis=1))
    web = np.vstack([good, np.roll(parts["dent"].pixels, 1500 - rows[0], axis=0)])
    defects = [defect for section in client.inspect_web(strips_of(web, 300)) for defect in section.result.defects]
    assert "dent" in [defect.kind for defect in defects if abs(defect.y - len(good) - 1500) < 10]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["fail", "crash", "hang"])
def test_no_fault_of_the_classifier_reaches_a_verdict_or_the_servers_health(faulty, control, fault, good, cracked):
    server = faulty()
    control.write_text(f"classifier: {fault}")
    with Client(server.address, deadline_ms=5000, timeout_s=60) as client:
        # More than would end the process if the segmenter's engine had failed.
        for _ in range(6):
            result = client.inspect(cracked.pixels)
            assert (result.verdict, result.defects[0].kind, result.mask.any()) == ("NOK", "unknown", True)
            assert client.inspect(good).verdict == "OK"
        assert server.metric("flawline_parts_unnamed_total") == 6
        control.unlink()
        eventually(lambda: client.inspect(cracked.pixels).defects[0].kind == "crack")


@pytest.mark.slow
def test_a_classifiers_own_file_is_served_beside_a_segmenter_and_swapped(serve, kinds, demo, patches, good, tmp_path):
    kinds.save(path := tmp_path / "kinds.onnx")
    server = serve("demo", path)
    shouting = replace(kinds.metadata, labels=tuple(label.upper() for label in kinds.metadata.labels))
    with Client(server.address, timeout_s=60) as client:
        assert ([m.name for m in client.models()], [c.name for c in client.classifiers()]) == (
            ["demo"],
            ["demo", "kinds"],
        )
        assert client.inspect(good).verdict == "OK"
        path.write_bytes(b"spoilt")
        eventually(lambda: server.metric("flawline_model_stale", model="kinds") == 1)
        assert client.classify([patches["dent"]])[0].label == "dent"
        ClassifierModel.create(kinds.proto, shouting).save(path)
        eventually(lambda: client.classify([patches["dent"]])[0].label == "DENT")
    assert server.metric("flawline_patches_total", model="kinds", label="DENT") == 1


def test_a_server_of_classifiers_alone_passes_no_part(serve, kinds, good, tmp_path):
    kinds.save(tmp_path / "kinds.onnx")
    with Client(serve(tmp_path / "kinds.onnx").address, model="kinds") as client:
        assert client.inspect(good).cause == "unknown_model"
