"""Every fault that Flawline reports, split by whose fault it is."""

from enum import StrEnum


class Cause(StrEnum):
    """Why a part could not be inspected. The proto's enum and the metrics use the same words."""

    MALFORMED_SCAN = "malformed_scan"
    INCOMPLETE_SCAN = "incomplete_scan"
    SCAN_SIZE = "scan_size"
    IMPLAUSIBLE_SCAN = "implausible_scan"
    STALE_SCAN = "stale_scan"
    UNKNOWN_MODEL = "unknown_model"
    OVERLOADED = "overloaded"
    ENGINE_FAILURE = "engine_failure"
    DEADLINE = "deadline"
    UNREADABLE_FILE = "unreadable_file"
    CONNECTION = "connection"
    UNSPECIFIED = "unspecified"


class FlawlineError(Exception):
    """A fault whose message is written for the user."""


class ModelError(FlawlineError):
    """A model file cannot be read or written."""


class PartError(FlawlineError):
    """One part cannot be inspected. It gets an ERROR result, and work goes on."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class EngineError(PartError):
    """A backend is missing, cannot build its engine, or failed while running it."""

    def __init__(self, message: str) -> None:
        super().__init__(Cause.ENGINE_FAILURE, message)
