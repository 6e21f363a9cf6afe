"""What a user can choose about a server."""

from dataclasses import dataclass
from pathlib import Path

from flawline.errors import FlawlineError
from flawline_engine.backends import Backend
from flawline_net.address import Address
from flawline_net.tls import Tls


@dataclass(frozen=True)
class Settings:
    listen: Address
    metrics: Address
    page: Address | None
    backend: Backend
    threshold: float | None
    deadline_ms: int
    strip_timeout_ms: int
    known_scans: Path | None
    journal: Path | None
    journal_quota_mb: int
    keep_good_every: int
    tls: Tls | None
    insecure: bool

    def __post_init__(self) -> None:
        if self.tls and not self.tls.certificate:
            raise FlawlineError("--tls-ca checks clients' certificates, and needs --tls-cert and --tls-key")
        for address in (self.listen, self.page):
            if address and not (self.tls or self.insecure or address.is_loopback):
                raise FlawlineError(
                    f"other machines can reach {address}: give --tls-cert and --tls-key, "
                    "or --insecure on a network that you trust"
                )
