"""Checks a case's model with its external data, and puts its tensors in the one form that the harness reads."""

import math
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import helper, numpy_helper

from workers.bundles.files import (
    DATA_SET,
    LFS_POINTER,
    MAX_PARSED,
    MIB,
    File,
    Files,
    LargeFile,
    as_file,
    is_hidden,
    model_among,
    source_files,
    spliced,
)
from workers.bundles.skimming import TooLargeError, skim
from workers.harness.onnx_case import MANIFEST, MODEL, REFERENCE, SETTINGS
from workers.harness.tensors import NARROW_TYPES, NUMPY_TYPES, field_header

PROTOS: dict[str, Any] = {"tensor": onnx.TensorProto, "sequence": onnx.SequenceProto, "optional": onnx.OptionalProto}
SMALL_MODEL = 8 * MIB  # a larger one is never parsed whole
SMALL_TENSOR = 64 * 1024  # likewise
LARGEST_PROTOBUF = 2**31
RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
RESERVED = re.compile(rf"({MODEL}|{MANIFEST}|{SETTINGS}|{REFERENCE}?|{DATA_SET}\d+)(/.*)?")


@dataclass(frozen=True)
class Model:
    proto: onnx.ModelProto  # without its weights, unless it is small
    operators: list[str]
    members: dict[str, File]  # model.onnx and the external data


def read_model(files: Files) -> Model:
    """onnx's checker is not asked: runtimes load models that it refuses, and those have bugs too."""
    name = _model_name(files)
    file = files.names[name]
    proto = _parse_model(files, name)
    if file.size <= SMALL_MODEL and not isinstance(file, LargeFile):
        file = as_file(proto.SerializeToString(deterministic=True))
    operators, members = set(), {MODEL: file}
    for part in _parts(proto):
        if isinstance(part, onnx.NodeProto):
            operators.add(str(part.op_type))
        elif isinstance(part, onnx.TensorProto) and part.data_location == onnx.TensorProto.EXTERNAL:
            location, data, _, _ = _external_data(files, part, "")
            if location == name or RESERVED.fullmatch(location):
                raise files.error(f"the external data {location} has a name that a case needs for its own files")
            members[location] = data
    files.check_size(members.values())
    return Model(proto, sorted(operators), members)


def read_graph(path: Path) -> onnx.ModelProto:
    """A model without its weights. Its external data is checked, and those of its own file become external data there.

    Only weights that are not stored as raw bytes stay inside, such as those in int32_data.
    """
    files = source_files(path, alone=True)
    name = _model_name(files)
    proto = _parse_model(files, name, location=path.name)
    for part in _parts(proto):
        is_external = isinstance(part, onnx.TensorProto) and part.data_location == onnx.TensorProto.EXTERNAL
        if is_external and _place(part).get("location") != path.name:
            _external_data(files, part, "")
    return proto


def _model_name(files: Files) -> str:
    if name := model_among(files.names):
        return name
    models = ", ".join(sorted(name for name in files.names if name.endswith(".onnx"))[:5])
    raise files.error(f"it has no {MODEL}" + (f"; name one of its models ({models})" if models else ""))


def _parse_model(files: Files, name: str, location: str = "") -> onnx.ModelProto:
    file = files.names[name]
    files.check_size([file])
    if file.size > LARGEST_PROTOBUF:
        raise files.error(f"{name} is too large for an ONNX file (at most 2 GiB); save its weights as external data")
    if location or file.size > SMALL_MODEL:
        proto = _parse(files, name, onnx.ModelProto, "model", location, file.size if location else MAX_PARSED)
    else:
        proto = _parse(files, name, onnx.ModelProto, "model")
    if not (proto.ir_version and proto.graph.output and proto.opset_import):
        raise files.error(f"{name} is not a whole ONNX model")
    if any(isinstance(value.name, bytes) for value in (*proto.graph.input, *proto.graph.output)):
        raise files.error(f"{name} has an input or an output whose name is not UTF-8")
    model: onnx.ModelProto = proto
    return model


def required_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    constants = {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in constants]


def value_kind(files: Files, declared: onnx.ValueInfoProto) -> str:
    kind = (declared.type.WhichOneof("value") or "tensor").removesuffix("_type")
    if kind not in PROTOS or declared.type.sequence_type.elem_type.HasField("map_type"):
        raise files.error(f"{declared.name} is not a tensor, a sequence of tensors or an optional")
    return kind


def read_value(files: Files, name: str, kind: str) -> Any:
    """The raw bytes of a large tensor are left in its file, as its external data."""
    if kind == "tensor" and files.names[name].size > SMALL_TENSOR:
        return _parse(files, name, onnx.TensorProto, kind, posixpath.basename(name), MAX_PARSED)
    return _parse(files, name, PROTOS[kind], kind)


