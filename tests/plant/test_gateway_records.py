"""The journal holds what the PLC was told, once for each trigger."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import grpc
import numpy as np
import pytest
from pymodbus.client import ModbusTcpClient

from flawline import wire
from flawline.errors import FlawlineError
from flawline.images import read_scan
from flawline.result import Result, Verdict
from flawline.v1 import inspection_pb2 as pb
from flawline_client.gateway import Gateway, Timing
from flawline_client.gateway.plc.modbus import ControlBit, StatusBit
from flawline_client.gateway.signals import FaultCode
from flawline_launcher.processes import running_gateway
from flawline_server.journal.store import Journal, Query
from plc import Plc
from scenes import eventually, fresh

pytestmark = pytest.mark.slow

TIMING = Timing(0, 700, 30_000, 300)


def entries(folder):
    with closing(Journal(folder)) as journal:
        return list(journal.find(Query()))


def records(folder):
    return [(e.record.part_id, e.record.verdict, e.record.cause) for e in entries(folder)]


def stop(server):
    server.process.terminate()
    server.process.wait()


@contextmanager
def cell(servers, timing=TIMING, **options):
    with (
        Gateway(servers, listen="127.0.0.1:0", line="L1", timing=timing, **options) as gateway,
        closing(Plc(gateway.address)) as plc,
    ):
        yield gateway, plc


def test_each_trigger_has_one_record_with_the_plcs_verdict(serve, good, cracked):
    server = serve("demo")
    with cell(server.address) as (gateway, plc):
        plc.trigger(2)
        gateway.deliver([fresh(good)])
        plc.trigger(3)
        gateway.deliver([cracked.pixels])
        assert [plc.result(), plc.result()] == [(2, StatusBit.PASS, 0), (3, StatusBit.FAIL, 0)]

        plc.trigger(4)
        assert gateway.deliver([fresh(good)]).verdict == "OK"
        plc.write(ControlBit.RESET)

        def overtaken():
            gateway.deliver([good])
            yield fresh(good)

        plc.trigger(5)
        assert gateway.deliver(overtaken()).verdict == "OK"
        assert plc.result() == (5, StatusBit.FAULT, FaultCode.AMBIGUOUS_SCAN)
        plc.trigger(6)
        gateway.deliver([good // 20])
        assert plc.result() == (6, StatusBit.FAULT, FaultCode.IMPLAUSIBLE_SCAN)
        plc.write(ControlBit.TRIGGER, 9, 0, 7)
        plc.trigger(8)
        assert plc.result() == (8, StatusBit.FAULT, FaultCode.NO_SCAN)
        plc.trigger(9)
        gateway.deliver([good // 20])
    stop(server)
    assert records(server.journal) == [
        ("2", "OK", None),
        ("3", "NOK", None),
        ("4", "ERROR", "not_shown"),
        ("5", "ERROR", "ambiguous_scan"),
        ("6", "ERROR", "implausible_scan"),
        ("7", "ERROR", "missed_trigger"),
        ("8", "ERROR", "no_scan"),
        ("9", "ERROR", "not_shown"),
    ]
    _, reject, reset, ambiguous, dark, *_ = entries(server.journal)
    assert np.array_equal(read_scan(reject.scan), cracked.pixels)
    with closing(Journal(server.journal)) as journal:
        assert journal.mask(reject.id).to_array().any()
    assert (reject.record.line, reject.record.model, reject.record.listed_defects()[0].kind) == ("L1", "demo", "crack")
    assert "Reset. The inspection said OK" in reset.record.error
    assert (ambiguous.scan, bool(dark.scan)) == (None, True)
    assert "inspection said" not in dark.record.error


def test_the_metrics_count_what_the_plc_was_told(server, good):
    with Gateway(server.address, listen="127.0.0.1:0", line="counted", timing=Timing(0, 700, 200, 300)) as gateway:
        plc = Plc(gateway.address)

        def stalling():
            assert plc.result() == (1, StatusBit.FAULT, FaultCode.TIMEOUT)
            yield fresh(good)

        plc.trigger(1)
        assert gateway.deliver(stalling()).verdict == "OK"
    assert server.metric("flawline_parts_total", line="counted") == 1
    assert server.metric("flawline_errors_total", line="counted", cause="timeout") == 1


def test_attempts_on_unfinished_files_leave_no_records_of_their_own(serve, good, tmp_path):
    server, data = serve("demo"), b"P5 1395 3335 255\n" + fresh(good).tobytes()
    (folder := tmp_path / "scans").mkdir()
    with running_gateway(folder, server.address, "--window-ms", 1000, "--timeout-ms", 5000) as address:
        plc = Plc(address)
        plc.trigger(1)
        with (folder / "1.pgm").open("wb", buffering=0) as file:
            file.truncate(len(data))
            file.write(data[:1_000_000])
            eventually(lambda: "Part '1'" in serve.log.read_text())
            file.write(data[1_000_000:])
        assert plc.result() == (1, StatusBit.PASS, 0)
        plc.trigger(2)
        (folder / "2.pgm").write_bytes(data[:1000])
        assert plc.result() == (2, StatusBit.FAULT, FaultCode.UNREADABLE_FILE)
    stop(server)
    assert records(server.journal) == [("1", "OK", None), ("2", "ERROR", "unreadable_file")]


def test_reports_wait_for_the_server_and_correct_what_it_left_unconfirmed(serve, free_address, good, cracked, tmp_path):
    folder = tmp_path / "journal"
    options = "demo", "--listen", free_address, "--journal", folder
    server = serve(*options)
    with cell(free_address, by_number=True) as (gateway, plc):
        plc.trigger(2)
        gateway.deliver([cracked.pixels], part_number=2)
        # Without reading the status, which would show the first result.
        plc.write(ControlBit.TRIGGER, 0, 0, 3)
        stop(server)
        assert records(folder) == [("2", "ERROR", "unconfirmed")]
        gateway.deliver([good], part_number=3)
        assert [plc.result(), plc.result()] == [(2, StatusBit.FAIL, 0), (3, StatusBit.FAULT, FaultCode.CONNECTION)]
        serve(*options)
        eventually(lambda: records(folder) == [("2", "NOK", None), ("3", "ERROR", "connection")])
    assert np.array_equal(read_scan(entries(folder)[0].scan), cracked.pixels)


@pytest.mark.parametrize("shared", [False, True])
def test_with_two_servers_a_part_is_recorded_once(serve, free_address, good, tmp_path, shared):
    folders = [tmp_path / "first", tmp_path / ("first" if shared else "second")]
    options = "demo", "--listen", free_address, "--journal", folders[0]
    first, second = serve(*options), serve("demo", "--journal", folders[1])
    with cell([first.address, second.address]) as (gateway, plc):
        plc.trigger(2)
        gateway.deliver([fresh(good)])
        stop(first)
        assert records(folders[0]) == [("2", "ERROR", "unconfirmed")]
        assert plc.result() == (2, StatusBit.PASS, 0)
        eventually(lambda: records(folders[1]) == [("2", "OK", None)])
        serve(*options)
        eventually(lambda: [record for folder in {*folders} for record in records(folder)] == [("2", "OK", None)])


@pytest.mark.parametrize("closes", [False, True])
def test_a_plc_that_connects_anew_after_a_silence_is_shown_no_old_pass(serve, good, closes):
    server = serve("demo")
    with cell(server.address) as (gateway, plc):
        plc.trigger(1)
        assert all(plc.read() for _ in range(10))
        gateway.deliver([fresh(good)])
        if closes:
            plc.close()
        time.sleep(1.1)
        with closing(Plc(gateway.address)) as restarted:
            assert restarted.result() == (1, StatusBit.FAULT, FaultCode.PLC_RESTART)
            restarted.trigger(1)
            gateway.deliver([fresh(good)])
            assert restarted.result() == (1, StatusBit.PASS, 0)
    assert [record[1] for record in records(server.journal)] == ["ERROR", "OK"]


def read_once(address):
    with ModbusTcpClient(address.host, port=address.port) as other:
        return other.read_holding_registers(100, count=10).registers


def test_another_client_that_reads_neither_withdraws_a_pass_nor_counts_as_the_plc(serve, good):
    server = serve("demo")
    with cell(server.address) as (gateway, plc):
        for part, restarts in ((1, False), (2, True)):
            plc.trigger(part)
            assert all(plc.read() for _ in range(10))
            gateway.deliver([fresh(good)])
            time.sleep(1.1)
            assert read_once(gateway.address)[0] & StatusBit.PASS
            if restarts:
                with closing(Plc(gateway.address)) as restarted:
                    assert restarted.result() == (2, StatusBit.FAULT, FaultCode.PLC_RESTART)
            else:
                # As a PLC does that reads over one connection and writes over another.
                plc.write(ControlBit.ACKNOWLEDGE)
    assert records(server.journal) == [("1", "OK", None), ("2", "ERROR", "plc_restart")]


def test_a_plc_that_stopped_with_trigger_high_does_not_read_the_old_pass(server, good, cracked):
    with cell(server.address) as (gateway, plc):
        eventually(lambda: plc.has(StatusBit.READY))
        for scan in (fresh(good), cracked.pixels):
            with ModbusTcpClient(gateway.address.host, port=gateway.address.port) as once:
                once.write_registers(0, [ControlBit.TRIGGER, 0, 0, 1])
            assert not read_once(gateway.address)[0] & StatusBit.RESULT_VALID
            gateway.deliver([scan])
            time.sleep(1.1)
        assert plc.result() == (1, StatusBit.FAIL, 0)


def test_scans_from_camera_code_can_name_their_part(server, good, cracked):
    with cell(server.address, by_number=True) as (gateway, plc):
        plc.trigger(2)
        plc.trigger(3)
        with pytest.raises(FlawlineError, match="part_number"):
            gateway.deliver([good])
        assert gateway.deliver([good], part_number=1) is None
        gateway.deliver([fresh(good)], part_number=3)
        gateway.deliver([cracked.pixels], part_number=2)
        assert [plc.result(), plc.result()] == [(2, StatusBit.FAIL, 0), (3, StatusBit.PASS, 0)]


def test_a_server_without_the_report_call_still_serves_the_plc(inspector, good, caplog):
    def inspect(requests, _):
        for strip in (request.strip for request in requests if request.strip.last):
            yield pb.InspectStreamResponse(result=wire.encode_result(Result(strip.part_id, Verdict.OK, 0.1, 0.5)))

    models = pb.ListModelsResponse(models=[wire.encode_model(inspector.info)]).SerializeToString()
    calls = {
        "ListModels": grpc.unary_unary_rpc_method_handler(lambda *_: models),
        "InspectStream": grpc.stream_stream_rpc_method_handler(
            inspect, pb.InspectStreamRequest.FromString, pb.InspectStreamResponse.SerializeToString
        ),
    }
    with ExitStack() as stack:
        older = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(wire.SERVICE, calls)])
        port = older.add_insecure_port("127.0.0.1:0")
        older.start()
        stack.callback(older.stop, 0)
        gateway, plc = stack.enter_context(cell(f"127.0.0.1:{port}"))
        plc.trigger(1)
        gateway.deliver([good[:100]])
        assert plc.result() == (1, StatusBit.PASS, 0)
    assert "journal" not in caplog.text
    assert caplog.text.count("upgrade that server") == 1
