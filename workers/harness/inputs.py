"""Turns a case's inputs into what a backend takes. Each input is a Tensor, a list of inputs, or None."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import numpy as np

from .tensors import FLOAT, NARROW_FLOATS, NARROW_TYPES, NUMPY_TYPES, Tensor, encode_fields, read_fields

GRAPH, NODE, INPUT, NAME = 7, 1, 11, 1  # fields of a model, of a graph, and of an input
INTEGER = 2  # an attribute's type


def plain_array(value: Any) -> Any:
    """A writable copy, for backends that take only tensors of numpy's own number types."""
    if not isinstance(value, Tensor) or value.element_type not in NUMPY_TYPES:
        raise NotImplementedError("this backend takes no strings, sequences, optionals or narrow types from Allclose")
    return value.array().copy()


def convert(value: Any, to_backend: Callable[[Tensor], Any]) -> Any:
    """An input, with every Tensor in it as `to_backend` makes it."""
    if isinstance(value, list):
        return [convert(item, to_backend) for item in value]
    return None if value is None else to_backend(value)


def to_arrays(inputs: dict[str, Any], copy: bool = True) -> dict[str, Any]:
    """For those that have onnx anyway, and expect arrays as their version of it makes them."""
    return {name: convert(value, partial(_to_array, copy=copy)) for name, value in inputs.items()}


def _to_array(tensor: Tensor, copy: bool) -> Any:
    narrow = NARROW_TYPES.get(tensor.element_type)
    if narrow is None:
        return tensor.array().copy() if copy else tensor.array()
    import onnx.numpy_helper  # not every backend's environment has it

    proto = onnx.TensorProto(data_type=tensor.element_type, dims=tensor.shape)
    if narrow.bits in (4, 8, 16):  # onnx 1.17 ignores their raw data, and returns uninitialised memory
        proto.int32_data.extend(tensor.raw.cast("H") if narrow.bits == 16 else tensor.raw)
    else:
        proto.raw_data = bytes(tensor.raw)
    return onnx.numpy_helper.to_array(proto).copy()


def with_float32_inputs(model: bytes, inputs: dict[str, Any]) -> tuple[bytes, dict[str, Any]]:
    """Has the model take float32 in place of bfloat16 and float8, and cast it back. That loses no finite value."""
    narrow = {name: x for name, x in inputs.items() if isinstance(x, Tensor) and x.element_type in NARROW_FLOATS}
    if not narrow:
        return model, inputs
    fields = read_fields(memoryview(model))
    changed = [(number, _with_casts(value, narrow) if number == GRAPH else value) for number, value in fields]
    kept = {name: value for name, value in inputs.items() if name not in narrow}
    return encode_fields(*changed), {**kept, **{_wide_name(name): _widened(tensor) for name, tensor in narrow.items()}}


def _with_casts(graph: memoryview, narrow: dict[str, Tensor]) -> bytes:
    """The graph with a float32 input and a Cast node for each narrow input. The field numbers are onnx.proto's."""
    added = []
    for name, tensor in narrow.items():
        wide = _wide_name(name).encode()
        to = encode_fields((1, b"to"), (3, tensor.element_type), (20, INTEGER))
        shape = encode_fields(*[(1, encode_fields((1, length))) for length in tensor.shape])
        tensor_type = encode_fields((1, FLOAT), (2, shape))
        added.append((NODE, encode_fields((1, wide), (2, name.encode()), (4, b"Cast"), (5, to))))
        added.append((INPUT, encode_fields((NAME, wide), (2, encode_fields((1, tensor_type))))))
    kept = [(number, value) for number, value in read_fields(graph) if number != INPUT or _name(value) not in narrow]
    return encode_fields(*added, *kept)


def _name(declared: memoryview) -> str:
    return bytes(dict(read_fields(declared))[NAME]).decode()


def _wide_name(name: str) -> str:
    return f"{name} as float32"


def _widened(tensor: Tensor) -> Tensor:
    array = tensor.array()
    if np.isinf(array).any():
        raise NotImplementedError("an infinite input of a narrow type cannot be given, as a cast may clamp it")
    return Tensor(FLOAT, tensor.shape, memoryview(array.tobytes()))