def normalized(files: Files, name: str, kind: str) -> File:
    """The value with every tensor in it as raw bytes or strings, and with no external data."""
    if isinstance(files.names[name], LargeFile):  # it was packed before
        return files.names[name]
    value = read_value(files, name, kind)
    value.DiscardUnknownFields()
    for tensor in [part for part in _parts(value) if isinstance(part, onnx.TensorProto)]:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            location, data, offset, length = _external_data(files, tensor, posixpath.dirname(name))
            if tensor is value and length > SMALL_TENSOR // 2 and length == _raw_size(tensor):
                return tensor_file(tensor.name, tensor.data_type, list(tensor.dims), data, offset)
            files.spend(length)
            with files.reading(location), spliced(b"", data, offset, length).open() as stream:
                tensor.raw_data = stream.read()
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
        else:
            files.spend(min(_raw_size(tensor) or 0, 8 * tensor.ByteSize()))
        try:
            array = numpy_helper.to_array(tensor)
            if array.shape != tuple(tensor.dims):
                raise ValueError("its shape is wrong")
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
        except Exception as error:
            raise files.error(f"{name} is not a whole ONNX tensor ({error})") from None
    return as_file(value.SerializeToString())


def tensor_file(name: str, element_type: int, shape: list[int], data: File, offset: int) -> File:
    """A TensorProto, exactly as onnx would write it, whose raw bytes stay in another file until it is read."""
    tensor = onnx.TensorProto(dims=shape, data_type=element_type, name=name or None)
    length = _raw_size(tensor) or 0
    return spliced(tensor.SerializeToString() + field_header(RAW_DATA, length), data, offset, length)


def array_file(name: str, array: Any) -> File:
    """As a TensorProto. Protobuf would make two more copies of a large one."""
    element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    if element_type not in NUMPY_TYPES:
        return as_file(numpy_helper.from_array(array, name).SerializeToString())
    return tensor_file(name, element_type, list(array.shape), as_file(array.tobytes()), 0)


def encode_value(declared: onnx.ValueInfoProto, value: Any) -> bytes:
    """An array, a list of them or None, as the file of a data set."""
    if declared.type.HasField("optional_type"):
        encode: Any = numpy_helper.from_optional
    else:
        encode = numpy_helper.from_list if isinstance(value, list) else numpy_helper.from_array
    return bytes(encode(value, declared.name).SerializeToString())


def _raw_size(tensor: onnx.TensorProto) -> int | None:
    """None for strings, for types that only a newer onnx has, and for a shape that is none."""
    if any(length < 0 for length in tensor.dims):
        return None
    if tensor.data_type in NARROW_TYPES:
        return (math.prod(tensor.dims) * NARROW_TYPES[tensor.data_type].bits + 7) // 8
    if tensor.data_type in NUMPY_TYPES:
        return int(math.prod(tensor.dims) * np.dtype(NUMPY_TYPES[tensor.data_type]).itemsize)
    return None


def _parse(files: Files, name: str, proto: Any, noun: str, location: str = "", room: int = 0) -> Any:
    """Whole, unless it is given `room` to skim."""
    with files.reading(name):
        try:
            return skim(files.names[name], proto, room, location) if room else proto.FromString(files.read(name))
        except TooLargeError:
            problem = f"is too large (at most {room // MIB} MiB, besides raw tensor data)"
        except (DecodeError, ValueError, RecursionError):
            problem = _pointer_problem(files.names[name]) or f"is not an ONNX {noun}, or is cut short"
    raise files.error(f"{name} {problem}")


def _pointer_problem(file: File) -> str:
    return "is only a Git LFS pointer; fetch the file with `git lfs pull`" if file.starts_with(LFS_POINTER) else ""


def _parts(message: Any) -> Iterator[Any]:
    """The message and all within it: subgraphs, functions and attributes too."""
    yield message
    if isinstance(message, onnx.TensorProto | onnx.ValueInfoProto):
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _parts(child)


def _place(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: str(entry.value) for entry in tensor.external_data}


def _external_data(files: Files, tensor: onnx.TensorProto, folder: str) -> tuple[str, File, int, int]:
    """The name of the file that holds a tensor's data, that file, and the data's offset and length."""
    place = _place(tensor)
    given = place.get("location", "")
    if given.startswith("/") or ".." in given.split("/") or "\0" in given:
        raise files.error(f"the external data {given} lies outside the folder")
    location = posixpath.normpath(posixpath.join(folder, given))
    if given and is_hidden(location):  # a stranger's model, saved in a home folder, could name .ssh/id_rsa
        raise files.error(f"the external data {location} is a hidden file, or lies in a hidden folder")
    file = files.find(location) if given else None
    if file is None:
        raise files.error(f"the external data {location} is missing")
    try:
        offset = int(place.get("offset", 0))
        length = int(place["length"]) if "length" in place else _raw_size(tensor) or 0
    except ValueError:
        offset = length = -1
    if min(offset, length) < 0:
        raise files.error(f"the offset or the length of {tensor.name} in {location} is not a size")
    if offset + length > file.size:
        with files.reading(location):
            problem = _pointer_problem(file)
        problem = problem or f"is cut short: it has {file.size:,} bytes, and {tensor.name} ends at {offset + length:,}"
        raise files.error(f"the external data {location} {problem}")
    return location, file, offset, length
