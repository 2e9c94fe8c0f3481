"""Makes a bundle of a model, its tensors and its reference. The same content always gives the same bytes."""

import hashlib
import io
import json
import math
import zipfile
from dataclasses import dataclass, field, replace
from typing import Any

import onnx

from workers.bundles.data_sets import INPUT, pack_data_sets, pack_inputs
from workers.bundles.files import (
    DATA_SET,
    MIB,
    TENSOR_SUFFIXES,
    BundleError,
    File,
    Files,
    LargeFile,
    Source,
    as_file,
    source_files,
)
from workers.bundles.generating import Shapes, generate_inputs, inputs_in_words
from workers.bundles.inputs import InputFiles, match_inputs
from workers.bundles.loose import arrange_loose_tensors
from workers.bundles.protos import Model, array_file, read_model
from workers.bundles.signatures import check_reference, check_shapes, dtype_of, fit_inputs
from workers.harness.onnx_case import MANIFEST, MODEL, REFERENCE, REFERENCE_MODEL, SETTINGS
from workers.protocol import Against

PIECE = 2**18  # with larger ones, a zip is read at half the speed
LARGEST_BUNDLE = 8 * MIB  # of members; the largest are taken out until the rest fit


@dataclass(frozen=True)
class Notes:
    """What a manifest says about how the expected outputs are made. A plain case has none, which keeps its digest."""

    against: Against | None = None
    inputs: str = ""  # how they were generated, in words

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"inputs": self.inputs} if self.inputs else {}
        if self.against:
            chosen = self.against.model_dump(exclude_defaults=True, exclude={"source"})
            fields["against"] = {"kind": self.against.kind} | chosen
        return fields


NO_NOTES = Notes()


@dataclass(frozen=True)
class OnnxBundle:
    content: bytes = field(repr=False)
    rtol: float | None
    atol: float | None
    operators: list[str]
    files: dict[str, LargeFile]  # those that `content` only names, by their paths
    external_data: list[str]  # the paths of the model's, and of the reference model's
    finished: bool  # whether it has expected outputs
    has_inputs: bool
    against: Against | None
    model: onnx.ModelProto = field(compare=False, repr=False)  # without its weights, unless it is small

    @property
    def inputs(self) -> list[str]:
        return [value.name for value in self.model.graph.input]

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.model.graph.output]


def pack_case(
    source: Source,
    inputs: InputFiles = (),
    shapes: Shapes | None = None,
    against: Against | None = None,
    reference: Source | None = None,
) -> OnnxBundle:
    """Packs a folder, a zip, a model or uploaded files. The bundle is unfinished if they have no expected outputs.

    `inputs` or `shapes` take the place of the inputs that came with the model, and `against` that of the outputs.
    """
    if inputs and shapes:
        raise BundleError("Give either the inputs, or the shapes to generate them for.")
    files = source_files(source, alone=bool(inputs or shapes))
    notes, model = read_notes(files), read_model(files)
    against = against or (None if reference is None else Against(kind="model"))
    carried = Against(kind="model", name=REFERENCE_MODEL) if REFERENCE_MODEL in files.names else None
    notes = replace(notes, against=against or notes.against or carried)
    other = None
    if notes.against and notes.against.kind == "model":
        other = _reference_model(files, reference)
        check_reference(model.proto, other.proto)
        model = replace(model, members=model.members | {REFERENCE + name: file for name, file in other.members.items()})
        files.check_size(model.members.values())

    data = files.only(name for name in files.names if name not in model.members and not name.startswith(REFERENCE))
    if not (inputs or shapes):
        data = arrange_loose_tensors(data, model.proto.graph)
        kept = (name for name in data.names if not against or INPUT.fullmatch(name) or name == SETTINGS)
        return pack_files(data.only(kept), model, notes)
    if not against and _has_outputs(arrange_loose_tensors(data, model.proto.graph)):
        raise files.error("it has expected outputs for inputs of its own; name its model's file, or a reference")
    data, other_proto = data.only(data.names.keys() & {SETTINGS}), other.proto if other else None
    if shapes:
        tensors, origin = _generated_inputs(model.proto, other_proto, shapes)
    else:
        tensors, origin = _given_inputs(data, model.proto, other_proto, inputs), ""
    data.names |= {f"{DATA_SET}0/input_{number}.pb": tensor for number, tensor in enumerate(tensors)}
    return pack_files(data, model, replace(notes, inputs=origin))


