"""The handshake as Modbus TCP registers."""

import asyncio
import functools
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from pymodbus.constants import ExcCodes
from pymodbus.pdu import ModbusPdu
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from flawline.errors import FlawlineError
from flawline_client.gateway.handshake import COMMAND_WORDS, STATUS_WORDS, Handshake
from flawline_net.address import Address

STATUS_ADDRESS = 100
_WRITE_FUNCTIONS = 6, 16, 22, 23
_REGISTER_FUNCTIONS = 3, 4, *_WRITE_FUNCTIONS
_STANDING_REQUESTS = 10
"""A PLC that has sent so many over one connection keeps it open. Others connect for each request."""
_AWAY_S = 1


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
        hear, note_open = functools.partial(self._hear, connection), functools.partial(setattr, connection, "is_open")
        return ServerRequestHandler(self, None, hear, note_open)

    def _hear(self, connection: _Connection, is_answer: bool, message: ModbusPdu) -> ModbusPdu:
        if is_answer:
            return message
        now, plc, writes = time.monotonic(), self._plc, message.function_code in _WRITE_FUNCTIONS
        is_newer = connection is not plc and connection.opened_at > plc.heard_at
        # While the PLC's connection is open, one that only reads is another client's.
        if is_newer and plc.is_standing and now - plc.heard_at >= _AWAY_S and (writes or not plc.is_open):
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
            SimData(0, COMMAND_WORDS, datatype=DataType.REGISTERS),
            SimData(STATUS_ADDRESS, STATUS_WORDS, datatype=DataType.REGISTERS, readonly=True),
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
        if written:
            words[address : address + len(written)] = written
            anew = address == 0 and _sender.get().may_have_restarted
            self._handshake.command(words[:COMMAND_WORDS], time.monotonic(), anew=anew)
        else:
            # Only the first word says that there is a result, and which.
            is_read = address == STATUS_ADDRESS and count <= STATUS_WORDS
            status = self._handshake.status(
                time.monotonic(), read_by_plc=is_read, may_be_other=_sender.get().may_be_other
            )
            words[STATUS_ADDRESS : STATUS_ADDRESS + STATUS_WORDS] = status
        return None
