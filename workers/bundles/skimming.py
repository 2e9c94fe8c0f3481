"""Reads a model or a tensor without its weights, which protobuf's own parser would hold in memory twice."""

from typing import IO, Any

import onnx

from workers.bundles.files import File
from workers.harness.tensors import field_header

SMALL = 1024  # bytes; shapes, axes and other constants that say what the graph does are smaller, and stay
TENSOR, ATTRIBUTE = onnx.TensorProto.DESCRIPTOR, onnx.AttributeProto.DESCRIPTOR
VALUES = {field.number for field in TENSOR.fields if field.name.endswith("_data") and not field.message_type}
RAW_VALUES = {TENSOR.fields_by_name[name].number for name in ("raw_data", "float_data", "double_data")}
PLAIN_VALUES = {ATTRIBUTE.fields_by_name[name].number for name in ("s", "floats", "ints", "strings")}
VARINT, LENGTH, FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


class TooLargeError(Exception):
    """Too much is left without the weights."""


def skim(file: File, proto: Any, room: int, location: str = "") -> Any:
    """Parses the file as a message of the class `proto`, of which at most `room` bytes are read.

    Without a `location` the weights are left out. With one, those that are stored as raw bytes become external data
    there, at their offsets in this file, and the others stay.
    """
    with file.open() as stream:
        return proto.FromString(bytes(_Skimmer(stream, room, location).message(proto.DESCRIPTOR, file.size)))


class _Skimmer:
    def __init__(self, stream: IO[bytes], room: int, location: str) -> None:
        self._stream, self._room, self._location = stream, room, location
        self._position = self._streamed = 0

    def message(self, descriptor: Any, end: int) -> bytearray:
        kept, pointer = bytearray(), b""
        while self._position < end:
            key, encoded_key = self._varint()
            number, wire_type = key >> 3, key & 7
            if descriptor is ATTRIBUTE and number in PLAIN_VALUES and self._position <= end:  # as in a tree ensemble
                kept += encoded_key + self._read(end - self._position) if self._location else b""
                self._position = end
            elif number and wire_type == VARINT:
                kept += encoded_key + self._varint()[1]
            elif number and wire_type in FIXED_SIZES:
                kept += encoded_key + self._read(FIXED_SIZES[wire_type])
            elif not number or wire_type != LENGTH or (length := self._varint()[0]) > end - self._position:
                raise ValueError("not protobuf, or cut short")
            elif length > SMALL and descriptor is TENSOR and number in (RAW_VALUES if self._location else VALUES):
                pointer = self._pointer(length) if self._location else b""
                self._position += length
            else:
                field = descriptor.fields_by_number.get(number) if length > SMALL else None
                inner = field and field.message_type
                value = self.message(inner, self._position + length) if inner else self._read(length)
                kept += field_header(number, len(value))
                kept += value
        if self._position != end:
            raise ValueError("a field runs past its message")
        kept += pointer  # last, so that it overrides the tensor's own data_location
        return kept

    def _pointer(self, length: int) -> bytes:
        tensor = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
        for key, value in (("location", self._location), ("offset", self._position), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))
        return bytes(tensor.SerializeToString())

    def _varint(self) -> tuple[int, bytes]:
        value, encoded = 0, b""
        for shift in range(0, 70, 7):
            encoded += self._read(1)
            value |= (encoded[-1] & 0x7F) << shift
            if encoded[-1] < 0x80:
                return value, encoded
        raise ValueError("not protobuf")

    def _read(self, size: int) -> bytes:
        self._room -= size
        if self._room < 0:
            raise TooLargeError
        if self._streamed != self._position:  # only now, since a zip must unpack what is skipped
            self._stream.seek(self._position)
        data = self._stream.read(size)
        if len(data) < size:
            raise ValueError("cut short")
        self._position = self._streamed = self._position + size
        return data
