"""Joining the handshake to a server."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Self

from flawline.address import Address
from flawline.errors import FlawlineError
from flawline.result import ModelInfo, Result
from flawline.scan import DEFAULT_ADDRESS, RawPixels
from flawline.tls import Tls
from flawline_client.client import Client
from flawline_client.gateway.handshake import Handshake, Timing, Trigger
from flawline_client.gateway.modbus import ModbusServer

DEFAULT_LISTEN = "127.0.0.1:5020"
_POLL_S = 0.5
_log = logging.getLogger(__name__)


class Gateway:
    """The PLC numbers `models` from 1. They may be left out if the server has only one."""

    def __init__(
        self,
        server: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        listen: str = DEFAULT_LISTEN,
        models: Sequence[str] = (),
        line: str = "",
        timing: Timing | None = None,
        tls: Tls | None = None,
        insecure: bool = False,
    ) -> None:
        address = Address.parse(listen)
        if not (insecure or address.is_loopback):
            raise FlawlineError(f"Modbus lets anyone who reaches {address} act as the PLC: confirm with --insecure")
        self.handshake, self._names = Handshake(timing or Timing()), list(models) or [""]
        self._problem: str | None = None
        with ExitStack() as self._resources:
            self._clients = [
                self._resources.enter_context(Client(server, model=n, line=line, tls=tls)) for n in self._names
            ]
            modbus = ModbusServer(self.handshake, address)
            self._resources.callback(modbus.close)
            self.address = modbus.address
            self._check_server()
            self._closing = threading.Event()
            (watcher := threading.Thread(target=self._watch_server, daemon=True)).start()
            self._resources.callback(watcher.join)
            self._resources.callback(self._closing.set)
            self._resources = self._resources.pop_all()

    def deliver(self, strips: Iterable[RawPixels], *, bgr: bool = False, bits: int | None = None) -> Result | None:
        """Call when a scan begins: that moment must be in its trigger's window. Returns None if no trigger owns it."""
        trigger = self.handshake.claim(now := time.monotonic(), now)
        if trigger is None:
            _log.warning("No trigger owns a scan that was delivered")
            for _ in strips:
                pass
            return None
        result = self.inspect(trigger, strips, bgr=bgr, bits=bits)
        self.handshake.conclude(trigger, result, time.monotonic())
        return result

    def inspect(
        self, trigger: Trigger, strips: Iterable[RawPixels], *, bgr: bool = False, bits: int | None = None
    ) -> Result:
        """Without telling the PLC."""
        client = self._clients[max(trigger.model_number - 1, 0)]
        return client.inspect_strips(strips, str(trigger.part_number), bgr=bgr, bits=bits)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _watch_server(self) -> None:
        while not self._closing.wait(_POLL_S):
            self._check_server()

    def _check_server(self) -> None:
        served: dict[str, ModelInfo] = {}
        problem = None
        try:
            served = {info.name: info for info in self._clients[0].models()}
        except FlawlineError as error:
            problem = str(error)
        named = served | ({"": next(iter(served.values()))} if len(served) == 1 else {})
        models = {number: named[name] for number, name in enumerate(self._names, 1) if name in named}
        if not problem and len(models) < len(self._names):
            problem = f"the server has the models {', '.join(served)}: set --model to those"
        if problem and not self._problem:
            _log.warning("Not ready: %s", problem)
        elif self._problem and not problem:
            _log.info("The server is back")
        # With one model, a PLC need not select it.
        self.handshake.models = models | ({0: models[1]} if models and len(self._names) == 1 else {})
        self._problem = problem
