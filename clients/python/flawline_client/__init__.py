"""The Python client of a Flawline server."""

from flawline.classification import Classification, ClassifierInfo
from flawline.errors import Cause, FlawlineError
from flawline.result import Defect, ModelInfo, Result, Section, Verdict
from flawline.tls import Tls
from flawline_client.client import Client

__all__ = [
    "Cause",
    "Classification",
    "ClassifierInfo",
    "Client",
    "Defect",
    "FlawlineError",
    "ModelInfo",
    "Result",
    "Section",
    "Tls",
    "Verdict",
]
