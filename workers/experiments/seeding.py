"""Whether a model can be given a reference result, and random inputs for it that are the same each time."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import onnx
from onnx import helper

from workers.bundles import required_inputs
from workers.bundles.files import MAX_BYTES
from workers.experiments.specimen import Values, nodes_within

SEED = 0
FREE_DIMENSIONS = (3, 1)  # many models declare a free batch size, and yet work only with 1
# Whether floats are all positive, and the range of integers, which may be indices or divisors.
RANGES = ((False, 0, 9), (True, 1, 9), (False, 0, 1), (True, 1, 1))
RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


class CannotCompleteError(Exception):
    """Why no reference result can be made, as a clause."""


def check_completable(model: onnx.ModelProto, has_inputs: bool) -> None:
    """As far as that shows without evaluating it."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    if random := RANDOM.intersection(node.op_type for node in nodes_within(nodes)):
        raise CannotCompleteError(f"{min(random)} gives other numbers on every backend")
    declared = [] if has_inputs else required_inputs(model.graph)
    for value in declared:
        tensor = value.type.tensor_type
        if not tensor.HasField("shape") or tensor.elem_type in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
            raise CannotCompleteError(f"the input {value.name} is not a tensor of numbers with a declared shape")
    if sum(math.prod(_shape(value, max(FREE_DIMENSIONS))) * _dtype(value).itemsize for value in declared) > MAX_BYTES:
        raise CannotCompleteError(f"its inputs would take more than {MAX_BYTES >> 20} MiB")


def seeded_inputs(graph: onnx.GraphProto) -> Iterator[tuple[Values, str]]:
    """Sets to try, the most telling first, each with a remark on its shapes."""
    declared = required_inputs(graph)
    has_free = any(_shape(value, 1) != _shape(value, 2) for value in declared)
    for free, bounds in product(FREE_DIMENSIONS if has_free else [1], RANGES):
        generator = np.random.default_rng(SEED)
        inputs = {value.name: _draw(generator, _shape(value, free), _dtype(value), *bounds) for value in declared}
        yield inputs, f" and free dimensions of {free}" if has_free else ""


def _shape(value: onnx.ValueInfoProto, free: int) -> list[int]:
    dimensions = value.type.tensor_type.shape.dim
    return [each.dim_value if each.HasField("dim_value") and each.dim_value >= 0 else free for each in dimensions]


def _dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def _draw(
    generator: np.random.Generator, shape: list[int], dtype: np.dtype[Any], positive: bool, least: int, most: int
) -> Any:
    if dtype.kind == "b":
        return generator.integers(0, 2, shape).astype(dtype)
    if "int" in dtype.name:
        return generator.integers(least, most + 1, shape).astype(dtype)
    return (generator.uniform(0.1, 1, shape) if positive else generator.standard_normal(shape)).astype(dtype)
