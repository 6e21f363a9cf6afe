"""The model file: one ONNX graph that carries its own metadata."""

import hashlib
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Self

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from flawline.atomic import write_atomically
from flawline.errors import ModelError
from flawline.metadata import Metadata
from flawline_engine.builder import floats
from flawline_engine.graph import NETWORK, OUTPUTS, PIXELS, THRESHOLD

DEMO = "demo"
MAX_FILE_BYTES = 256 * 2**20
_METADATA, _CHECKSUM = "flawline", "flawline_checksum"


@dataclass(frozen=True)
class Model:
    name: str
    """The file's stem, under which it is served."""
    sha256: str
    metadata: Metadata
    proto: onnx.ModelProto = field(repr=False)
    data: bytes = field(repr=False)

    @classmethod
    def load(cls, source: str | Path) -> Self:
        """Read a file, or the shipped model for the word `demo`."""
        path = model_path(source)
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ModelError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
            return cls.parse(path.stem, path.read_bytes())
        except OSError as error:
            raise ModelError(f"cannot load the model {path}: {error.strerror}") from error
        except ModelError as error:
            raise ModelError(f"cannot load the model {path}: {error}") from error

    @classmethod
    def parse(cls, name: str, data: bytes) -> Self:
        try:
            proto = onnx.ModelProto.FromString(data)
        except DecodeError as error:
            raise ModelError("it is not a whole ONNX file") from error
        properties = {entry.key: entry.value for entry in proto.metadata_props}
        if _METADATA not in properties:
            raise ModelError("it has no Flawline metadata: use a file that `flawline train` wrote")
        metadata = Metadata.from_json(properties[_METADATA])
        if properties.get(_CHECKSUM) != _checksum(proto.graph, properties[_METADATA]):
            raise ModelError("it was damaged or edited after it was written: its checksum is wrong")
        _check_graph(proto.graph)
        return cls(name, hashlib.sha256(data).hexdigest(), metadata, proto, data)

    @classmethod
    def create(cls, graph: onnx.ModelProto, metadata: Metadata) -> Self:
        """The calibrated threshold becomes the input's default, so that any runtime can run the file alone."""
        proto = onnx.ModelProto()
        proto.CopyFrom(graph)
        constants = [tensor for tensor in graph.graph.initializer if tensor.name != THRESHOLD]
        constants.append(numpy_helper.from_array(floats([metadata.calibration.threshold]), THRESHOLD))
        del proto.graph.initializer[:]
        proto.graph.initializer.extend(constants)
        text = metadata.to_json()
        helper.set_model_props(proto, {_METADATA: text, _CHECKSUM: _checksum(proto.graph, text)})
        return cls.parse(metadata.name, proto.SerializeToString())

    def save(self, path: Path) -> None:
        write_atomically(path, self.data)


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


def _check_graph(graph: onnx.GraphProto) -> None:
    names = [value.name for value in (*graph.input, *graph.output)]
    if names != [PIXELS, THRESHOLD, *OUTPUTS] or [node.op_type for node in graph.node].count("If") != 1:
        raise ModelError("its graph is not a Flawline segmenter")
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
