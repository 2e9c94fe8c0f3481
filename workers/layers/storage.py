"""Keeps weights and intermediate tensors out of memory."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.external_data_helper import ExternalDataInfo, set_external_data, uses_external_data

from workers.bundles import read_graph
from workers.layers.graph import Value, nodes_within, subgraphs
from workers.shared.sides import Tensors

MEMORY = 256 * 2**20  # bytes of tensors in one store, and in one run of a stretch
SMALL_WEIGHT = 1024  # bytes; backends infer shapes only from constants that lie in the model itself
WEIGHTS = "weights.bin"


class Store:
    """Values by name. Arrays go to disk once it holds its share of memory."""

    def __init__(self, folder: Path) -> None:
        self.outlines: dict[str, Any] = {}  # each value, or for an array on disk a blank of its shape and type
        self.largest = 0  # bytes
        self._folder = folder
        self._files: dict[str, Path] = {}
        self._held = 0

    def __contains__(self, name: object) -> bool:
        return name in self.outlines

    def __getitem__(self, name: str) -> Any:
        outline = self.outlines[name]
        if name in self._files:
            return np.fromfile(self._files[name], np.uint8).view(outline.dtype).reshape(outline.shape)
        return outline

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray) and value.size and not value.dtype.hasobject:
            self.largest = max(self.largest, value.nbytes)
            if self._held + value.nbytes <= MEMORY:
                self._held += value.nbytes
            else:
                self._files[name] = self._folder / uuid4().hex
                np.ascontiguousarray(value).reshape(-1).view(np.uint8).tofile(self._files[name])
                value = np.broadcast_to(np.zeros((), value.dtype), value.shape)
        self.outlines[name] = value

    def but_for(self, changed: Tensors) -> Value:
        return lambda name: changed[name] if name in changed else self[name]


def set_up(path: Path, folder: Path) -> onnx.ModelProto:
    """The model without its weights. They are copied to the folder, once, for every cut that is saved there.

    Links would not do: runtimes refuse external data that is linked, or that lies in another folder.
    """
    folder.mkdir()
    model = read_graph(path)
    tensors = list(tensors_of(model))
    for location in {ExternalDataInfo(tensor).location for tensor in tensors if uses_external_data(tensor)}:
        (folder / location).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path.parent / location, folder / location)
    typed = folder / uuid4().hex  # for those that are stored as lists of numbers
    for tensor in tensors:
        if tensor.ByteSize() > 2 * SMALL_WEIGHT and not (tensor.string_data or uses_external_data(tensor)):
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
            _move_out(tensor, typed)
    return model


def gather_weights(model: onnx.ModelProto, source: Path, folder: Path, most_inline: int) -> None:
    """Makes a cut stand alone in the folder: its weights move into it, or beside it if they take more bytes."""
    external = list(filter(uses_external_data, tensors_of(model)))
    inline = sum(ExternalDataInfo(tensor).length or most_inline for tensor in external) <= most_inline
    for tensor in external:
        tensor.CopyFrom(numpy_helper.from_array(read_weight(tensor, source), tensor.name))
        if not inline and len(tensor.raw_data) > SMALL_WEIGHT:
            _move_out(tensor, folder / WEIGHTS)


def read_weight(tensor: onnx.TensorProto, folder: Path) -> Any:
    loaded = onnx.TensorProto()
    loaded.CopyFrom(tensor)  # since onnx reads external data into the tensor that it is given
    return numpy_helper.to_array(loaded, str(folder))


def tensors_of(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for node in nodes_within([*model.graph.node, *(node for function in model.functions for node in function.node)]):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        yield from (tensor for graph in subgraphs(node) for tensor in graph.initializer)


def _move_out(tensor: onnx.TensorProto, path: Path) -> None:
    with path.open("ab") as file:
        set_external_data(tensor, path.name, file.tell(), len(tensor.raw_data))
        file.write(tensor.raw_data)
    tensor.ClearField("raw_data")
