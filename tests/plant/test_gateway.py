"""The real gateway, with mbpoll as the PLC."""

import re
import subprocess
import sys
import time

import pytest

from flawline.errors import FlawlineError
from flawline.images import find_images, write_image
from flawline_client.gateway import Gateway, Timing
from flawline_client.gateway.plc.modbus import ControlBit, StatusBit
from flawline_client.gateway.signals import FaultCode
from flawline_launcher.processes import running_gateway
from plc import Plc
from scenes import eventually, fresh, strips_of

WINDOW = "--window-ms", 1500, "--timeout-ms", 4000, "--settle-ms", 500


class Mbpoll(Plc):
    """It connects anew for each request."""

    def __init__(self, mbpoll, address):
        self._command = [mbpoll, "-0", "-1", "-p", str(address.port), address.host]
        self.write(0)

    def write(self, *words, at=0):
        subprocess.run(
            [*self._command, "-r", str(at), *(f"{word:d}" for word in words)], check=True, capture_output=True
        )

    def read(self):
        text = subprocess.check_output([*self._command, "-r", "100", "-c", "10"], text=True)
        return [int(word) for word in re.findall(r"\[\d+\]:\s+(\d+)", text)]


SIGNALLED = """
import signal
from flawline_cli.plant import set_by_signals

stopping = set_by_signals(signal.SIGTERM)
with stopping._cond:
    signal.raise_signal(signal.SIGTERM)
stopping.wait()
"""


def test_a_signal_that_arrives_inside_the_events_own_wait_still_stops_it():
    assert subprocess.run([sys.executable, "-c", SIGNALLED], timeout=60).returncode == 0


@pytest.mark.slow
def test_each_trigger_gets_the_verdict_of_its_own_file(program, server, good, cracked, tmp_path):
    write_image(tmp_path / "old.bmp", good)
    with running_gateway(tmp_path, server.address, *WINDOW) as address:
        plc = Mbpoll(program("mbpoll"), address)
        assert plc.read()[0] & StatusBit.DEMO
        write_image(tmp_path / "stray.bmp", good)
        eventually(lambda: plc.read()[9] == 1)
        for part, scans, outcome in (
            (100_001, [cracked.pixels], (StatusBit.FAIL, 0)),
            (2, [fresh(good)], (StatusBit.PASS, 0)),
            (3, [], (StatusBit.FAULT, FaultCode.NO_SCAN)),
            (4, [fresh(good), cracked.pixels], (StatusBit.FAULT, FaultCode.AMBIGUOUS_SCAN)),
            (5, [good[:999]], (StatusBit.FAULT, FaultCode.SCAN_SIZE)),
        ):
            plc.trigger(part)
            (tmp_path / "Thumbs.db").touch()
            for number, scan in enumerate(scans):
                write_image(tmp_path / f"{part} {number}.BMP", scan)
            assert plc.result() == (part, *outcome)
        beat = plc.read()[0] & StatusBit.HEARTBEAT
        eventually(lambda: plc.read()[0] & StatusBit.HEARTBEAT != beat)
        with pytest.raises(subprocess.CalledProcessError):
            plc.write(StatusBit.PASS, at=100)
        eventually(lambda: [path.name for path in tmp_path.glob("*.[bB][mM][pP]")] == ["old.bmp"])
    assert [len(find_images(tmp_path / name)) for name in ("inspected", "strays")] == [4, 2]


@pytest.mark.slow
@pytest.mark.parametrize("preallocated", [False, True])
def test_a_file_is_not_judged_while_it_is_half_written(program, server, cracked, tmp_path, preallocated):
    data = b"P5 1395 3335 255\n" + cracked.pixels.tobytes()
    with running_gateway(tmp_path, server.address, *WINDOW) as address:
        plc = Mbpoll(program("mbpoll"), address)
        plc.trigger(9)
        with (tmp_path / "slow.pgm").open("wb", buffering=0) as file:
            file.truncate(len(data) if preallocated else 0)
            file.write(data[:1_000_000])
            time.sleep(1.7)
            file.write(data[1_000_000:])
        assert plc.result() == (9, StatusBit.FAIL, 0)


@pytest.mark.slow
def test_strips_from_camera_code_and_models_by_number(program, serve, demo, good, tmp_path):
    demo.save(tmp_path / "roller.onnx")
    server = serve("demo", tmp_path / "roller.onnx")
    with Gateway(
        server.address, listen="127.0.0.1:0", models=["demo", "roller"], timing=Timing(0, 1000, 30_000, 500)
    ) as gateway:
        plc = Mbpoll(program("mbpoll"), gateway.address)
        assert not plc.read()[0] & StatusBit.READY
        assert gateway.deliver([good]) is None
        plc.trigger(17, model=2)
        result = gateway.deliver(strips_of(fresh(good), 100))
        assert (result.part_id, result.model, plc.result()) == ("17", "roller", (17, StatusBit.PASS, 0))
        assert plc.read()[0] & StatusBit.DEMO

        server.process.kill()
        eventually(lambda: not plc.read()[0] & StatusBit.READY)
        plc.write(ControlBit.TRIGGER)
        assert plc.read()[0] & (StatusBit.MISSED_TRIGGER | StatusBit.TRIGGER_TAKEN) == StatusBit.MISSED_TRIGGER


def test_files_that_name_their_part_need_no_window(program, server, good, cracked, tmp_path):
    options = "--name-pattern", "cam_{part}_*.bmp", "--window-ms", 1, "--timeout-ms", 60_000
    with running_gateway(tmp_path, server.address, *options) as address:
        plc = Mbpoll(program("mbpoll"), address)
        plc.trigger(11)
        plc.trigger(12)
        for name, scan in {
            "other_11_a": good,
            "cam_110_a": good,
            "cam_0012_a": good,
            "cam_11_a": cracked.pixels,
        }.items():
            write_image(tmp_path / f"{name}.bmp", fresh(scan))
        assert [plc.result(), plc.result()] == [(11, StatusBit.FAIL, 0), (12, StatusBit.PASS, 0)]
        assert plc.read()[9] == 2
        eventually(lambda: [path.name for path in tmp_path.glob("*.bmp")] == ["other_11_a.bmp"])


def test_a_port_in_use_and_an_open_one_are_refused(server):
    with pytest.raises(FlawlineError, match="--insecure"):
        Gateway(server.address, listen="0.0.0.0:0")
    with Gateway(server.address, listen="127.0.0.1:0") as first, pytest.raises(FlawlineError, match="in use"):
        Gateway(server.address, listen=str(first.address))
