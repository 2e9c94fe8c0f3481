"""Makes inputs for a model that came with none: random, the same each time, and such as the model can work with."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import onnx

from workers.bundles.files import MAX_IN_MEMORY, MIB, BundleError
from workers.bundles.protos import required_inputs
from workers.bundles.signatures import (
    Dimension,
    Values,
    check_shapes,
    describe,
    dtype_of,
    listed,
    shape_in_words,
    shape_of,
    what_it_takes,
)

Shapes = Mapping[str, Sequence[int]]  # by the name of an input, or one size by the name of a symbolic dimension

SEED = 0
TOKENS, IMAGE_SIDE = 16, 224
FREE_DIMENSIONS = (3, 1)  # many models declare a free batch size, and yet work only with 1
KEEPING_SHAPE = {"Cast", "Identity", "DequantizeLinear"}
KEEPING_VALUES = {"Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"}
BLOCK = 2**20  # elements; numpy draws them in 64 bits


class Bounds(NamedTuple):
    positive: bool  # whether all floats are
    least: int  # of integers, which may be indices or divisors
    most: int


RANGES = (Bounds(False, 0, 9), Bounds(True, 1, 9), Bounds(False, 0, 1), Bounds(True, 1, 1))


def generate_inputs(model: onnx.ModelProto, shapes: Shapes | None = None) -> Values:
    """A free dimension that is given no size gets a usual one: a batch of 1, 16 tokens, or an image of 224 by 224."""
    return _draw_all(model.graph, _resolve(model.graph, shapes or {}), RANGES[0])


def inputs_in_words(inputs: Values) -> str:
    """Of those that `generate_inputs` made."""
    shapes = listed(dict.fromkeys("x".join(map(str, array.shape)) or "scalar" for array in inputs.values()))
    return f"random inputs of {shapes} with seed {SEED}" if inputs else "the model alone"


def input_choices(model: onnx.ModelProto) -> Iterator[tuple[Values, str]]:
    """Inputs to try on a model of which nothing is known, with the most varied first, each with a description."""
    graph = model.graph
    has_free = _resolve(graph, {}, 1) != _resolve(graph, {}, 2)
    for free, bounds in product(FREE_DIMENSIONS if has_free else [1], RANGES):
        inputs = _draw_all(graph, _resolve(graph, {}, free), bounds)
        shapes = f" and free dimensions of {free}" if has_free else ""
        yield inputs, f"random inputs with seed {SEED}{shapes}" if inputs else "the model alone"
    if has_free and _size(graph, _resolve(graph, {})) <= MAX_IN_MEMORY:
        inputs = generate_inputs(model)
        yield inputs, inputs_in_words(inputs)


def check_generable(model: onnx.ModelProto) -> None:
    """Refuses a model for which `input_choices` would have nothing."""
    _check_size(model.graph, _resolve(model.graph, {}, max(FREE_DIMENSIONS)))


def _resolve(graph: onnx.GraphProto, given: Shapes, free: int | None = None) -> dict[str, list[int]]:
    """The shape of each input. A size for a symbolic dimension holds wherever its name appears."""
    values = {value.name: value for value in required_inputs(graph)}
    declared = {name: shape_of(value) for name, value in values.items()}
    symbols = dict.fromkeys(each for shape in declared.values() for each in shape or [] if isinstance(each, str))
    sizes: dict[Dimension, int] = {}
    for name, shape in given.items():
        if name not in values and name not in symbols:
            raise BundleError(f"The model has no input or dimension named {name}. It takes {what_it_takes(graph)}.")
        if min(shape, default=0) < 0 or (name not in values and len(shape) != 1):
            wanted = "an input takes sizes of zero or more" if name in values else "a dimension takes one size"
            raise BundleError(f"{name} was given {shape_in_words(shape)}, but {wanted}.")
        if name not in values:
            sizes[name] = shape[0]
    shapes = {name: list(given[name]) for name in values if name in given}
    check_shapes((f"--shape {name}", shape, values[name]) for name, shape in shapes.items())
    for name, shape in shapes.items():
        for each, size in zip(declared[name] or [], shape, strict=False):
            if isinstance(each, str) and sizes.setdefault(each, size) != size:
                raise BundleError(f"The dimension {each} is given as {sizes[each]}, but is {size} in the input {name}.")
    for name, value in values.items():
        dtype, dimensions = dtype_of(value), declared[name]
        if dtype is None or dtype.kind == "O":
            raise BundleError(f"Only tensors of numbers can be generated, and the input {name} is {describe(value)}.")
        if name not in shapes:
            if dimensions is None:
                raise BundleError(f"The input {name} is not a tensor with a declared shape; give it one with --shape.")
            shapes[name] = [_size_of(value, axis, sizes, free) for axis in range(len(dimensions))]
    return {name: shapes[name] for name in values}


def _size_of(value: onnx.ValueInfoProto, axis: int, sizes: dict[Dimension, int], free: int | None) -> int:
    """Of one axis. It notes the size that it chooses for a symbolic dimension."""
    declared = shape_of(value) or []
    dimension, proto = declared[axis], value.type.tensor_type.shape.dim[axis]
    if proto.HasField("dim_value") and proto.dim_value >= 0:  # also 0, which `shape_of` takes for free
        return int(proto.dim_value)
    if dimension is None:
        return free or _usual_size(declared, axis, sizes)
    return sizes.setdefault(dimension, free or _usual_size(declared, axis, sizes))


def _usual_size(declared: list[Dimension], axis: int, sizes: dict[Dimension, int]) -> int:
    name = str(declared[axis] or "").lower()
    if re.fullmatch(r"total_seq\w*|past_seq\w* ?\+.*", name):  # a decoder's mask covers its cache and the new tokens
        return sizes.get("past_sequence_length", 0) + sizes.get("sequence_length", TOKENS)
    if name.startswith("past_"):
        return 0
    if re.search("seq|token|length", name):
        return TOKENS
    if axis == 0 or "batch" in name:
        return 1
    if len(declared) == 4:
        is_channels = "chan" in name or (axis == 1 and declared[3] not in (1, 3) and not re.match("h|w", name))
        return 3 if is_channels else IMAGE_SIDE
    return TOKENS


def _size(graph: onnx.GraphProto, shapes: dict[str, list[int]]) -> int:
    return sum(math.prod(shapes[value.name]) * np.dtype(dtype_of(value)).itemsize for value in required_inputs(graph))


def _check_size(graph: onnx.GraphProto, shapes: dict[str, list[int]]) -> None:
    if _size(graph, shapes) > MAX_IN_MEMORY:
        raise BundleError(f"The generated inputs would take more than {MAX_IN_MEMORY // MIB} MiB.")


def _draw_all(graph: onnx.GraphProto, shapes: dict[str, list[int]], bounds: Bounds) -> Values:
    _check_size(graph, shapes)
    generator, inputs = np.random.default_rng(SEED), {}
    rows = _table_rows(graph) if bounds == RANGES[0] else {}
    for value in required_inputs(graph):
        array = inputs[value.name] = np.empty(shapes[value.name], dtype_of(value))
        if (usual := _usual_values(value.name, array)) is not None:
            array[...] = usual
            continue
        own = bounds._replace(most=rows[value.name] - 1) if value.name in rows else bounds
        for start in range(0, array.size, BLOCK):
            block = array.reshape(-1)[start : start + BLOCK]
            block[:] = _draw(generator, array, block.size, own)
    return inputs


def _usual_values(name: str, array: Any) -> Any:
    """For the inputs of a transformer that are not free to be random."""
    if re.search(r"(attention|input|pixel)_mask", name):
        return 1
    if re.search(r"token_type_ids|segment_ids|use_cache_branch", name):
        return 0
    return np.arange(array.shape[-1]) if "position_ids" in name and array.ndim else None


def _draw(generator: np.random.Generator, array: Any, count: int, bounds: Bounds) -> Any:
    if array.dtype.kind == "b":
        return generator.integers(0, 2, count)
    if "int" in array.dtype.name:
        is_photo = _is_image(array.shape) and array.dtype == np.uint8
        return (
            generator.integers(0, 256, count) if is_photo else generator.integers(bounds.least, bounds.most + 1, count)
        )
    if bounds.positive or _is_image(array.shape):
        return generator.uniform(0.1 if bounds.positive else 0, 1, count)
    return generator.standard_normal(count)


def _is_image(shape: tuple[int, ...]) -> bool:
    """With its channels first or last."""
    return len(shape) == 4 and min(shape[1], shape[3]) in (1, 3) and min(shape[2], max(shape[1], shape[3])) >= 32


def _table_rows(graph: onnx.GraphProto) -> dict[str, int]:
    """For each input that picks rows of a table, as input_ids does of the vocabulary, how many there are."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    sources = {value.name: value.name for value in graph.input if dtype_of(value) in (np.int32, np.int64)}
    rows: dict[str, int] = {}
    for node in (node for node in graph.node if node.input and node.output):
        first, last = node.input[0], node.input[:2][-1]
        if first in tables and node.op_type in KEEPING_SHAPE:
            tables[node.output[0]] = tables[first]
        elif first in sources and node.op_type in KEEPING_VALUES:
            sources[node.output[0]] = sources[first]
        elif first in tables and last in sources and node.op_type in ("Gather", "GatherBlockQuantized"):
            axis = next((each.i for each in node.attribute if each.name in ("axis", "gather_axis")), 0)
            if axis == 0 and tables[first] and tables[first][0] > 0:
                rows[sources[last]] = min(tables[first][0], rows.get(sources[last], 2**31))
    return rows
