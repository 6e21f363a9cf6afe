"""The read-only page. It has a process of its own at the lowest priority, so that it takes no time from a part."""

import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, replace
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from flawline.errors import FlawlineError
from flawline_net.address import Address
from flawline_net.tls import Tls

_POLICY = "default-src 'none'; img-src 'self'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"


@contextmanager
def running_page(address: Address, journal: Path, tls: Tls | None) -> Iterator[Address]:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise FlawlineError(f"cannot serve the page on {address}: {error.strerror}. Change --page") from error
    options = json.dumps([listener.fileno(), address.is_loopback, journal, tls and astuple(tls)], default=str)
    command = [sys.executable, "-P", "-m", __name__, options]
    # It ends when its standard input does, so it cannot outlive a server that is killed. Ctrl-C does not reach it.
    with (
        listener,
        subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], process_group=0) as page,
    ):
        try:
            yield replace(address, port=listener.getsockname()[1])
        finally:
            page.kill()


def _serve(descriptor: int, loopback: bool, journal: str, tls: list[str | None] | None) -> None:
    drawing = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            import sqlite3

            from flawline_server.page.views import view

            url, host = urlsplit(self.path), urlsplit(f"//{self.headers.get('Host', '')}").hostname
            # Otherwise any web site could point its own name at loopback, and read the plant's scans.
            if loopback and not tls and not Address(host or "", 0).is_loopback:
                return self.send_error(HTTPStatus.FORBIDDEN, explain="Open the page as localhost or 127.0.0.1")
            try:
                with drawing:
                    found = view(Path(journal), url.path, dict(parse_qsl(url.query)))
            except (FlawlineError, sqlite3.Error) as error:
                return self.send_error(HTTPStatus.SERVICE_UNAVAILABLE, explain=f"The journal cannot be read: {error}")
            if found is None:
                return self.send_error(HTTPStatus.NOT_FOUND)
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", found[0])
            self.send_header("Content-Length", str(len(found[1])))
            self.send_header("Content-Security-Policy", _POLICY)
            self.send_header("Cross-Origin-Resource-Policy", "same-origin")
            self.send_header("Cache-Control", "private, max-age=60" if "image" in found[0] else "no-store")
            self.end_headers()
            self.wfile.write(found[1])
            return None

        def log_message(self, format: str, *arguments: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        def handle_error(self, request: object, client_address: object) -> None:
            """A browser that leaves or fails its handshake is no fault of ours."""
            if not isinstance(sys.exception(), OSError):
                sys.excepthook(*sys.exc_info())

    server = Server(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = socket.socket(fileno=descriptor)
    if tls:
        ca, certificate, key = tls
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate or "", key)
        if ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(ca)
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    os.nice(19)
    if hasattr(os, "SCHED_IDLE"):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
