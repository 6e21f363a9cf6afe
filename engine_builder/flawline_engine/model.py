"""The model file: one ONNX graph that carries its own metadata. It holds a segmenter or a classifier."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from flawline.atomic import write_atomically
from flawline.errors import ModelError
from flawline.metadata import FORMAT_VERSION, ClassifierMetadata, Metadata
from flawline_engine import format_1
from flawline_engine.graph.builder import floats
from flawline_engine.graph.tensors import CONFIDENCES, OUTPUTS, PIXELS, THRESHOLD

DEMO = "demo"
MAX_FILE_BYTES = 256 * 2**20
_SEGMENTER, _CLASSIFIER, _CHECKSUM = "flawline", "flawline_classifier", "flawline_checksum"


@dataclass(frozen=True)
class _File[M: (Metadata, ClassifierMetadata)]:
    name: str
    """The file's stem, under which it is served."""
    sha256: str
    metadata: M
    proto: onnx.ModelProto = field(repr=False)
    """In today's format, as `metadata` is."""
    data: bytes = field(repr=False)
    """The file as it was stored."""

    def save(self, path: Path) -> None:
        write_atomically(path, self.data)


class Model(_File[Metadata]):
    """A segmenter."""

    @classmethod
    def load(cls, source: str | Path) -> Model:
        """Read a file, or the shipped model for the word `demo`."""
        return _load(source, cls.parse)

    @staticmethod
    def parse(name: str, data: bytes) -> Model:
        if isinstance(model := _parse(name, data), Model):
            return model
        raise ModelError("it is a classifier, which gives no verdict: see `flawline classify` and `flawline attach`")

    @classmethod
    def create(cls, graph: onnx.ModelProto, metadata: Metadata) -> Model:
        """The calibrated threshold becomes the input's default, so that any runtime can run the file alone."""
        proto = onnx.ModelProto()
        proto.CopyFrom(graph)
        constants = [tensor for tensor in graph.graph.initializer if tensor.name != THRESHOLD]
        constants.append(numpy_helper.from_array(floats([metadata.calibration.threshold]), THRESHOLD))
        del proto.graph.initializer[:]
        proto.graph.initializer.extend(constants)
        return cls.parse(metadata.name, _sealed(proto, _SEGMENTER, metadata))

    @cached_property
    def classifier(self) -> ClassifierModel | None:
        """The one that is attached, under this model's name."""
        data = self.metadata.classifier
        return ClassifierModel.parse(self.name, data) if data else None

    def with_classifier(self, classifier: ClassifierModel | None) -> Model:
        return self.create(self.proto, replace(self.metadata, classifier=classifier.data if classifier else None))


class ClassifierModel(_File[ClassifierMetadata]):
    @classmethod
    def load(cls, source: str | Path) -> ClassifierModel:
        """Read a classifier's file, or the classifier that is attached to a segmenter."""
        return _load(source, cls.parse)

    @staticmethod
    def parse(name: str, data: bytes) -> ClassifierModel:
        model = _parse(name, data)
        if classifier := model.classifier if isinstance(model, Model) else model:
            return classifier
        raise ModelError("it is a segmenter with no classifier attached: see `flawline train-classifier`")

    @classmethod
    def create(cls, graph: onnx.ModelProto, metadata: ClassifierMetadata) -> ClassifierModel:
        proto = onnx.ModelProto()
        proto.CopyFrom(graph)
        return cls.parse(metadata.name, _sealed(proto, _CLASSIFIER, metadata))


def load_either(source: str | Path) -> Model | ClassifierModel:
    return _load(source, _parse)


def _load[T](source: str | Path, parse: Callable[[str, bytes], T]) -> T:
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
    properties = {entry.key: entry.value for entry in proto.metadata_props}
    if not (text := properties.get(_SEGMENTER) or properties.get(_CLASSIFIER)):
        raise ModelError("it has no Flawline metadata: use a file that `flawline train` or `train-classifier` wrote")
    is_segmenter, sha256 = _SEGMENTER in properties, hashlib.sha256(data).hexdigest()
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
        version = _version(fields)
        if properties.get(_CHECKSUM) != _checksum(proto.graph, text):
            raise ModelError("it was damaged or edited after it was written: its checksum is wrong")
        if version == 1:
            proto, fields = (format_1.upgrade_segmenter if is_segmenter else format_1.upgrade_classifier)(proto, fields)
        model: Model | ClassifierModel
        if is_segmenter:
            model = Model(name, sha256, msgspec.convert(fields, Metadata), proto, data)
        else:
            model = ClassifierModel(name, sha256, msgspec.convert(fields, ClassifierMetadata), proto, data)
    except msgspec.DecodeError as error:
        raise ModelError(f"its metadata is damaged: {error}") from error
    _check_graph(model)
    return model


def _version(fields: dict[str, Any]) -> int:
    version = msgspec.convert(fields.get("format_version"), int)
    if not 1 <= version <= FORMAT_VERSION:
        raise ModelError(
            f"it has format version {version}, but this release reads up to {FORMAT_VERSION}: upgrade Flawline"
        )
    return version


def _sealed(proto: onnx.ModelProto, key: str, metadata: Metadata | ClassifierMetadata) -> bytes:
    text = msgspec.json.encode({"format_version": FORMAT_VERSION, **vars(metadata)}).decode()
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


def _check_graph(model: Model | ClassifierModel) -> None:
    graph, contract = model.proto.graph, model.metadata.contract
    networks = tuple(network.prefix for network in contract.networks)
    if isinstance(model, Model):
        names, branches = [PIXELS, THRESHOLD, *OUTPUTS], int(contract.channels == 1)
    else:
        names, branches = [PIXELS, CONFIDENCES], 0
    if (
        [value.name for value in (*graph.input, *graph.output)] != names
        or [node.op_type for node in graph.node].count("If") != branches
        or not all(any(node.output[0].startswith(prefix) for node in graph.node) for prefix in networks)
    ):
        raise ModelError("its graph is not the one that its metadata describes")
    for tensor in _tensors(graph):
        if tensor.external_data or tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise ModelError(f"its tensor {tensor.name!r} points to another file")
        if tensor.name.startswith(networks) and not np.isfinite(numpy_helper.to_array(tensor)).all():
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
