"""What is known of any model that is being served, whether it judges scans or names patches."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServedInfo:
    """Which model file it is, and what runs it."""

    name: str
    sha256: str
    backend: str
    device: str
    precision: str
    architecture: str
