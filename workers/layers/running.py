"""Runs parts of a model on its side's runtime."""

from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import onnx

from workers.layers import storage
from workers.layers.graph import Graph, Value
from workers.layers.numbers import Array, sample_of
from workers.layers.storage import Store, read_weight
from workers.shared.sides import RunError, Side, Tensors

FIRST_STRETCH = 32  # tensors, while their sizes are unknown
MOST_FAILED_RUNS = 48  # in one pass: enough to single out a few nodes that do not run alone


class Model:
    """One side's model, whose weights lie in `folder`, with the values that its tensors take on the inputs."""

    def __init__(self, side: Side, model: onnx.ModelProto, folder: Path, inputs: Store) -> None:
        """The values join the inputs in their store."""
        self.side, self.folder, self.values = side, folder, inputs
        self.graph = Graph(model, inputs)
        self.problem = ""  # the first reason why some part did not run
        self._samples: dict[str, Array] = {}
        self.is_traced = False

    def save(self, model: onnx.ModelProto) -> Path:
        """Saves a part or a changed copy of the model where it finds the weights."""
        path = self.folder / f"{uuid4().hex}.onnx"
        path.write_bytes(model.SerializeToString())
        return path

    def run_whole(self, optimize: bool = True) -> Tensors:
        return self.side.evaluate(self.side.model, {name: self.values[name] for name in self.graph.inputs}, optimize)

    def run(self, outputs: Sequence[str], given: Container[str], value: Value) -> Tensors:
        """Runs a cut, as `Graph.cut` makes it. Raises RunError."""
        model, inputs = self.graph.cut(outputs, given, value)
        path = self.save(model)
        try:
            return self.side.evaluate(path, inputs)
        finally:
            path.unlink()

    def trace(self) -> None:
        """Fills in the values, by running the model with every tensor exposed."""
        for name, value in self.run_in_stretches(self.graph.tensors, self.values, self.values.__getitem__):
            if isinstance(value, np.ndarray) or name in self.graph.outputs:
                self.values[name] = value
        self.is_traced = True

    def run_in_stretches(self, names: Sequence[str], given: Container[str], value: Value) -> Iterator[tuple[str, Any]]:
        """Computes as many of these tensors at a time as fit in memory, in order. Leaves out those that do not run."""
        start = failures = 0
        length = len(names) if self.is_traced else FIRST_STRETCH
        while start < len(names) and failures < MOST_FAILED_RUNS:
            stretch = names[start : start + max(1, min(length, storage.MEMORY // (self.values.largest or 1)))]
            try:
                yield from self.run(stretch, given, value).items()
            except RunError as error:
                self.problem, failures = self.problem or str(error), failures + 1
                if length := len(stretch) // 2:
                    continue
            start, length = start + len(stretch), 4 * len(stretch)

    def constant(self, name: str) -> Any:
        return read_weight(self.graph.constants[name], self.folder)

    def sample(self, name: str) -> Array:
        """Of a value or a constant."""
        if name not in self._samples:
            self._samples[name] = sample_of(self.values[name] if name in self.values else self.constant(name))
        return self._samples[name]

    def dtype(self, name: str) -> np.dtype[Any] | None:
        """None for what is no tensor, and for one that neither the trace nor onnx knows."""
        if name in self.values:
            return getattr(self.values.outlines[name], "dtype", None)
        if name in self.graph.constants:
            element_type = self.graph.constants[name].data_type
        else:
            element_type = self.graph.types.get(name, onnx.TypeProto()).tensor_type.elem_type
        return onnx.helper.tensor_dtype_to_np_dtype(element_type) if element_type else None
