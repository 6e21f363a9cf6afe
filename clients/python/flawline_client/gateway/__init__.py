"""The gateway between a camera, a PLC that speaks Modbus TCP, and a server. docs/gateway.md has the register map."""

from flawline_client.gateway.folder import watch_folder
from flawline_client.gateway.gateway import Gateway
from flawline_client.gateway.names import NamePattern
from flawline_client.gateway.trigger import Timing

__all__ = ["Gateway", "NamePattern", "Timing", "watch_folder"]
