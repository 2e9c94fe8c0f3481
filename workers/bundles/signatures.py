"""What a model declares about its inputs and outputs, and whether arrays or another model fit that."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from workers.bundles.files import BundleError
from workers.bundles.protos import required_inputs

Values = dict[str, Any]  # by name: arrays, lists of them, or None
Dimension = int | str | None  # a size, the name of a symbolic one, or neither

ANONYMOUS = {"", "?", "-1", "None", "none", "unk", "unknown", "dynamic"}  # what converters call any free dimension
MOST_LISTED = 10


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype[Any] | None:
    """None for what is no tensor, or has a type that only a newer onnx knows."""
    element_type = value.type.tensor_type.elem_type
    return helper.tensor_dtype_to_np_dtype(element_type) if element_type in helper.get_all_tensor_dtypes() else None


def shape_of(value: onnx.ValueInfoProto) -> list[Dimension] | None:
    def dimension(each: Any) -> Dimension:
        return int(each.dim_value) if each.dim_value > 0 else None if each.dim_param in ANONYMOUS else each.dim_param

    tensor = value.type.tensor_type
    return list(map(dimension, tensor.shape.dim)) if tensor.HasField("shape") else None


def type_in_words(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OSU" else dtype.name


def shape_in_words(shape: Iterable[Dimension]) -> str:
    return f"[{', '.join('?' if each is None else str(each) for each in shape)}]"


def describe(value: onnx.ValueInfoProto) -> str:
    """As in "int64 [batch, 128]"."""
    dtype, shape = dtype_of(value), shape_of(value)
    if dtype is None:
        return (value.type.WhichOneof("value") or "any_type").removesuffix("_type")
    return type_in_words(dtype) + ("" if shape is None else f" {shape_in_words(shape)}")


def listed(words: Iterable[object]) -> str:
    words = list(words)
    more = f" and {len(words) - MOST_LISTED} more" if len(words) > MOST_LISTED else ""
    return ", ".join(map(str, words[:MOST_LISTED])) + more


def what_it_takes(graph: onnx.GraphProto) -> str:
    return listed(f"{value.name} ({describe(value)})" for value in required_inputs(graph)) or "no inputs"


def check_shapes(given: Iterable[tuple[object, Sequence[int], onnx.ValueInfoProto]], owner: str = "the") -> None:
    """Takes what messages call each array, its shape, and the input that it is for."""
    sizes: dict[str, tuple[int, str]] = {}
    for label, shape, value in given:
        declared = shape_of(value)
        if declared is None:
            continue
        if not _may_be_equal(declared, shape):
            wanted = f"{owner} input {value.name} has {shape_in_words(declared)}"
            raise BundleError(f"{label} has the shape {shape_in_words(shape)}, but {wanted}.")
        for dimension, size in zip(declared, shape, strict=True):
            if isinstance(dimension, str) and (first := sizes.setdefault(dimension, (size, value.name)))[0] != size:
                both = f"{first[0]} in the input {first[1]}, but {size} in {value.name} ({label})"
                raise BundleError(f"The dimension {dimension} is {both}; the model wants one size for it.")


def check_reference(model: onnx.ModelProto, reference: onnx.ModelProto) -> None:
    """Another model can be the reference if it takes the same inputs and gives all the outputs, at any precision."""
    ours, theirs = model.graph, reference.graph
    for one, other in ((ours, theirs), (theirs, ours)):
        if {value.name for value in required_inputs(one)} - {value.name for value in other.input}:
            both = f"it takes {what_it_takes(theirs)}, and the model takes {what_it_takes(ours)}"
            raise BundleError(f"The reference model has other inputs: {both}.")
    outputs = [value.name for value in theirs.output]
    if missing := [value.name for value in ours.output if value.name not in outputs]:
        raise BundleError(f"The reference model lacks the output {listed(missing)}: it gives {listed(outputs)}.")
    for role, own, others in (("input", ours.input, theirs.input), ("output", ours.output, theirs.output)):
        by_name = {value.name: value for value in others}
        for value in own:
            if (other_value := by_name.get(value.name)) and not _are_alike(value, other_value):
                both = f"{describe(value)} in the model, but {describe(other_value)} in the reference model"
                raise BundleError(f"The {role} {value.name} is {both}.")


def fit_inputs(model: onnx.ModelProto, inputs: Mapping[str, Any]) -> Values:
    """The inputs in this model's own types, so that a float16 copy and its original can be given the same ones."""
    declared = {value.name: value for value in model.graph.input}
    return {name: _cast(f"The input {name}", array, declared.get(name)) for name, array in inputs.items()}


def fit_outputs(model: onnx.ModelProto, outputs: Mapping[str, Any]) -> Values:
    """A reference's outputs, as the expected ones of a model. Floats of another type are widened, never rounded."""
    fitted = {}
    for value in model.graph.output:
        if value.name not in outputs:
            raise BundleError(f"The reference gave no output {value.name}, only {listed(outputs) or 'nothing'}.")
        array, dtype = outputs[value.name], dtype_of(value)
        if isinstance(array, np.ndarray) and dtype and array.dtype != dtype and _kind(array.dtype) == "float":
            fitted[value.name] = array.astype(np.float64) if _kind(dtype) == "float" else array
        else:
            fitted[value.name] = _cast(f"The reference's output {value.name}", array, value)
    return fitted


def _cast(label: str, array: Any, declared: onnx.ValueInfoProto | None) -> Any:
    dtype = dtype_of(declared) if declared else None
    if not isinstance(array, np.ndarray) or dtype is None or array.dtype == dtype or _kind(array.dtype) != _kind(dtype):
        return array
    with np.errstate(over="ignore"):
        cast = array.astype(dtype)
    lost = np.isfinite(array) & ~np.isfinite(cast) if _kind(dtype) == "float" else cast != array
    if lost.any():
        raise BundleError(f"{label} holds {array[lost][0]}, which {dtype.name} cannot hold.")
    return cast


def _kind(dtype: np.dtype[Any]) -> str:
    """By name, since numpy has no kinds for the narrow types."""
    return next((kind for kind in ("float", "int") if kind in dtype.name), type_in_words(dtype))


def _are_alike(one: onnx.ValueInfoProto, other: onnx.ValueInfoProto) -> bool:
    if len({value.type.WhichOneof("value") for value in (one, other)} - {None}) > 1:
        return False
    kinds = {_kind(dtype) for value in (one, other) if (dtype := dtype_of(value)) is not None}
    shape, other_shape = shape_of(one), shape_of(other)
    return len(kinds) < 2 and (shape is None or other_shape is None or _may_be_equal(shape, other_shape))


def _may_be_equal(one: Sequence[Dimension], other: Sequence[Dimension]) -> bool:
    pairs = zip(one, other, strict=False)
    return len(one) == len(other) and all(a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int))
