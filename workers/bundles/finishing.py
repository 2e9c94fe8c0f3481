"""Gives an unfinished bundle its expected outputs. A runner makes them, and the tracker adds them to its own copy."""

import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import onnx
from onnx import numpy_helper

from workers.bundles.data_sets import INPUT, OUTPUT, folders_with_inputs, pair_inputs
from workers.bundles.files import DATA_SET, Files, LargeFile, Source, archive_files, as_file, source_files
from workers.bundles.packing import OnnxBundle, pack_files, read_notes, read_tolerances
from workers.bundles.protos import PROTOS, encode_value, read_model, value_kind
from workers.bundles.signatures import Values, fit_outputs
from workers.harness.onnx_case import MANIFEST, MODEL, REFERENCE, SETTINGS
from workers.shared.manifest import read_manifest

DECODERS: dict[str, Any] = {
    "tensor": numpy_helper.to_array,
    "sequence": numpy_helper.to_list,
    "optional": numpy_helper.to_optional,
}


@dataclass(frozen=True)
class Unfinished:
    model: onnx.ModelProto  # without its weights, unless it is small
    data_sets: list[Values]  # the inputs of each; none if they are still to be generated
    tolerances: dict[str, float]
    inputs: str  # where they came from, in words


def read_unfinished(case: Source) -> Unfinished:
    """From a folder that `lay_out` made, or from a bundle that names no large files."""
    files = source_files(case)
    model = read_model(files).proto

    def read(name: str, declared: onnx.ValueInfoProto) -> Any:
        kind = value_kind(files, declared)
        with files.names[name].open() as stream:
            return DECODERS[kind](PROTOS[kind].FromString(stream.read()))

    fed = [pair_inputs(files, data_set, model.graph) for data_set in folders_with_inputs(files)]
    data_sets = [{value.name: read(name, value) for name, value in pairs} for pairs in fed]
    return Unfinished(model, data_sets, read_tolerances(files), read_notes(files).inputs or "the given inputs")


def finish(
    folder: Path,
    expected: Sequence[Values],
    result: Path | IO[bytes],
    inputs: Sequence[Values] = (),
    tolerances: Mapping[str, float] | None = None,
) -> None:
    """Writes a zip of what the case in `folder` lacks: each data set's outputs, and its `inputs` if it had none."""
    files = source_files(folder)
    model = read_model(files).proto
    given = folders_with_inputs(files)
    with zipfile.ZipFile(result, "w") as archive:
        archive.writestr(SETTINGS, json.dumps(dict(tolerances or {})))
        for number, outputs in enumerate(expected):
            data_set = given[number] if given else f"{DATA_SET}{number}"
            fed = inputs[number] if inputs and not given else {}
            roles = (("input", model.graph.input, fed), ("output", model.graph.output, fit_outputs(model, outputs)))
            for role, declared, values in roles:
                for index, value in enumerate(value for value in declared if value.name in values):
                    archive.writestr(f"{data_set}/{role}_{index}.pb", encode_value(value, values[value.name]))


def check_finished(result: Path | bytes, unfinished: bytes, open_file: Callable[[str], IO[bytes]]) -> OnnxBundle:
    """The whole case, from the zip that a runner sent. `open_file` opens a stored large file by its digest.

    Only what the case lacked is taken from the runner, so the model, the inputs and the tolerances stay as approved.
    """
    files, sent = archive_files(as_file(unfinished)), replace(archive_files(as_file(result)), label="The result")
    for name, large in read_manifest(unfinished).get("files", {}).items():
        files.names[name] = LargeFile(large["size"], partial(open_file, large["digest"]), large["digest"])
    _check_named_files(sent, files)
    model, given = read_model(files), folders_with_inputs(files)
    others = {name: file for name, file in files.names.items() if name.startswith(REFERENCE)}
    tensors = {name: file for name, file in files.names.items() if INPUT.fullmatch(name)} | {
        name: file
        for name, file in sent.names.items()
        if OUTPUT.fullmatch(name) or (INPUT.fullmatch(name) and not given)
    }
    tolerances = as_file(json.dumps(read_tolerances(sent) | read_tolerances(files)).encode())
    data = Files(sent.label, tensors | {SETTINGS: tolerances})
    bundle = pack_files(data, replace(model, members=model.members | others), read_notes(files))
    data_sets = read_manifest(bundle.content).get("data_sets", [])
    if {len(data_set["outputs"]) for data_set in data_sets} != {len(model.proto.graph.output)}:
        raise sent.error(f"it does not have one expected output for each output of {MODEL}")
    return bundle


def _check_named_files(sent: Files, stored: Files) -> None:
    """A runner that could name any digest could read another project's files."""
    known = {name: file.digest for name, file in stored.names.items() if isinstance(file, LargeFile)}
    try:
        named = json.loads(sent.read(MANIFEST)).get("files", {}) if MANIFEST in sent.names else {}
        foreign = [name for name, file in named.items() if known.get(name) != file["digest"]]
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        raise sent.error(f"{MANIFEST} is not as Allclose wrote it") from None
    if foreign:
        raise sent.error(f"it names a large file, {foreign[0]}, that the case does not have")
