"""A model with its inputs, which onnx's reference can evaluate and which can be packed as a bundle."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

from workers.bundles.files import memory_files
from workers.bundles.packing import OnnxBundle, pack_files
from workers.bundles.protos import encode_value, read_model
from workers.harness.onnx_case import MODEL, SETTINGS

Values = dict[str, Any]  # by name: arrays, lists of them, or None


@dataclass(frozen=True)
class ModelWithInputs:
    model: onnx.ModelProto
    data_sets: Sequence[Values]  # the inputs of each

    def evaluate(self) -> list[list[Any]]:
        """The outputs of each data set."""
        return [[values[output.name] for output in self.model.graph.output] for values in self.trace()]

    def trace(self) -> Iterator[Values]:
        """Every value of the main graph, for each data set."""
        from onnx.reference import ReferenceEvaluator  # slow, and the tracker and many studies do without it

        evaluator = ReferenceEvaluator(self.model)
        graph = onnx.shape_inference.infer_shapes(self.model).graph
        types = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for inputs in self.data_sets:
            values: Any = evaluator.run(None, dict(inputs), intermediate=True)
            yield {name: _as_declared(value, types.get(name)) for name, value in values.items()}

    def pack(self, expected: Sequence[Sequence[Any]], tolerances: Mapping[str, float] | None = None) -> OnnxBundle:
        """As a bundle that holds all its files, whatever their size."""
        graph = self.model.graph
        declared = {value.name: value for value in graph.input}
        contents = {MODEL: self.model.SerializeToString(), SETTINGS: json.dumps(tolerances or {}).encode()}
        for number, (inputs, outputs) in enumerate(zip(self.data_sets, expected, strict=True)):
            fed = [(declared[name], value) for name, value in inputs.items()]
            for role, pairs in (("input", fed), ("output", zip(graph.output, outputs, strict=True))):
                for index, pair in enumerate(pairs):
                    contents[f"test_data_set_{number}/{role}_{index}.pb"] = encode_value(*pair)
        files = memory_files("The model", contents)
        return pack_files(files, read_model(files), {}, largest=math.inf)


def nodes_within(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These and those of their subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from nodes_within(graph.node)


def magnitude(value: Any) -> float:
    """The largest finite size among floating-point elements. 0 for anything else."""
    if not rounding_noise(value):
        return 0.0
    sizes = np.abs(value).astype(np.float64)
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def rounding_noise(value: Any) -> float:
    """What share of its magnitude a tensor may be off by through rounding alone: the last 30% of its digits."""
    try:
        return math.pow(ml_dtypes.finfo(value.dtype).eps, 0.7)  # type: ignore[no-untyped-call]
    except (AttributeError, ValueError):
        return 0.0


def _as_declared(value: Any, declared: onnx.TypeProto | None) -> Any:
    """The reference lets numpy widen some results, and makes scalars of others."""
    if declared and (element_type := declared.tensor_type.elem_type) and not isinstance(value, list | None):
        return np.asarray(value, helper.tensor_dtype_to_np_dtype(element_type))
    return np.asarray(value) if isinstance(value, np.generic) else value
