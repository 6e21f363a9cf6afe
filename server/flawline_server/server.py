"""Starting and stopping the server."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from flawline import wire
from flawline.allocator import keep_freed_memory
from flawline.errors import FlawlineError
from flawline.v1.inspection_pb2_grpc import add_InspectionServiceServicer_to_server
from flawline_engine.backends import Backend
from flawline_engine.inspector import COLOUR, GREY, Inspector
from flawline_engine.model import Model
from flawline_server.address import Address
from flawline_server.dispatcher import Dispatcher
from flawline_server.metrics import Metrics
from flawline_server.service import InspectionService

MAX_MESSAGE_BYTES = 256 * 2**20
_DRAIN_S = 5
_OPTIONS = (
    # Otherwise a second server shares the port, and takes some of the parts.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
)


@dataclass(frozen=True)
class Settings:
    listen: Address
    metrics: Address
    backend: Backend = Backend.AUTO
    threshold: float | None = None


def serve(models: Sequence[Model], settings: Settings, on_ready: Callable[[Settings], None]) -> None:
    """Run until SIGINT or SIGTERM. `on_ready` is given the settings with the ports that were opened."""
    names = [model.name for model in models]
    if len(set(names)) < len(names):
        raise FlawlineError(f"models are served under their files' stems, which must differ: got {names}")
    keep_freed_memory()
    asyncio.run(_serve(models, settings, on_ready))


async def _serve(models: Sequence[Model], settings: Settings, on_ready: Callable[[Settings], None]) -> None:
    async with AsyncExitStack() as stack:
        # The ports come first, because an engine can take minutes to build. No call is answered until then.
        server = grpc.aio.server(options=_OPTIONS)
        listen = _bind(server, settings.listen)
        registry = prometheus_client.CollectorRegistry()
        scraped_at = _export(stack, registry, settings.metrics)
        inspectors = {
            model.name: stack.enter_context(Inspector.open(model, settings.backend, settings.threshold, (GREY, COLOUR)))
            for model in models
        }
        infos = [inspector.info for inspector in inspectors.values()]
        # One part already fills every core. On a GPU, a second overlaps its copies with the first one's work.
        workers = 2 if all(info.precision == "fp16" for info in infos) else 1
        dispatcher = Dispatcher(workers, Metrics(registry, infos))
        stack.callback(dispatcher.close)

        add_InspectionServiceServicer_to_server(InspectionService(inspectors, dispatcher), server)
        checks = health.aio.HealthServicer()
        await checks.set(wire.SERVICE, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, server)
        reflection.enable_server_reflection([wire.SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
        await server.start()
        stack.push_async_callback(server.stop, _DRAIN_S)
        stack.push_async_callback(checks.enter_graceful_shutdown)

        stopping, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stopping.set)
        on_ready(replace(settings, listen=listen, metrics=scraped_at))
        await stopping.wait()


def _bind(server: grpc.aio.Server, address: Address) -> Address:
    try:
        return replace(address, port=server.add_insecure_port(str(address)))
    except RuntimeError as error:
        raise FlawlineError(
            f"cannot listen on {address}: it is in use, or not an address of this machine. Change --listen"
        ) from error


def _export(stack: AsyncExitStack, registry: prometheus_client.CollectorRegistry, address: Address) -> Address:
    prometheus_client.disable_created_metrics()
    try:
        http, _ = prometheus_client.start_http_server(address.port, address.host, registry)
    except OSError as error:
        raise FlawlineError(f"cannot serve metrics on {address}: {error.strerror}. Change --metrics") from error
    stack.callback(http.server_close)
    stack.callback(http.shutdown)
    return replace(address, port=http.server_port)
