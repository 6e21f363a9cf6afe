"""The handshake as Modbus TCP registers."""

import asyncio
import threading
import time
from dataclasses import replace

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from flawline.address import Address
from flawline.errors import FlawlineError
from flawline_client.gateway.handshake import COMMAND_WORDS, STATUS_WORDS, Handshake

STATUS_ADDRESS = 100
_REGISTER_FUNCTIONS = 3, 4, 6, 16, 22, 23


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
        server = ModbusTcpServer(SimDevice(0, blocks, action=self._access), address=(address.host, address.port))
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
            words[STATUS_ADDRESS : STATUS_ADDRESS + STATUS_WORDS] = self._handshake.status(time.monotonic())
        return None
