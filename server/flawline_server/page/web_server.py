"""How uvicorn serves the page: TLS, security headers, and which requests and connections it turns away."""

import asyncio
import select
import socket
import ssl
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from flawline_net.address import Address
from flawline_net.tls import Tls

IDLE_TIMEOUT_S = 30.0
_POLICY = "default-src 'none'; img-src 'self'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
_HEADERS = [
    ("Content-Security-Policy", _POLICY),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    # One request for each connection, so that the idle timeout never cuts into a later one.
    ("Connection", "close"),
]


def serve(listener: socket.socket, journal: Path, loopback_names_only: bool, tls: Tls | None) -> None:
    """Runs until the process ends."""

    async def guarded_app(scope: Scope, receive: Receive, send: Send) -> None:
        answer = _refusal(Request(scope), loopback_names_only) or app
        await answer(scope, receive, send)

    tls = tls or Tls()
    config = uvicorn.Config(
        guarded_app,
        http=_ProtocolWithTimeout,
        loop="asyncio",
        ws="none",
        lifespan="off",
        # By default uvicorn reads WEB_CONCURRENCY, and believes X-Forwarded headers that come from loopback.
        workers=1,
        proxy_headers=False,
        server_header=False,
        headers=_HEADERS,
        # A browser that leaves, fails its handshake or sends nonsense is no fault of ours.
        log_config=None,
        log_level="error",
        access_log=False,
        ssl_certfile=tls.certificate,
        ssl_keyfile=tls.key,
        ssl_ca_certs=tls.ca,
        ssl_cert_reqs=ssl.CERT_REQUIRED if tls.ca else ssl.CERT_NONE,
        # Python's own choice. Older releases of uvicorn ask for a weaker one.
        ssl_ciphers="",
    )
    # The certificates are read now, as gRPC reads them. NumPy and OpenCV take memory only once someone opens the page.
    config.load()
    select.select([listener], [], [])
    from flawline_server.page.app import create_app

    app = create_app(journal)
    uvicorn.Server(config).run([listener])


def _refusal(request: Request, loopback_names_only: bool) -> Response | None:
    if request.method != "GET":
        return PlainTextResponse("The page is read-only", HTTPStatus.NOT_IMPLEMENTED)
    # Otherwise any web site could point its own name at loopback, and read the plant's scans.
    if loopback_names_only and not _names_loopback(request.headers.get("host", "")):
        return PlainTextResponse("Open the page as localhost or 127.0.0.1", HTTPStatus.FORBIDDEN)
    return None


def _names_loopback(host_header: str) -> bool:
    """Starlette's `TrustedHostMiddleware` takes a list of names, and loopback is a range of addresses."""
    try:
        host = urlsplit(f"//{host_header}").hostname
    except ValueError:
        return False
    return Address(host or "", 0).is_loopback


class _ProtocolWithTimeout(H11Protocol):
    """Uvicorn waits for ever on a client that sends no request or reads no answer, and each costs a descriptor."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_timer = self.loop.call_later(IDLE_TIMEOUT_S, self._drop_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        super().connection_lost(exc)

    def _drop_if_idle(self) -> None:
        is_being_answered = self.cycle is not None and not self.cycle.response_complete
        if is_being_answered:
            self._idle_timer = self.loop.call_later(IDLE_TIMEOUT_S, self._drop_if_idle)
        else:
            self.transport.abort()
