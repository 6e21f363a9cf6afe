"""The handshake as Modbus TCP registers. docs/gateway.md has the register map."""

import asyncio
import functools
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from enum import IntFlag

from pymodbus.constants import ExcCodes
from pymodbus.pdu import ModbusPdu
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from flawline.errors import FlawlineError
from flawline_client.gateway.handshake import Handshake
from flawline_client.gateway.signals import Command, Status
from flawline_net.address import Address

STATUS_ADDRESS = 100
_COMMAND_WORDS, _STATUS_WORDS = 4, 10
_WORD = 2**16
_SCORE_SCALE = 10_000
_WRITE_FUNCTIONS = 6, 16, 22, 23
_REGISTER_FUNCTIONS = 3, 4, *_WRITE_FUNCTIONS
_STANDING_REQUESTS = 10
"""A PLC that has sent so many over one connection keeps it open. Others connect for each request."""
_AWAY_S = 1


class ControlBit(IntFlag):
    """Of register 0."""

    TRIGGER = 1 << 0
    ACKNOWLEDGE = 1 << 1
    RESET = 1 << 2


class StatusBit(IntFlag):
    """Of register 100."""

    READY = 1 << 0
    TRIGGER_TAKEN = 1 << 1
    BUSY = 1 << 2
    RESULT_VALID = 1 << 3
    PASS = 1 << 4
    FAIL = 1 << 5
    FAULT = 1 << 6
    MISSED_TRIGGER = 1 << 7
    HEARTBEAT = 1 << 8
    DEMO = 1 << 9
    OUT_OF_STEP = 1 << 10


def decode_command(words: Sequence[int]) -> Command:
    """From registers 0 to 3."""
    control, model_number, part_high, part_low = words
    return Command(
        trigger=bool(control & ControlBit.TRIGGER),
        acknowledge=bool(control & ControlBit.ACKNOWLEDGE),
        reset=bool(control & ControlBit.RESET),
        model_number=model_number,
        part_number=part_high * _WORD + part_low,
    )


def encode_status(status: Status) -> list[int]:
    """Registers 100 to 109. The number of defects stops at a word's limit, and the two counts go round."""
    result = status.result
    bits = {
        StatusBit.READY: status.ready,
        StatusBit.TRIGGER_TAKEN: status.trigger_taken,
        StatusBit.BUSY: status.busy,
        StatusBit.RESULT_VALID: result.valid,
        StatusBit.PASS: result.passed,
        StatusBit.FAIL: result.failed,
        StatusBit.FAULT: result.fault,
        StatusBit.MISSED_TRIGGER: status.missed_trigger,
        StatusBit.HEARTBEAT: status.heartbeat,
        StatusBit.DEMO: status.demo,
        StatusBit.OUT_OF_STEP: status.out_of_step,
    }
    part_high, part_low = divmod(result.part_number, _WORD)
    return [
        sum(bit.value for bit, is_set in bits.items() if is_set),
        result.fault_code.value,
        part_high,
        part_low,
        result.model_number,
        round(_SCORE_SCALE * result.score),
        min(result.defect_count, _WORD - 1),
        status.unacknowledged_parts,
        status.missed_trigger_count % _WORD,
        status.stray_scan_count % _WORD,
    ]


@dataclass(eq=False)
class _Connection:
    opened_at: float = field(default_factory=time.monotonic)
    requests: int = 0
    heard_at: float = 0
    wrote_at: float = 0
    is_open: bool = True

    @property
    def is_standing(self) -> bool:
        return self.requests >= _STANDING_REQUESTS

    def set_open(self, is_open: bool) -> None:
        self.is_open = is_open


@dataclass(frozen=True)
class _Sender:
    may_be_other: bool
    """Than the PLC: a panel, say, or the PLC's second connection."""
    may_have_restarted: bool


_sender = ContextVar[_Sender]("sender")
"""Of the request in hand. pymodbus does not pass a request's connection on, but its task inherits this."""


class _Server(ModbusTcpServer):
    """Tells the PLC, whose connection is the one that wrote last, from other clients and from its own return."""

    def __init__(self, device: SimDevice, address: Address, on_return: Callable[[], None]) -> None:
        super().__init__(device, address=(address.host, address.port))
        self._on_return, self._plc = on_return, _Connection()

    def callback_new_connection(self) -> ServerRequestHandler:
        connection = _Connection()
        return ServerRequestHandler(self, None, functools.partial(self._hear, connection), connection.set_open)

    def _hear(self, connection: _Connection, is_answer: bool, message: ModbusPdu) -> ModbusPdu:
        if is_answer:
            return message
        now, plc, writes = time.monotonic(), self._plc, message.function_code in _WRITE_FUNCTIONS
        is_newer = connection is not plc and connection.opened_at > plc.heard_at
        plc_fell_silent = plc.is_standing and now - plc.heard_at >= _AWAY_S
        # While the PLC's connection is open, one that only reads is another client's.
        if is_newer and plc_fell_silent and (writes or not plc.is_open):
            self._on_return()
        _sender.set(
            _Sender(
                may_be_other=connection is not plc and plc.is_open,
                may_have_restarted=is_newer and (plc.is_standing or now - plc.wrote_at >= _AWAY_S),
            )
        )
        connection.requests, connection.heard_at = connection.requests + 1, now
        if writes:
            self._plc, connection.wrote_at = connection, now
        return message


class ModbusServer:
    """Answers any unit id, in a thread of its own. One request sees one moment's state."""

    def __init__(self, handshake: Handshake, address: Address) -> None:
        self._handshake, self._loop = handshake, asyncio.new_event_loop()
        try:
            self._server = self._loop.run_until_complete(self._listen(address))
        except RuntimeError as error:
            self._loop.close()
            raise FlawlineError(f"cannot listen on {address}: it is in use, or not allowed. Change --listen") from error
        listener = self._server.transport
        assert isinstance(listener, asyncio.Server)
        self.address = replace(address, port=listener.sockets[0].getsockname()[1])
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._server.shutdown(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self, address: Address) -> ModbusTcpServer:
        blocks = [
            SimData(0, _COMMAND_WORDS, datatype=DataType.REGISTERS),
            SimData(STATUS_ADDRESS, _STATUS_WORDS, datatype=DataType.REGISTERS, readonly=True),
        ]
        server = _Server(SimDevice(0, blocks, action=self._access), address, self._handshake.plc_was_away)
        await server.serve_forever(background=True)
        return server

    async def _access(
        self,
        function: int,
        start: int,
        address: int,
        count: int,
        words: list[int],
        written: list[int] | list[bool] | None,
    ) -> ExcCodes | None:
        if function not in _REGISTER_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        now, sender = time.monotonic(), _sender.get()
        if written:
            words[address : address + len(written)] = written
            command = decode_command(words[:_COMMAND_WORDS])
            self._handshake.command(command, now, may_have_restarted=address == 0 and sender.may_have_restarted)
        else:
            # Only the first word says that there is a result, and which.
            reads_result = address == STATUS_ADDRESS and count <= _STATUS_WORDS
            status = self._handshake.status(now, read_by_plc=reads_result, may_be_other=sender.may_be_other)
            words[STATUS_ADDRESS : STATUS_ADDRESS + _STATUS_WORDS] = encode_status(status)
        return None
