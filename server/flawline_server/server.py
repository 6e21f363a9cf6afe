"""Starting and stopping the server."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from flawline import wire
from flawline.errors import FlawlineError
from flawline.v1.inspection_pb2_grpc import add_InspectionServiceServicer_to_server
from flawline_engine.allocator import keep_freed_memory
from flawline_net.address import Address
from flawline_server.journal.recorder import Recorder
from flawline_server.journal.writer import JournalWriter
from flawline_server.metrics import Metrics
from flawline_server.models import Models
from flawline_server.page.process import running_page
from flawline_server.pipeline import Pipeline
from flawline_server.rpc.open_inference import OpenInferenceService
from flawline_server.rpc.service import InspectionService
from flawline_server.settings import Settings

MAX_MESSAGE_BYTES = 200 * 10**6
"""The largest scan in colour."""
EXIT_ENGINE_FAILURE = 3
_DRAIN_S, _UNHEALTHY_S = 5, 1
_OPTIONS = (
    # Otherwise a second server shares the port, and takes some of the parts.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Frees the streams of a client whose cable was pulled, and lets clients check on the server in turn.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
)
_log = logging.getLogger(__name__)


def serve(sources: Sequence[str], settings: Settings, on_ready: Callable[[Settings], None]) -> None:
    """Run until SIGINT or SIGTERM. `on_ready` is given the settings with the ports that were opened."""
    keep_freed_memory()
    asyncio.run(_serve(sources, settings, on_ready))


async def _serve(sources: Sequence[str], settings: Settings, on_ready: Callable[[Settings], None]) -> None:
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        # An engine can take minutes to build, so a port that is taken is found first. It is not opened until then,
        # because a load balancer takes an open port for a server that can answer.
        _check_listen(settings)
        server = grpc.aio.server(options=_OPTIONS)
        registry = prometheus_client.CollectorRegistry()
        scraped_at = _export(stack, registry, settings.metrics)
        pipeline = _open_pipeline(stack, sources, settings, Metrics(registry), stopping.set)
        service, checks = InspectionService(pipeline), health.aio.HealthServicer()
        add_InspectionServiceServicer_to_server(service, server)
        (open_inference := OpenInferenceService(pipeline)).add_to(server)
        page = None
        if settings.page and settings.journal:
            page = stack.enter_context(running_page(settings.page, settings.journal, settings.tls))
        await checks.set(wire.SERVICE, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([wire.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        listen = _bind(server, settings)
        await server.start()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stopping.set)
        on_ready(replace(settings, listen=listen, metrics=scraped_at, page=page))

        await stopping.wait()
        open_inference.ready = False
        await checks.enter_graceful_shutdown()
        if fault := pipeline.supervisor.fault:
            _log.critical("Stopping, because %s", fault)
            # Long enough for a probe to see it, and for the parts in hand to get their errors.
            await asyncio.sleep(_UNHEALTHY_S)
        service.drain()
        await server.stop(_UNHEALTHY_S if fault else _DRAIN_S + settings.deadline_ms / 1000)
        if not await pipeline.close():
            pipeline.recorder.close()
            # An orderly exit would wait for the engine.
            os._exit(EXIT_ENGINE_FAILURE)


def _open_pipeline(
    stack: AsyncExitStack, sources: Sequence[str], settings: Settings, metrics: Metrics, on_broken: Callable[[], None]
) -> Pipeline:
    models = Models(sources, settings, metrics)
    stack.push_async_callback(models.close)
    journal = None
    if settings.journal:
        journal = JournalWriter(settings.journal, settings.journal_quota_mb * 10**6, settings.keep_good_every, metrics)
        _log.info("The journal is in %s", settings.journal.absolute())
    recorder = Recorder(metrics, journal)
    stack.callback(recorder.close)
    return Pipeline(settings, models, metrics, recorder, on_broken)


def _check_listen(settings: Settings) -> None:
    address = settings.listen
    if settings.tls:
        settings.tls.read()
    try:
        family, *_, place = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            # As gRPC does, so that the connections of a server that has just stopped are no obstacle.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(place)
    except OSError as error:
        raise _cannot_listen(address) from error


def _cannot_listen(address: Address) -> FlawlineError:
    return FlawlineError(
        f"cannot listen on {address}: it is in use, or not an address of this machine. Change --listen"
    )


def _bind(server: grpc.aio.Server, settings: Settings) -> Address:
    address = settings.listen
    try:
        if settings.tls is None:
            return replace(address, port=server.add_insecure_port(str(address)))
        ca, key, certificate = settings.tls.read()
        assert key
        assert certificate
        credentials = grpc.ssl_server_credentials([(key, certificate)], ca, require_client_auth=bool(ca))
        return replace(address, port=server.add_secure_port(str(address), credentials))
    except RuntimeError as error:
        raise _cannot_listen(address) from error


def _export(stack: AsyncExitStack, registry: prometheus_client.CollectorRegistry, address: Address) -> Address:
    prometheus_client.disable_created_metrics()
    try:
        http, _ = prometheus_client.start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise FlawlineError(f"cannot serve metrics on {address}: {error.strerror}. Change --metrics") from error
    stack.callback(http.server_close)
    stack.callback(http.shutdown)
    return replace(address, port=http.server_port)
