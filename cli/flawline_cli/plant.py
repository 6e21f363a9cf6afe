"""The commands that connect a server to a PLC and to a supervisor."""

import signal
import threading
from pathlib import Path
from typing import Annotated

import typer

from flawline.errors import FlawlineError
from flawline.scan import DEFAULT_ADDRESS
from flawline.served import DEFAULT_GATEWAY_ADDRESS
from flawline_cli.arguments import BitsOption, LogJsonOption, ServerOption, TlsCaOption, TlsCertOption, TlsKeyOption
from flawline_net.tls import Tls


def gateway(
    folder: Annotated[
        Path, typer.Argument(envvar="FLAWLINE_GATEWAY_FOLDER", help="Where the camera's software writes.")
    ],
    server: ServerOption = DEFAULT_ADDRESS,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="For Modbus TCP.")] = DEFAULT_GATEWAY_ADDRESS,
    model: Annotated[list[str] | None, typer.Option(help="The models that the PLC numbers from 1. Repeatable.")] = None,
    line: Annotated[str, typer.Option(help="This line's name in the journal and the metrics.")] = "",
    delay_ms: Annotated[int, typer.Option(help="From a trigger until its window opens.")] = 0,
    window_ms: Annotated[int, typer.Option(help="Exactly one file must appear in this time.")] = 400,
    timeout_ms: Annotated[int, typer.Option(help="From the window's close until no result is a fault.")] = 1000,
    settle_ms: Annotated[
        int | None,
        typer.Option(
            help="A pause this long shows that no file is still on its way.",
            show_default="twice the delay and the window, and at least 2000",
        ),
    ] = None,
    name_pattern: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Pair by the part number in the file's name, as in 'cam1_{part}_*.bmp'."),
    ] = None,
    bits: BitsOption = None,
    insecure: Annotated[bool, typer.Option("--insecure", help="Listen beyond loopback. Modbus has no login.")] = False,
    tls_ca: TlsCaOption = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
    log_json: LogJsonOption = False,
) -> None:
    """Inspect the files that a camera writes, and give a PLC the handshake over Modbus TCP."""
    from flawline_client.gateway import Gateway, NamePattern, Timing, watch_folder
    from flawline_engine.allocator import keep_freed_memory

    if not folder.is_dir():
        raise FlawlineError(f"{folder} is not a folder")
    keep_freed_memory()
    stopping = set_by_signals(signal.SIGINT, signal.SIGTERM)
    timing, tls = Timing(delay_ms, window_ms, timeout_ms, settle_ms), Tls.if_any(tls_ca, tls_cert, tls_key)
    names = None if name_pattern is None else NamePattern(name_pattern)
    with Gateway(
        server,
        listen=listen,
        models=model or (),
        line=line,
        timing=timing,
        tls=tls,
        insecure=insecure,
        by_number=names is not None,
    ) as running:
        watch_folder(running, folder, stopping, bits, lambda: print(f"Ready on {running.address}", flush=True), names)


def set_by_signals(*numbers: signal.Signals) -> threading.Event:
    """Another thread sets it, because a handler may interrupt the main one while that holds the event's lock."""
    event = threading.Event()
    for number in numbers:
        signal.signal(number, lambda *_: threading.Thread(target=event.set).start())
    return event


def health(
    server: ServerOption = DEFAULT_ADDRESS,
    tls_ca: TlsCaOption = None,
    tls_cert: TlsCertOption = None,
    tls_key: TlsKeyOption = None,
) -> None:
    """Exit with 0 if the server is serving, and otherwise with 1, as a container's health check must."""
    from contextlib import closing

    from flawline_client.connection import Connection

    with closing(Connection(server, Tls.if_any(tls_ca, tls_cert, tls_key))) as connection:
        status = connection.health()
    print(status)
    raise typer.Exit(status != "SERVING")
