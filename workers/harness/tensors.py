"""Reads the tensors of an ONNX bundle with numpy alone.

numpy is the only library that every environment has. MIGraphX and old ONNX Runtime releases come without onnx and
ml_dtypes, MIGraphX without protobuf too, and protobuf is of no use without onnx's schema. Importing onnx also takes a
second. So this file decodes the narrow types and protobuf's wire format itself. Little of that format is needed, since
workers.bundles stores every tensor in one form, as raw bytes or as strings.
"""

from __future__ import annotations

import math
import mmap
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterator, NamedTuple

import numpy as np

# Element types, as ONNX numbers them.
FLOAT, STRING, DOUBLE = 1, 8, 11
NUMPY_TYPES = {
    1: "<f4", 2: "u1", 3: "i1", 4: "<u2", 5: "<i2", 6: "<i4", 7: "<i8",
    9: "?", 10: "<f2", 11: "<f8", 12: "<u4", 13: "<u8", 14: "<c8", 15: "<c16",
}  # fmt: skip


class NarrowType(NamedTuple):
    """An ONNX element type that numpy lacks."""

    name: str
    bits: int
    mantissa: int = 0
    bias: int = 0

    def unpack(self, raw: memoryview, count: int) -> Any:
        codes: Any = np.frombuffer(raw, "<u2" if self.bits == 16 else "u1")
        if self.bits < 8:
            planes = np.unpackbits(codes, bitorder="little")[: count * self.bits].reshape(count, self.bits)
            codes = np.packbits(planes, axis=1, bitorder="little").reshape(count)
        return _code_values(self)[codes]


NARROW_TYPES = {
    16: NarrowType("bfloat16", 16, 7, 127),
    17: NarrowType("float8_e4m3fn", 8, 3, 7),
    18: NarrowType("float8_e4m3fnuz", 8, 3, 8),
    19: NarrowType("float8_e5m2", 8, 2, 15),
    20: NarrowType("float8_e5m2fnuz", 8, 2, 16),
    21: NarrowType("uint4", 4),
    22: NarrowType("int4", 4),
    23: NarrowType("float4_e2m1fn", 4, 1, 1),
    24: NarrowType("float8_e8m0fnu", 8, 0, 127),
    25: NarrowType("uint2", 2),
    26: NarrowType("int2", 2),
    27: NarrowType("float6_e2m3fn", 6, 3, 1),
    28: NarrowType("float6_e3m2fn", 6, 2, 3),
}
NARROW_FLOATS = range(16, 21)  # those that compilers compute in: bfloat16 and float8


class UnreadableError(Exception):
    """A type that the harness cannot represent."""


class Tensor(NamedTuple):
    element_type: int
    shape: tuple[int, ...]
    raw: memoryview
    strings: tuple[bytes, ...] = ()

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
    items = [read_value(field, kinds[number]) for number, field in read_fields(data) if number in kinds]
    return items if kind == "sequence" else next(iter(items), None)


def _read_tensor(data: memoryview) -> Tensor:
    fields: dict[int, list[Any]] = {1: [], 2: [], 6: [], 9: []}  # dims, data_type, string_data, raw_data
    for number, field in read_fields(data):
        fields.setdefault(number, []).append(field)
    raw = fields[9][0] if fields[9] else memoryview(b"")
    return Tensor(fields[2][0], tuple(fields[1]), raw, tuple(map(bytes, fields[6])))


def mapped(path: Path) -> memoryview:
    """A file's content, of which only what is looked at is read."""
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def declared_outputs(model: bytes | memoryview) -> list[tuple[str, int]]:
    """The name of each output in order, with its element type or 0. No weight is read."""
    return [
        (bytes(name).decode(), next(iter(_within(output, 2, 1, 1)), 0))  # type.tensor_type.elem_type
        for output in _within(memoryview(model), 7, 12)  # graph.output
        for name in _within(output, 1)
    ]


def _within(message: Any, *path: int) -> list[Any]:
    found = [message]
    for wanted in path:
        found = [field for each in found for number, field in read_fields(each) if number == wanted]
    return found


@lru_cache(maxsize=None)
def _code_values(kind: NarrowType) -> Any:
    """The value of every code."""
    codes = np.arange(1 << kind.bits)
    sign_bit = 1 << kind.bits - 1
    if "int" in kind.name:
        return (codes if kind.name.startswith("u") else (codes ^ sign_bit) - sign_bit).astype(np.int8)
    if kind.name.endswith("fnu"):  # powers of two, with no sign
        return np.append(2.0 ** (codes[:-1] - kind.bias), np.nan).astype(np.float32)
    magnitude = codes & sign_bit - 1
    exponent, fraction = divmod(magnitude, 1 << kind.mantissa)
    values = ((exponent > 0) + fraction / (1 << kind.mantissa)) * 2.0 ** (np.maximum(exponent, 1) - kind.bias)
    if kind.name.endswith("fnuz"):
        values[sign_bit] = np.nan
    elif not kind.name.endswith("fn"):
        top = exponent == exponent.max()
        values[top] = np.where(fraction[top] == 0, np.inf, np.nan)
    elif kind.bits == 8:
        values[magnitude == sign_bit - 1] = np.nan
    return np.where(codes & sign_bit, -values, values).astype(np.float32)


def read_fields(data: memoryview) -> Iterator[tuple[int, Any]]:
    """The number and the value of each field of a protobuf message. Only integers and strings of bytes are known."""
    position = 0
    while position < len(data):
        key, position = _read_varint(data, position)
        value, position = _read_varint(data, position)
        if key & 7 == 0:
            yield key >> 3, value
        else:
            yield key >> 3, data[position : position + value]
            position += value


def encode_fields(*fields: tuple[int, Any]) -> bytes:
    """The reverse of `read_fields`."""
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        else:
            parts += [field_header(number, len(value)), value]
    return b"".join(parts)


def field_header(number: int, length: int) -> bytes:
    """What comes before a string of bytes."""
    return _varint(number << 3 | 2) + _varint(length)


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
