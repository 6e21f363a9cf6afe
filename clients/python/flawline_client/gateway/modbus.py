"""The handshake as Modbus TCP registers."""

import asyncio
import functools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from pymodbus.constants import ExcCodes
from pymodbus.pdu import ModbusPdu
from pymodbus.server import ModbusTcpServer
from pymodbus.server.requesthandler import ServerRequestHandler
from pymodbus.simulator import DataType, SimData, SimDevice

from flawline.address import Address
from flawline.errors import FlawlineError
from flawline_client.gateway.handshake import COMMAND_WORDS, STATUS_WORDS, Handshake

STATUS_ADDRESS = 100
_WRITE_FUNCTIONS = 6, 16, 22, 23
_REGISTER_FUNCTIONS = 3, 4, *_WRITE_FUNCTIONS
_STANDING_REQUESTS = 10
"""A PLC that has sent so many over one connection keeps it open. Others connect for each request."""
_AWAY_S = 1


@dataclass(eq=False)
class _Connection:
    requests: int = 0
    heard_at: float = 0


class _Server(ModbusTcpServer):
    """Notices when a new connection follows the silence of the PLC's, which is the one that wrote last."""

    def __init__(self, device: SimDevice, address: Address, on_return: Callable[[], None]) -> None:
        super().__init__(device, address=(address.host, address.port))
        self._on_return, self._plc = on_return, _Connection()

    def callback_new_connection(self) -> ServerRequestHandler:
        return ServerRequestHandler(self, None, functools.partial(self._hear, _Connection()), None)

    def _hear(self, connection: _Connection, is_answer: bool, message: ModbusPdu) -> ModbusPdu:
        if is_answer:
            return message
        now, plc = time.monotonic(), self._plc
        if not connection.requests and plc.requests >= _STANDING_REQUESTS and now - plc.heard_at >= _AWAY_S:
            self._on_return()
        connection.requests, connection.heard_at = connection.requests + 1, now
        if message.function_code in _WRITE_FUNCTIONS:
            self._plc = connection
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
            self._handshake.command(words[:COMMAND_WORDS], time.monotonic())
        else:
            # Only the first word says that there is a result, and which.
            is_read = address == STATUS_ADDRESS and count <= STATUS_WORDS
            status = self._handshake.status(time.monotonic(), read_by_plc=is_read)
            words[STATUS_ADDRESS : STATUS_ADDRESS + STATUS_WORDS] = status
        return None
