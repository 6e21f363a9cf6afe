"""The PEM files for TLS, which mean the same at both ends of a connection."""

import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from flawline.errors import FlawlineError


@dataclass(frozen=True)
class Tls:
    ca: Path | str | None = None
    """The authority that must have signed the other end's certificate. On a server, it turns on mutual TLS."""
    certificate: Path | str | None = None
    key: Path | str | None = None

    @classmethod
    def if_any(cls, ca: Path | None, certificate: Path | None, key: Path | None) -> Self | None:
        return cls(ca, certificate, key) if ca or certificate or key else None

    def read(self) -> tuple[bytes | None, bytes | None, bytes | None]:
        """The authority, the key and the certificate. gRPC would take a wrong file and fail at every connection."""
        if bool(self.certificate) != bool(self.key):
            raise FlawlineError("a TLS certificate and its key go together: give both")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
            if self.certificate:
                context.load_cert_chain(self.certificate, self.key, password="")
        except OSError as error:
            files = ", ".join(str(path) for path in (self.ca, self.certificate, self.key) if path)
            raise FlawlineError(
                f"expected PEM certificates and a matching, unencrypted key in {files}: {error}"
            ) from error
        ca, key, certificate = (
            Path(path).read_bytes() if path else None for path in (self.ca, self.key, self.certificate)
        )
        return ca, key, certificate
