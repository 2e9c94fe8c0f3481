"""Reads ONNX's test-data files without onnx, which old runtimes lack and which takes a second to import.

Bundles hold every tensor in one form, raw bytes or strings, so a few fields of the protobuf format are enough.
"""

from __future__ import annotations

import math
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np

from .narrow import NARROW_TYPES

STRING, DOUBLE = 8, 11
NUMPY_TYPES = {
    1: "<f4", 2: "u1", 3: "i1", 4: "<u2", 5: "<i2", 6: "<i4", 7: "<i8",
    9: "?", 10: "<f2", 11: "<f8", 12: "<u4", 13: "<u8", 14: "<c8", 15: "<c16",
}  # fmt: skip


class UnreadableError(Exception):
    """A type that the harness cannot represent."""


class Tensor(NamedTuple):
    element_type: int
    shape: tuple[int, ...]
    raw: memoryview
    strings: tuple[bytes, ...] = ()
    encoded: memoryview = memoryview(b"")  # the whole TensorProto, for backends that have onnx

    def array(self) -> Any:
        """A read-only array. Types that numpy lacks are widened, which is exact."""
        if self.element_type == STRING:
            texts = [text.decode(errors="surrogateescape") for text in self.strings]
            return np.array(texts, dtype=object).reshape(self.shape)
        if self.element_type in NUMPY_TYPES:
            return np.frombuffer(self.raw, NUMPY_TYPES[self.element_type]).reshape(self.shape)
        if self.element_type in NARROW_TYPES:
            return NARROW_TYPES[self.element_type].unpack(self.raw, math.prod(self.shape)).reshape(self.shape)
        raise UnreadableError(f"ONNX element type {self.element_type} is not known to the harness")


def read_value(data: memoryview, kind: str) -> Any:
    """A Tensor, a list for a sequence, or None for an empty optional."""
    if kind == "tensor":
        return _read_tensor(data)
    kinds = {3: "tensor", 5: "sequence", 7: "optional"}  # the same fields in SequenceProto and OptionalProto
    items = [read_value(field, kinds[number]) for number, field in _fields(data) if number in kinds]
    return items if kind == "sequence" else next(iter(items), None)


def declared_types(model: bytes) -> dict[str, int]:
    """The element type of each output that is a tensor, by its name."""

    def within(data: Any, *path: int) -> list[Any]:
        found = [data]
        for wanted in path:
            found = [field for message in found for number, field in _fields(message) if number == wanted]
        return found

    return {
        bytes(name).decode(): element_type
        for output in within(memoryview(model), 7, 12)  # graph.output
        for name in within(output, 1)
        for element_type in within(output, 2, 1, 1)  # type.tensor_type.elem_type
    }


def convert(value: Any, to_backend: Callable[[Tensor], Any]) -> Any:
    if isinstance(value, list):
        return [convert(item, to_backend) for item in value]
    return None if value is None else to_backend(value)


def plain_array(value: Any) -> Any:
    """A writable copy, for backends that take only tensors of numpy's own number types."""
    if not isinstance(value, Tensor) or value.element_type not in NUMPY_TYPES:
        raise NotImplementedError("this backend takes no strings, sequences, optionals or narrow types from Allclose")
    return value.array().copy()


def _read_tensor(data: memoryview) -> Tensor:
    fields: dict[int, list[Any]] = {1: [], 2: [], 6: [], 9: []}  # dims, data_type, string_data, raw_data
    for number, field in _fields(data):
        fields.setdefault(number, []).append(field)
    raw = fields[9][0] if fields[9] else memoryview(b"")
    return Tensor(fields[2][0], tuple(fields[1]), raw, tuple(map(bytes, fields[6])), data)


def _fields(data: memoryview) -> Iterator[tuple[int, Any]]:
    position = 0
    while position < len(data):
        key, position = _varint(data, position)
        value, position = _varint(data, position)
        if key & 7 == 0:
            yield key >> 3, value
        else:
            yield key >> 3, data[position : position + value]
            position += value


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
