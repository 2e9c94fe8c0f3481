"""Puts tensors as people have them, in .pb, .npy and .npz files beside a model, into ONNX's test-data layout."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import onnx

from workers.bundles.arrays import StoredArray, arrays_in
from workers.bundles.files import DATA_SET, TENSOR_SUFFIXES, BundleError, File, Files
from workers.bundles.inputs import check_type
from workers.bundles.protos import read_value, required_inputs, value_kind
from workers.bundles.signatures import check_shapes, dtype_of

IN_PLACE = re.compile(rf"{DATA_SET}\d+/(input|output)_\d+\.pb")
FOLDER = re.compile(rf"({DATA_SET}\d+)?")
ROLES = {
    "input": re.compile(r"(?i)(?<![a-z])(in|inputs?|feeds?)(?![a-z])"),
    "output": re.compile(r"(?i)(?<![a-z])(out|outputs?|expected|golden|ref|reference)(?![a-z])"),
}


@dataclass(frozen=True)
class LooseTensor:
    file: str
    name: str  # its key in an .npz, or else the stem of its file
    array: StoredArray | None = None  # None for a .pb

    def __str__(self) -> str:
        return str(self.array or self.file)


def arrange_loose_tensors(files: Files, graph: onnx.GraphProto) -> Files:
    """Nothing is guessed: a tensor that fed the wrong input would look like a bug."""
    names = [
        name for name in files.names if name.endswith(TENSOR_SUFFIXES) and FOLDER.fullmatch(posixpath.dirname(name))
    ]
    if not names or any(map(IN_PLACE.fullmatch, files.names)):
        return files
    data_sets: dict[str, list[LooseTensor]] = {}
    for name in sorted(names):
        data_sets.setdefault(posixpath.dirname(name) or f"{DATA_SET}0", []).extend(_tensors_in(files, name))
    made = {
        f"{folder}/{role}_{position}.pb": file
        for folder, tensors in data_sets.items()
        for role, given in _by_role(files, tensors, graph).items()
        for position, file in enumerate(_as_protos(files, _paired(files, given, graph, role), role))
    }
    return replace(files, names={name: file for name, file in files.names.items() if name not in names} | made)


def _tensors_in(files: Files, file: str) -> list[LooseTensor]:
    if file.endswith(".pb"):
        return [LooseTensor(file, posixpath.basename(file).removesuffix(".pb"))]
    with _naming_the_case(files):
        arrays = arrays_in(file, files.names[file])
    files.unpack(sum(array.content.size for array in arrays) - files.names[file].size)
    return [LooseTensor(file, array.name, array) for array in arrays]


@contextmanager
def _naming_the_case(files: Files) -> Iterator[None]:
    """One command may add many cases."""
    try:
        yield
    except BundleError as error:
        raise error if str(error).startswith(f"{files.label} is ") else files.error(str(error).rstrip(".")) from None


def _by_role(files: Files, tensors: list[LooseTensor], graph: onnx.GraphProto) -> dict[str, list[LooseTensor]]:
    declared = {value.name: "output" for value in graph.output} | {value.name: "input" for value in graph.input}
    roles: dict[str, list[LooseTensor]] = {}
    for tensor in tensors:
        role = declared.get(tensor.name) or _role_in(tensor.name) or _role_in(posixpath.basename(tensor.file))
        if role is None and tensor.array is None:
            tensor = replace(tensor, name=read_value(files, tensor.file, "tensor").name)
            role = declared.get(tensor.name)
        if role is None:
            known = ", ".join(value.name for value in [*required_inputs(graph), *graph.output][:10])
            raise files.error(f"name {tensor} as in input_0 or output_0, or as the model does ({known})")
        roles.setdefault(role, []).append(tensor)
    return roles


def _role_in(name: str) -> str | None:
    roles = [role for role, words in ROLES.items() if words.search(name)]
    return roles[0] if len(roles) == 1 else None


def _paired(
    files: Files, tensors: list[LooseTensor], graph: onnx.GraphProto, role: str
) -> Sequence[tuple[LooseTensor, onnx.ValueInfoProto]]:
    """In the model's order: by name when all the names fit, and by number otherwise."""
    declared = list(graph.input if role == "input" else graph.output)
    required = required_inputs(graph) if role == "input" else declared
    own = {str(tensor): _own_name(files, tensor, declared, role) for tensor in tensors}
    named = {own[str(tensor)]: tensor for tensor in tensors}
    pairs = [(named[value.name], value) for value in declared if value.name in named]
    if len(pairs) == len(tensors) and all(value.name in named for value in required):
        return pairs
    given = ", ".join(map(str, tensors[:10]))
    if len(tensors) not in (len(required), len(declared)):
        raise files.error(f"the model has {len(required)} {role}s, but came with {len(tensors)} ({given})")
    numbered = {int(found[1]): each for each in tensors if (found := re.search(r"(\d{1,9})$", each.name))}
    first = min(numbered, default=0)
    if len(tensors) > 1:
        if first > 1 or sorted(numbered) != list(range(first, first + len(tensors))):
            names = ", ".join(value.name for value in required[:10])
            raise files.error(f"number the {role}s ({given}) from 0, or name them as the model does ({names})")
        tensors = [numbered[number] for number in sorted(numbered)]
    pairs = list(zip(tensors, required if len(tensors) == len(required) else declared, strict=True))
    for position, (tensor, value) in enumerate(pairs):
        name = own[str(tensor)]
        # Keras counts its own input_1 from 1, so beside an input_0 that name is only a number.
        if name not in (None, value.name) and not name == tensor.name == f"{role}_{position}":
            raise files.error(f"{tensor} is named for {name}, but stands in the place of {value.name}; name them all")
    return pairs


def _own_name(files: Files, tensor: LooseTensor, declared: list[onnx.ValueInfoProto], role: str) -> str | None:
    """The model's name for it: the one inside a .pb, its own, or that with a word such as "input" taken off."""
    names = [tensor.name, ROLES[role].sub("", tensor.name, count=1).strip("_-. ")]
    if names[1].isdecimal():  # models that PyTorch exported have values named 0, 1 and so on
        names.pop()
    if tensor.array is None and all(value_kind(files, value) == "tensor" for value in declared):
        names.insert(0, read_value(files, tensor.file, "tensor").name)
    return next((name for name in names if any(value.name == name for value in declared)), None)


def _as_protos(files: Files, pairs: Sequence[tuple[LooseTensor, onnx.ValueInfoProto]], role: str) -> list[File]:
    arrays = [(tensor.array, declared) for tensor, declared in pairs if tensor.array]
    with _naming_the_case(files):
        for array, declared in arrays:
            is_more_precise = array.native_type == np.float64 and "float" in str(dtype_of(declared))
            if not (role == "output" and is_more_precise):
                check_type(array, declared, role)
        if role == "input":
            check_shapes((array, array.shape, declared) for array, declared in arrays)
        return [
            tensor.array.as_tensor(files, declared.name) if tensor.array else files.names[tensor.file]
            for tensor, declared in pairs
        ]
