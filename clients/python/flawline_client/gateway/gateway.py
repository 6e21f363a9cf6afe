"""Joining the handshake to a server."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Self

from flawline.errors import FlawlineError
from flawline.result import ModelInfo, Result
from flawline.scan import DEFAULT_ADDRESS, RawPixels
from flawline.served import DEFAULT_GATEWAY_ADDRESS
from flawline_client.client import Client
from flawline_client.gateway.handshake import Handshake
from flawline_client.gateway.plc.modbus import ModbusServer
from flawline_client.gateway.reporter import Reporter
from flawline_client.gateway.trigger import Timing, Trigger
from flawline_net.address import Address
from flawline_net.tls import Tls

_POLL_S = 0.5
_log = logging.getLogger(__name__)


class Gateway:
    """The PLC numbers `models` from 1. They may be left out if the server has only one.

    With `by_number`, each scan comes with its part's number, and there are no windows.
    """

    def __init__(
        self,
        server: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        listen: str = DEFAULT_GATEWAY_ADDRESS,
        models: Sequence[str] = (),
        line: str = "",
        timing: Timing | None = None,
        tls: Tls | None = None,
        insecure: bool = False,
        by_number: bool = False,
    ) -> None:
        address = Address.parse(listen)
        if not (insecure or address.is_loopback):
            raise FlawlineError(f"Modbus lets anyone who reaches {address} act as the PLC: confirm with --insecure")
        self.timing, self._names = timing or Timing(), list(models) or [""]
        self._problem: str | None = None
        self._closing = threading.Event()
        with ExitStack() as stack:
            self._clients = [
                stack.enter_context(Client(server, model=name, line=line, tls=tls)) for name in self._names
            ]
            reporter = Reporter(line, self._client_for)
            stack.callback(reporter.close)
            self.handshake = Handshake(self.timing, time.monotonic(), reporter.add, by_number=by_number)
            stack.callback(lambda: self.handshake.close(time.monotonic()))
            modbus = ModbusServer(self.handshake, address)
            stack.callback(modbus.close)
            self.address = modbus.address
            self._check_server()
            watcher = threading.Thread(target=self._watch_server, daemon=True)
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(self._closing.set)
            self._resources = stack.pop_all()

    def deliver(
        self, strips: Iterable[RawPixels], *, part_number: int | None = None, bgr: bool = False, bits: int | None = None
    ) -> Result | None:
        """Call when a scan begins: that moment must be in its trigger's window. Returns None if no trigger owns it.

        The result is the inspection's. The PLC may yet be shown a fault in its place.
        """
        if self.handshake.by_number == (part_number is None):
            raise FlawlineError("give `part_number` if the gateway was made with `by_number=True`, and only then")
        now = time.monotonic()
        trigger = self.handshake.claim(now, now, part_number)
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
        client = self._client_for(trigger.model_number)
        return client.inspect_strips(strips, str(trigger.part_number), bgr=bgr, bits=bits, ticket=trigger.ticket)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _client_for(self, model_number: int) -> Client:
        """A trigger that was missed may have any number."""
        return self._clients[model_number - 1 if 1 <= model_number <= len(self._clients) else 0]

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
        named = dict(served)
        if len(served) == 1:
            # A server's only model needs no name.
            named[""] = next(iter(served.values()))
        models = {number: named[name] for number, name in enumerate(self._names, 1) if name in named}
        if not problem and len(models) < len(self._names):
            problem = f"the server has the models {', '.join(served)}: set --model to those"
        if problem and not self._problem:
            _log.warning("Not ready: %s", problem)
        elif self._problem and not problem:
            _log.info("The server is back")
        if models and len(self._names) == 1:
            # With one model, a PLC need not select it.
            models[0] = models[1]
        self.handshake.models = models
        self._problem = problem
