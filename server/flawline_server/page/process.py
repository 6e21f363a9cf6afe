"""The read-only page has a process of its own at the lowest priority, so that it takes no time from a part."""

import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from flawline.errors import FlawlineError
from flawline_net.address import Address
from flawline_net.tls import Tls


@contextmanager
def running_page(address: Address, journal: Path, tls: Tls | None) -> Iterator[Address]:
    """Yields the address with the port that was opened."""
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listener = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise FlawlineError(f"cannot serve the page on {address}: {error.strerror}. Change --page") from error
    arguments = {
        "descriptor": listener.fileno(),
        "journal": journal,
        # With TLS, the browser checks the server's name against its certificate.
        "loopback_names_only": address.is_loopback and not tls,
        "tls": asdict(tls) if tls else None,
    }
    command = [sys.executable, "-P", "-m", __name__, json.dumps(arguments, default=str)]
    # In a process group of its own, Ctrl-C does not reach it.
    with (
        listener,
        subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], process_group=0) as page,
    ):
        try:
            yield replace(address, port=listener.getsockname()[1])
        finally:
            page.kill()


def _main(descriptor: int, journal: str, loopback_names_only: bool, tls: dict[str, str | None] | None) -> None:
    threading.Thread(target=_exit_with_the_server, daemon=True).start()
    # On Linux a priority belongs to a thread. Those that start from here on inherit it.
    os.nice(19)
    if hasattr(os, "SCHED_IDLE"):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))

    # The inspecting process imports this module too, and has no use for a web server.
    from flawline_server.page.web_server import serve

    serve(socket.socket(fileno=descriptor), Path(journal), loopback_names_only, Tls(**tls) if tls else None)


def _exit_with_the_server() -> None:
    """The server holds the other end of standard input, which closes even if the server is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    _main(**json.loads(sys.argv[1]))
