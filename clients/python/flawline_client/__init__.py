"""The Python client of a Flawline server."""

from flawline.classification import Classification, ClassifierInfo
from flawline.errors import Cause, FlawlineError
from flawline.result import Defect, ModelInfo, Result, Section, Verdict
from flawline_client.client import Client
from flawline_net.tls import Tls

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
