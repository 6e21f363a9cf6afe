"""The gateway between a camera, a PLC and a server. docs/gateway.md describes it.

`handshake` holds the rules, `plc` speaks them in a protocol, `sources` bring the scans, and `gateway` joins them.
"""

from flawline_client.gateway.gateway import Gateway
from flawline_client.gateway.sources.folder.watcher import NamePattern, watch_folder
from flawline_client.gateway.trigger import Timing

__all__ = ["Gateway", "NamePattern", "Timing", "watch_folder"]
