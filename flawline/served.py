"""Where Flawline serves, and what is known of any model that it serves."""

from dataclasses import dataclass

DEFAULT_GATEWAY_ADDRESS = "127.0.0.1:5020"
"""Kept apart from the gateway, so that the command line can show it without loading gRPC."""


@dataclass(frozen=True)
class ServedInfo:
    """Which model file it is, and what runs it."""

    name: str
    sha256: str
    backend: str
    device: str
    precision: str
    architecture: str
