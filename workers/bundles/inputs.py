"""A model's inputs, from the .npz and .npy files that a person names. Nothing is guessed, and nothing is converted."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import onnx

from workers.bundles.arrays import StoredArray, arrays_in
from workers.bundles.files import BundleError, Uploads, as_file
from workers.bundles.protos import required_inputs
from workers.bundles.signatures import (
    Values,
    check_shapes,
    describe,
    dtype_of,
    fit_inputs,
    listed,
    type_in_words,
    what_it_takes,
)

InputFiles = Sequence[Path | tuple[str, Path]] | Uploads  # an .npy may come with the name of its input


def read_inputs(model: onnx.ModelProto, paths: InputFiles, reference: onnx.ModelProto | None = None) -> Values:
    """Arrays by name, in the model's types. They may also come in the types of a reference model."""
    return fit_inputs(model, {name: array.load() for name, array in match_inputs(model, paths, reference).items()})


def match_inputs(
    model: onnx.ModelProto, paths: InputFiles, reference: onnx.ModelProto | None = None
) -> dict[str, StoredArray]:
    """The array for each input, in the model's order, after checking their names, types and shapes."""
    graph, arrays = model.graph, _by_name(model.graph, list(_arrays(paths)))
    declared = {value.name: value for value in graph.input}
    unknown = [array for name, array in arrays.items() if name not in declared]
    missing = [value.name for value in required_inputs(graph) if value.name not in arrays]
    if unknown or missing:
        problems = [f"has no input named {listed(name for name in arrays if name not in declared)}"] if unknown else []
        problems += [f"was given no {listed(missing)}"] if missing else []
        files = listed(dict.fromkeys(array.file for array in unknown or arrays.values()))
        where = f" (in {files})" if files else ""
        raise BundleError(f"The model {' and '.join(problems)}{where}. It takes {what_it_takes(graph)}.")
    others = {value.name: value for value in reference.graph.input} if reference else {}
    for name, array in arrays.items():
        if name not in others or array.native_type != dtype_of(others[name]):
            check_type(array, declared[name])
    for owner, values in (("the", declared), ("the reference model's", others)):
        check_shapes([(array, array.shape, values[name]) for name, array in arrays.items() if name in values], owner)
    return {name: arrays[name] for name in declared if name in arrays}


def check_type(array: StoredArray, declared: onnx.ValueInfoProto, role: str = "input") -> None:
    """numpy makes float64 and int64 unasked, and the backend would be blamed for refusing them."""
    dtype = dtype_of(declared)
    if declared.type.WhichOneof("value") not in ("tensor_type", None):
        raise BundleError(f"{array} holds an array, but the {role} {declared.name} is a {describe(declared)}.")
    if dtype is not None and array.native_type != dtype:
        both = f"{type_in_words(array.dtype)}, but the {role} {declared.name} is {type_in_words(dtype)}"
        remedy = f"; save it with astype(np.{dtype.name})" if dtype.kind in "biuf" and dtype.isbuiltin == 1 else ""
        raise BundleError(f"{array} holds {both}{remedy}.")


def _arrays(paths: InputFiles) -> Iterator[tuple[str, StoredArray]]:
    """Each with the name that a person gave for it, if any."""
    if isinstance(paths, Mapping):
        files = [("", name, content) for name, content in paths.items()]
    else:
        pairs = [path if isinstance(path, tuple) else ("", path) for path in paths]
        files = [(given, str(path), path) for given, path in pairs]
    for given, name, content in files:
        if isinstance(content, Path) and not content.is_file():
            raise BundleError(f"There is no file {name}.")
        arrays = arrays_in(name, as_file(content))
        if given and len(arrays) != 1:
            raise BundleError(f"{name} holds {len(arrays)} arrays, so it cannot be the one input {given}.")
        yield from ((given, array) for array in arrays)


def _by_name(graph: onnx.GraphProto, arrays: list[tuple[str, StoredArray]]) -> dict[str, StoredArray]:
    required = [value.name for value in required_inputs(graph)]
    names = [given or array.name for given, array in arrays]
    has_no_name = len(arrays) == 1 and not arrays[0][0] and arrays[0][1].key is None  # one .npy, called anything
    is_in_order = names == [f"arr_{number}" for number in range(len(names))]  # from np.savez(file, a, b)
    if len(names) == len(required) and (has_no_name or is_in_order) and not any(v.name in names for v in graph.input):
        names = required
    named: dict[str, StoredArray] = {}
    for name, (_, array) in zip(names, arrays, strict=True):
        if named.setdefault(name, array) is not array:
            raise BundleError(f"The input {name} is given twice: as {named[name]}, and as {array}.")
    return named
