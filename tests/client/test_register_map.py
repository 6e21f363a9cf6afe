"""The numbers here are those of docs/gateway.md, on which PLC programs depend."""

import pytest

from flawline.result import Verdict
from flawline_client.gateway.plc.modbus import decode_command, encode_status
from flawline_client.gateway.signals import Command, FaultCode, ShownResult, Status


@pytest.mark.parametrize(
    ("words", "command"),
    [
        ([1, 0, 0, 0], Command(trigger=True)),
        ([2, 0, 0, 0], Command(acknowledge=True)),
        ([4, 0, 0, 0], Command(reset=True)),
        ([7, 0, 0, 0], Command(trigger=True, acknowledge=True, reset=True)),
        ([0xFFF8, 0, 0, 0], Command()),
        ([0, 3, 1, 4464], Command(model_number=3, part_number=70_000)),
    ],
)
def test_registers_0_to_3_are_the_command(words, command):
    assert decode_command(words) == command


@pytest.mark.parametrize(
    ("status", "bits"),
    [
        (Status(), []),
        (Status(ready=True), [0]),
        (Status(trigger_taken=True), [1]),
        (Status(busy=True), [2]),
        (Status(result=ShownResult(verdict=Verdict.OK)), [3, 4]),
        (Status(result=ShownResult(verdict=Verdict.NOK)), [3, 5]),
        (Status(result=ShownResult(verdict=Verdict.ERROR)), [3, 6]),
        (Status(missed_trigger=True), [7]),
        (Status(heartbeat=True), [8]),
        (Status(demo=True), [9]),
        (Status(out_of_step=True), [10]),
    ],
)
def test_each_signal_has_its_bit_of_register_100(status, bits):
    assert encode_status(status) == [sum(2**bit for bit in bits), *[0] * 9]


def test_registers_101_to_109_are_the_result_and_the_counts():
    result = ShownResult(fault_code=FaultCode.TIMEOUT, part_number=70_000, model_number=2, score=0.75, defect_count=5)
    status = Status(result=result, unacknowledged_parts=6, missed_trigger_count=7, stray_scan_count=8)
    assert encode_status(status)[1:] == [3, 1, 4464, 2, 7500, 5, 6, 7, 8]


def test_many_defects_never_read_as_few_and_the_counts_go_round():
    status = Status(result=ShownResult(defect_count=65_536), missed_trigger_count=65_537, stray_scan_count=65_538)
    assert encode_status(status)[6:] == [65_535, 0, 1, 2]


def test_the_fault_codes_keep_their_numbers():
    of_gateway = ["none", "no_scan", "ambiguous_scan", "timeout", "plc_restart"]
    of_errors = [
        *("unspecified", "malformed_scan", "incomplete_scan", "scan_size", "implausible_scan", "unknown_model"),
        *("overloaded", "engine_failure", "deadline", "unreadable_file", "connection", "stale_scan"),
    ]
    expected = dict(enumerate(of_gateway)) | dict(enumerate(of_errors, 10))
    assert {code.value: code.name.lower() for code in FaultCode} == expected
