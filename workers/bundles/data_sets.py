"""Pairs the .pb files of a case's data sets with the model's inputs and outputs."""

import re
from pathlib import Path
from typing import Any

import onnx

from workers.bundles.files import DATA_SET, File, Files
from workers.bundles.protos import normalized, read_value, required_inputs, value_kind

INPUT = re.compile(rf"{DATA_SET}\d+/input_\d+\.pb")
OUTPUT = re.compile(rf"{DATA_SET}\d+/output_\d+\.pb")

Pairs = list[tuple[str, onnx.ValueInfoProto]]  # the name of a file, and what it holds


def pack_data_sets(files: Files, graph: onnx.GraphProto) -> tuple[list[dict[str, Any]], dict[str, File]]:
    """What the manifest says about each data set, and the files of them all."""
    folders = {match[1] for name in files.names if (match := re.match(rf"({DATA_SET}\d+)/", name))}
    if not folders:
        raise files.error("it has no test_data_set_0 folder with inputs and expected outputs")
    members = {}

    def pack(pairs: Pairs) -> list[dict[str, str]]:
        entries = [{"name": value.name, "file": name, "kind": value_kind(files, value)} for name, value in pairs]
        members.update({entry["file"]: normalized(files, entry["file"], entry["kind"]) for entry in entries})
        return entries

    data_sets = []
    for folder in sorted(folders, key=_number):
        expected = _pair_outputs(files, folder, graph)
        data_sets.append({"name": folder, "inputs": pack(pair_inputs(files, folder, graph)), "outputs": pack(expected)})
    return data_sets, members


def pack_inputs(files: Files, graph: onnx.GraphProto) -> dict[str, File]:
    """The files of data sets that have no expected outputs yet."""
    pairs = [pair for folder in folders_with_inputs(files) for pair in pair_inputs(files, folder, graph)]
    return {name: normalized(files, name, value_kind(files, value)) for name, value in pairs}


def folders_with_inputs(files: Files) -> list[str]:
    return sorted({name.partition("/")[0] for name in files.names if INPUT.fullmatch(name)}, key=_number)


def _pair_outputs(files: Files, folder: str, graph: onnx.GraphProto) -> Pairs:
    outputs = _numbered(files, folder, "output")
    if not outputs:
        raise files.error(f"{folder} has no expected outputs (output_0.pb)")
    surplus = [onnx.ValueInfoProto(name=Path(name).stem) for name in outputs[len(graph.output) :]]
    expected = _by_name(files, outputs, list(graph.output), list(graph.output))
    return expected or list(zip(outputs, [*graph.output, *surplus], strict=False))


def pair_inputs(files: Files, folder: str, graph: onnx.GraphProto) -> Pairs:
    inputs, required = _numbered(files, folder, "input"), required_inputs(graph)
    if (fed := _by_name(files, inputs, list(graph.input), required)) is not None:
        return fed
    if len(inputs) not in (len(required), len(graph.input)):
        raise files.error(f"the model takes {len(required)} inputs, but {folder} has {len(inputs)}")
    return list(zip(inputs, required if len(inputs) == len(required) else graph.input, strict=True))


def _by_name(
    files: Files, names: list[str], declared: list[onnx.ValueInfoProto], required: list[onnx.ValueInfoProto]
) -> Pairs | None:
    """Pairs files with the model's values, in the model's order, if the tensors' own names settle it."""
    if len(declared) < 2 or any(value_kind(files, value) != "tensor" for value in declared):
        return None
    named = {read_value(files, name, "tensor").name: name for name in names}
    pairs = [(named[value.name], value) for value in declared if value.name in named]
    return pairs if len(pairs) == len(names) and all(value.name in named for value in required) else None


def _numbered(files: Files, folder: str, role: str) -> list[str]:
    names = sorted((name for name in files.names if re.fullmatch(rf"{folder}/{role}_\d+\.pb", name)), key=_number)
    for position, name in enumerate(names):
        if _number(name) != position:
            raise files.error(f"{folder} has no {role}_{position}.pb")
    return names


def _number(name: str) -> int:
    return int(re.findall(r"\d+", name)[-1])