def pack_files(files: Files, model: Model, notes: Notes = NO_NOTES, largest: float = LARGEST_BUNDLE) -> OnnxBundle:
    """Packs a model with tensors that are already in ONNX's test-data layout."""
    manifest, finished = notes.fields(), _has_outputs(files)
    if finished:
        manifest["data_sets"], tensors = pack_data_sets(files, model.proto.graph)
    else:
        tensors = pack_inputs(files, model.proto.graph)
    members = model.members | tensors
    if tolerances := read_tolerances(files):
        members[SETTINGS] = as_file(json.dumps(tolerances).encode())
    files.check_size(members.values())
    large = _take_out_large(files, members, largest)
    if large:
        manifest["files"] = {name: {"digest": file.digest, "size": file.size} for name, file in large.items()}
    if manifest:
        members[MANIFEST] = as_file(json.dumps(dict(sorted(manifest.items())), indent=1).encode())
    return OnnxBundle(
        content=_zipped(files, members),
        rtol=tolerances.get("rtol"),
        atol=tolerances.get("atol"),
        operators=model.operators,
        files=large,
        external_data=sorted(model.members.keys() - {MODEL, REFERENCE_MODEL}),
        finished=finished,
        has_inputs=any(map(INPUT.fullmatch, tensors)),
        against=notes.against,
        model=model.proto,
    )


def read_notes(files: Files) -> Notes:
    """Those of a case that was packed before. All else in its manifest is made anew from its files."""
    if MANIFEST not in files.names:
        return NO_NOTES
    try:
        manifest = json.loads(files.read(MANIFEST))
        against = Against(**manifest["against"]) if "against" in manifest else None
        notes, named = Notes(against, manifest.get("inputs", "")), list(manifest.get("files", []))
        texts = [notes.inputs, *((against.name, against.device) if against else ())]
        if (against and against.source) or not all(text.isprintable() and len(text) < 1000 for text in texts):
            raise ValueError
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise files.error(f"{MANIFEST} is not as Allclose wrote it; leave it out") from None
    if missing := [name for name in named if str(name) not in files.names]:
        raise files.error(f"it lacks {missing[0]}, which its {MANIFEST} names")
    return notes


def _reference_model(files: Files, source: Source | None) -> Model:
    if source is not None:
        return read_model(source_files(source, alone=True))
    if REFERENCE_MODEL not in files.names:
        raise files.error(f"it is to be compared with another model, and has no {REFERENCE_MODEL}")
    return read_model(replace(files.within(REFERENCE), label="The reference model"))


def _given_inputs(
    files: Files, model: onnx.ModelProto, reference: onnx.ModelProto | None, inputs: InputFiles
) -> list[File]:
    types, tensors = {value.name: dtype_of(value) for value in model.graph.input}, []
    for name, array in match_inputs(model, inputs, reference).items():
        if types[name] is None or types[name] == array.native_type:
            tensors.append(array.as_tensor(files, name))
        else:  # it has the reference model's type
            files.spend(array.content.size)
            tensors.append(array_file(name, fit_inputs(model, {name: array.load()})[name]))
    return tensors


def _generated_inputs(
    model: onnx.ModelProto, reference: onnx.ModelProto | None, shapes: Shapes
) -> tuple[list[File], str]:
    """Also says in words how they were made."""
    arrays = generate_inputs(model, shapes)
    fed = [value for value in reference.graph.input if value.name in arrays] if reference else []
    check_shapes(((f"The generated {v.name}", arrays[v.name].shape, v) for v in fed), "the reference model's")
    return [array_file(name, array) for name, array in arrays.items()], inputs_in_words(arrays)


def _has_outputs(files: Files) -> bool:
    """Or anything that could be meant as them, since a reference's must never silently take their place."""
    return not all(INPUT.fullmatch(name) for name in files.names if name.endswith(TENSOR_SUFFIXES) or "/output" in name)


def _take_out_large(files: Files, members: dict[str, File], largest: float) -> dict[str, LargeFile]:
    large, left = {}, sum(file.size for file in members.values())
    for name in sorted(members, key=lambda name: (-members[name].size, name)):
        if left <= largest:
            break
        large[name] = file = _hashed(files, name, members.pop(name))
        left -= file.size
    return dict(sorted(large.items()))


def _hashed(files: Files, name: str, file: File) -> LargeFile:
    if isinstance(file, LargeFile):
        return file
    digest, size = hashlib.sha256(), 0
    with files.reading(name), file.open() as stream:
        while piece := stream.read(PIECE):
            digest.update(piece)
            size += len(piece)
    if size != file.size:
        raise files.error(f"{name} has {size:,} bytes where {file.size:,} were announced; is it still being written?")
    return LargeFile(size, file.open, digest.hexdigest())


def _zipped(files: Files, members: dict[str, File]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # stored, since compressors differ from version to version
        for name, file in sorted(members.items()):
            entry = zipfile.ZipInfo(name)
            entry.create_system, entry.external_attr = 3, 0o100644 << 16
            with files.reading(name), file.open() as stream:
                archive.writestr(entry, stream.read(file.size))
    return buffer.getvalue()


def read_tolerances(files: Files) -> dict[str, float]:
    if SETTINGS not in files.names:
        return {}
    try:
        settings = json.loads(files.read(SETTINGS))
        tolerances = {name: float(settings[name]) for name in ("rtol", "atol") if settings.get(name) is not None}
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        raise files.error(f"{SETTINGS} is not a JSON object with numbers for rtol and atol") from None
    if not all(0 <= value < math.inf for value in tolerances.values()):
        raise files.error(f"the tolerances in {SETTINGS} must be finite, and zero or more")
    return tolerances
