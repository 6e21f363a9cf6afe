"""Timing the plant's other ways in: the Open Inference Protocol, the PLC gateway and the page."""

import itertools
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pymodbus.client import ModbusTcpClient

from flawline.errors import FlawlineError
from flawline.images import read_scan, write_image
from flawline.oip.v2 import messages_pb2 as oip
from flawline.scan import CYCLE_S, Pixels
from flawline_client.connection import Connection
from flawline_client.gateway.plc.modbus import STATUS_ADDRESS, ControlBit, StatusBit
from flawline_launcher.processes import fetch, running_gateway
from flawline_server.rpc.open_inference import SERVICE

_PATIENCE_S = 30
_WINDOW_MS, _FILE_AT_MS = 100, 85
"""A result waits for its window to close, so the file comes just before that."""


def time_open_inference(connection: Connection, model: str, scans: Sequence[Pixels], parts: int) -> float:
    """The median ms for a whole scan."""
    infer = connection.channel.unary_unary(
        f"/{SERVICE}/ModelInfer", oip.InferRequest.SerializeToString, oip.InferResponse.FromString
    )
    times_ms = []
    for scan in itertools.islice(itertools.cycle(scans), parts):
        time.sleep(CYCLE_S)
        started = time.perf_counter()
        tensor = oip.Tensor(name="pixels", datatype="UINT8", shape=scan.shape)
        response = infer(oip.InferRequest(model_name=model, inputs=[tensor], raw_input_contents=[scan.tobytes()]))
        np.unpackbits(np.frombuffer(response.raw_output_contents[2], np.uint8))
        times_ms.append(1000 * (time.perf_counter() - started))
        if "error" in response.parameters:
            raise FlawlineError(f"a part could not be inspected: {response.parameters['error'].string_param}")
    return statistics.median(times_ms)


def time_gateway(server: str, scans: Sequence[Pixels], parts: int, folder: Path) -> tuple[float, float]:
    """The median ms from a BMP file's appearance until a PLC reads its verdict, and for reading that file alone."""
    times_ms, reads_ms, hidden = [], [], folder / ".scan.bmp"
    noise = np.random.default_rng()
    with (
        running_gateway(folder, server, "--window-ms", _WINDOW_MS) as address,
        ModbusTcpClient(address.host, port=address.port) as plc,
    ):
        for number, scan in enumerate(itertools.islice(itertools.cycle(scans), parts)):
            plc.write_register(0, 0)
            # The server would refuse the pixels of an earlier part.
            write_image(hidden, scan ^ noise.integers(0, 2, scan.shape, np.uint8))
            started = time.perf_counter()
            read_scan(hidden)
            reads_ms.append(1000 * (time.perf_counter() - started))
            time.sleep(CYCLE_S - _WINDOW_MS / 1000)
            _await_ready(plc)
            plc.write_registers(0, [ControlBit.TRIGGER, 0, 0, number])
            time.sleep(_FILE_AT_MS / 1000)
            started = time.perf_counter()
            hidden.rename(folder / f"{number}.bmp")
            has_verdict = _await_result(plc) & (StatusBit.PASS | StatusBit.FAIL)
            # A part without a verdict counts as the slowest.
            times_ms.append(1000 * (time.perf_counter() - started) if has_verdict else float("inf"))
            plc.write_register(0, ControlBit.ACKNOWLEDGE)
    return statistics.median(times_ms), statistics.median(reads_ms)


def _read_status(plc: ModbusTcpClient) -> StatusBit:
    return StatusBit(plc.read_holding_registers(STATUS_ADDRESS).registers[0])


def _await_result(plc: ModbusTcpClient) -> StatusBit:
    """Or the sign that none will come."""
    while not (status := _read_status(plc)) & (StatusBit.RESULT_VALID | StatusBit.MISSED_TRIGGER):
        time.sleep(0.001)
    return status


def _await_ready(plc: ModbusTcpClient) -> None:
    """After a file that missed its window, the line has to pause."""
    limit = time.monotonic() + _PATIENCE_S
    while not _read_status(plc) & StatusBit.READY:
        if time.monotonic() > limit:
            raise FlawlineError("the gateway does not become ready")
        time.sleep(0.01)


@contextmanager
def browsing(page_url: str) -> Iterator[None]:
    """Someone who loads the page, and the first result's scan at full size, without a pause."""
    stopping = threading.Event()

    def browse() -> None:
        while not stopping.is_set():
            fetch(page_url)
            fetch(f"{page_url}results/1/scan.jpg")

    with ThreadPoolExecutor(1) as pool:
        browser = pool.submit(browse)
        try:
            yield
        finally:
            stopping.set()
        browser.result()
