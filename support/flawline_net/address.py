"""Where a port is opened."""

import ipaddress
from dataclasses import dataclass
from typing import Self

from flawline.errors import FlawlineError


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    """Zero asks for any free port."""

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise FlawlineError(f"expected an address such as 127.0.0.1:50051 or [::1]:50051, got {text!r}")
        return cls(host.strip("[]"), int(port))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
