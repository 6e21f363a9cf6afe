"""The model file: one ONNX graph that carries its own metadata. It holds a segmenter or a classifier."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from flawline.atomic import write_atomically
from flawline.errors import ModelError
from flawline.metadata import ClassifierMetadata, Described, Metadata
from flawline_engine.graph.builder import floats
from flawline_engine.graph.classifier import CONFIDENCES
from flawline_engine.graph.segmenter import NETWORK, OUTPUTS, PIXELS, THRESHOLD

DEMO = "demo"
MAX_FILE_BYTES = 256 * 2**20
_SEGMENTER, _CLASSIFIER, _CHECKSUM = "flawline", "flawline_classifier", "flawline_checksum"
M = TypeVar("M", bound=Described)
T = TypeVar("T")


@dataclass(frozen=True)
class _File(Generic[M]):
    name: str
    """The file's stem, under which it is served."""
    sha256: str
    metadata: M
    proto: onnx.ModelProto = field(repr=False)
    data: bytes = field(repr=False)

    def save(self, path: Path) -> None:
        write_atomically(path, self.data)


class Model(_File[Metadata]):
    """A segmenter."""

    @classmethod
    def load(cls, source: str | Path) -> "Model":
        """Read a file, or the shipped model for the word `demo`."""
        return _load(source, cls.parse)

    @staticmethod
    def parse(name: str, data: bytes) -> "Model":
        if isinstance(model := _parse(name, data), Model):
            return model
        raise ModelError("it is a classifier, which gives no verdict: see `flawline classify` and `flawline attach`")

    @classmethod
    def create(cls, graph: onnx.ModelProto, metadata: Metadata) -> "Model":
        """The calibrated threshold becomes the input's default, so that any runtime can run the file alone."""
        proto = onnx.ModelProto()
        proto.CopyFrom(graph)
        constants = [tensor for tensor in graph.graph.initializer if tensor.name != THRESHOLD]
        constants.append(numpy_helper.from_array(floats([metadata.calibration.threshold]), THRESHOLD))
        del proto.graph.initializer[:]
        proto.graph.initializer.extend(constants)
        return cls.parse(metadata.name, _sealed(proto, _SEGMENTER, metadata))

    @cached_property
    def classifier(self) -> "ClassifierModel | None":
        """The one that is attached, under this model's name."""
        data = self.metadata.classifier
        return ClassifierModel.parse(self.name, data) if data else None

    def with_classifier(self, classifier: "ClassifierModel | None") -> "Model":
        return self.create(self.proto, replace(self.metadata, classifier=classifier.data if classifier else None))


class ClassifierModel(_File[ClassifierMetadata]):
    @classmethod
    def load(cls, source: str | Path) -> "ClassifierModel":
        """Read a classifier's file, or the classifier that is attached to a segmenter."""
        return _load(source, cls.parse)

    @staticmethod
    def parse(name: str, data: bytes) -> "ClassifierModel":
        model = _parse(name, data)
        if classifier := model.classifier if isinstance(model, Model) else model:
            return classifier
        raise ModelError("it is a segmenter with no classifier attached: see `flawline train-classifier`")

    @classmethod
    def create(cls, graph: onnx.ModelProto, metadata: ClassifierMetadata) -> "ClassifierModel":
        proto = onnx.ModelProto()
        proto.CopyFrom(graph)
        return cls.parse(metadata.name, _sealed(proto, _CLASSIFIER, metadata))


def load_either(source: str | Path) -> Model | ClassifierModel:
    return _load(source, _parse)


def _load(source: str | Path, parse: Callable[[str, bytes], T]) -> T:
    path = model_path(source)
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        return parse(path.stem, path.read_bytes())
    except OSError as error:
        raise ModelError(f"cannot load the model {path}: {error.strerror}") from error
    except ModelError as error:
        raise ModelError(f"cannot load the model {path}: {error}") from error


def _parse(name: str, data: bytes) -> Model | ClassifierModel:
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError as error:
        raise ModelError("it is not a whole ONNX file") from error
    properties, sha256 = {entry.key: entry.value for entry in proto.metadata_props}, hashlib.sha256(data).hexdigest()
    model: Model | ClassifierModel
    if text := properties.get(_SEGMENTER):
        model, names = Model(name, sha256, Metadata.from_json(text), proto, data), [PIXELS, THRESHOLD, *OUTPUTS]
    elif text := properties.get(_CLASSIFIER):
        model = ClassifierModel(name, sha256, ClassifierMetadata.from_json(text), proto, data)
        names = [PIXELS, CONFIDENCES]
    else:
        raise ModelError("it has no Flawline metadata: use a file that `flawline train` or `train-classifier` wrote")
    if properties.get(_CHECKSUM) != _checksum(proto.graph, text):
        raise ModelError("it was damaged or edited after it was written: its checksum is wrong")
    _check_graph(proto.graph, names, branches=int(isinstance(model, Model)))
    return model


def _sealed(proto: onnx.ModelProto, key: str, metadata: Described) -> bytes:
    text = metadata.to_json()
    helper.set_model_props(proto, {key: text, _CHECKSUM: _checksum(proto.graph, text)})
    return bytes(proto.SerializeToString())


def model_path(source: str | Path) -> Path:
    return Path(str(resources.files("flawline") / "models/demo.onnx") if source == DEMO else source)


def _checksum(graph: onnx.GraphProto, metadata_json: str) -> str:
    """Over the values rather than the graph's encoding, which protobuf does not promise to keep."""
    digest = hashlib.sha256(metadata_json.encode())
    for tensor in graph.initializer:
        digest.update(repr((tensor.name, tensor.data_type, list(tensor.dims))).encode() + tensor.raw_data)
    for node in graph.node:
        attributes = [(a.name, a.i, a.f, a.s, list(a.ints), list(a.floats)) for a in node.attribute]
        digest.update(repr((node.op_type, list(node.input), list(node.output), attributes)).encode())
    return digest.hexdigest()


def _check_graph(graph: onnx.GraphProto, names: list[str], branches: int) -> None:
    found = [value.name for value in (*graph.input, *graph.output)]
    if found != names or [node.op_type for node in graph.node].count("If") != branches:
        raise ModelError("its graph is not the one that its metadata describes")
    for tensor in _tensors(graph):
        if tensor.external_data or tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ModelError(f"its tensor {tensor.name!r} points to another file")
        if tensor.name.startswith(NETWORK) and not np.isfinite(numpy_helper.to_array(tensor)).all():
            raise ModelError(f"its weights {tensor.name!r} are not finite")


def _tensors(graph: onnx.GraphProto) -> list[onnx.TensorProto]:
    found = list(graph.initializer)
    for node in graph.node:
        if node.domain:
            raise ModelError(f"it uses the non-standard op {node.domain}.{node.op_type}")
        for attribute in node.attribute:
            found += [attribute.t, *attribute.tensors, attribute.sparse_tensor.values]
            for branch in (attribute.g, *attribute.graphs):
                found += _tensors(branch)
    return found + [sparse.values for sparse in graph.sparse_initializer]
