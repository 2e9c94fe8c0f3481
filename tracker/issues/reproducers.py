"""Making reproducers from models, scripts and commands.

Reading and checking one may be slow, so it gives a NewReproducer, which is quick to store in a transaction.
"""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.db import transaction

from tracker.base.errors import UserError
from tracker.base.text import clean, to_json
from tracker.conformance import Suite
from tracker.issues import storing
from tracker.issues.model_setup import ModelSetup
from tracker.models import Attachment, Project, Reproducer
from tracker.models.blobs import put
from tracker.models.store import Content, InMemory
from tracker.reports.code import adjust_if_broken
from tracker.security.masking import without_secrets
from workers.protocol import ONNX_ATOL, ONNX_RTOL, ReproducerKind
from workers.shared.scripts import Header, HeaderError, read_header, with_header

if TYPE_CHECKING:
    from workers.bundles import OnnxBundle, Source

LARGEST_SCRIPT = 2**20
MODEL_SUFFIXES = (".onnx", ".zip", ".pb", ".npy", ".npz")

Names = tuple[Sequence[str], Sequence[str]]  # of a model's inputs, and of its outputs


@dataclass(frozen=True)
class NewReproducer:
    """A reproducer that has been checked, and is not stored yet."""

    kind: ReproducerKind
    content: bytes
    operators: tuple[str, ...] = ()
    origin: str = ""
    # What it comes with, for a case that has no tolerance yet.
    rtol: float | None = None
    atol: float | None = None
    needs_reference: bool = False
    never_by_maintainer: bool = False  # edited or cut from a stranger's, though a maintainer may hand it in
    files: Mapping[str, bytes] = field(default_factory=dict)  # that a script's header names, by digest
    large_files: Mapping[str, Content] = field(default_factory=dict)  # that a model's bundle names, by path
    against: dict[str, Any] | None = None  # as in Reproducer
    names: Names | None = None
    external_data: Sequence[str] = ()  # the files that a model took along

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def put_files(self) -> None:
        """Copies what is large to the store. Call it before the transaction, or `store` has to do that within it."""
        storing.put_large([*map(InMemory, (self.content, *self.files.values())), *self.large_files.values()])

    @transaction.atomic(savepoint=False)
    def store(self, by_maintainer: bool = False) -> Reproducer:
        digest = put(self.content).digest
        details = {
            "size": len(self.content),
            "command": self.content.decode() if self.kind is ReproducerKind.COMMAND else "",
            "operators": clean(f" {' '.join(self.operators)} ") if self.operators else "",
            "origin": self.origin,
            "against": self.against,
            "rtol": self.rtol,
            "atol": self.atol,
            "needs_reference": self.needs_reference,
            "by_maintainer": by_maintainer and not self.never_by_maintainer,
        }
        stored, _ = Reproducer.objects.get_or_create(kind=self.kind, blob_id=digest, defaults=details)
        storing.attach(stored, self._files_by_path())
        if details["by_maintainer"] and not stored.by_maintainer:
            stored.by_maintainer = True
            stored.save(update_fields=["by_maintainer"])
        return stored

    def _files_by_path(self) -> Mapping[str, Content]:
        """An edited script comes without its files, and keeps those that are stored. It gets none of a model's."""
        if self.kind is not ReproducerKind.SCRIPT:
            return self.large_files
        files: dict[str, Content] = {}
        for path, digest in (header_of(self.content) or Header()).files.items():
            if digest in self.files:
                files[path] = InMemory(self.files[digest])
            elif known := Attachment.objects.filter(blob=digest, reproducer__kind=self.kind).first():
                files[path] = known.blob
            else:
                raise UserError(f"The script's header names the file {path}, which is not stored here.")
        return files

    def completed(self) -> "NewReproducer":
        """With the expected outputs that a runner has made for it, if it needed some and one has."""
        digest = self.digest if self.needs_reference else None
        bare = digest and Reproducer.objects.filter(kind=self.kind, blob_id=digest).first()
        if not (bare and (whole := bare.completed)):
            return self
        content = whole.blob.read()
        made = replace(self, content=content, large_files={}, needs_reference=False)  # its files are stored already
        return replace(made, origin=whole.origin, rtol=whole.rtol, atol=whole.atol)


def from_onnx(source: "Source", origin: str = "", setup: ModelSetup | None = None) -> NewReproducer:
    """From a model with its tensors, in a folder, in a zip or as files by name, or from a bare model.

    `origin` says where its expected outputs come from. A runner is to make them if it has none, or if `setup` says so.
    """
    from workers.experiments.reference import CannotCompleteError, check_completable  # onnx takes a second to import

    bundle = (setup or ModelSetup()).pack(source)
    try:
        if not bundle.finished:
            check_completable(bundle.model, bundle.has_inputs)
    except CannotCompleteError as error:
        raise no_reference(source if isinstance(source, Path) else "The model", str(error)) from error
    return _from_bundle(bundle, origin)


def _from_bundle(bundle: "OnnxBundle", origin: str) -> NewReproducer:
    against = bundle.against if bundle.against and bundle.against.kind != "reference" else None
    new = NewReproducer(
        ReproducerKind.ONNX,
        bundle.content,
        tuple(bundle.operators),
        needs_reference=not bundle.finished,
        large_files=bundle.files,
        against=to_json(against.model_dump(exclude_defaults=True)) if against else None,
        names=(bundle.inputs, bundle.outputs),
        external_data=bundle.external_data,
    )
    if not bundle.finished:
        return new
    rtol = ONNX_RTOL if bundle.rtol is None else bundle.rtol
    atol = ONNX_ATOL if bundle.atol is None else bundle.atol
    return replace(new, origin=origin, rtol=rtol, atol=atol)


def names_in(model: Reproducer) -> Names | None:
    """Those of a stored model, once it has expected outputs."""
    from workers.shared.manifest import read_manifest  # imports numpy

    for data_set in read_manifest(model.blob.read()).get("data_sets", []):
        return [each["name"] for each in data_set["inputs"]], [each["name"] for each in data_set["outputs"]]
    return None


def no_reference(model: object, problem: str) -> UserError:
    return UserError(f"{model} has no expected outputs, and none can be made: {problem.rstrip('.')}.")


def store_reference(bare: Reproducer, content: Path, origin: str) -> None:
    """Store the expected outputs that a runner made. The first to arrive stay, so that the test never changes."""
    from workers.bundles import BundleError, check_finished

    try:
        bundle = check_finished(content, bare.blob.read(), storing.open_file)
    except BundleError as error:
        raise UserError(str(error)) from error
    received = _from_bundle(bundle, clean(without_secrets(origin), 300) or "made by a runner")
    received.put_files()
    with transaction.atomic():
        whole = received.store(bare.by_maintainer)
        Reproducer.objects.filter(pk=whole.pk).update(rtol=received.rtol, atol=received.atol)
        Reproducer.objects.filter(pk=bare.pk, completed=None).update(completed=whole)


def conformance_suite(project: Project) -> Suite:
    return Suite(project.onnx_version, settings.HOME / "conformance")


def from_conformance(suite: Suite, name: str) -> NewReproducer:
    folder = suite.folder(name)
    return from_onnx(folder, origin=f"{folder.name} of onnx {suite.version}")


def from_files(files: Mapping[str, bytes | Path], setup: ModelSetup | None = None) -> NewReproducer:
    """A script, a zip, or a model with whatever goes with it."""
    name, content = next(iter(files.items()))
    if len(files) == 1 and not name.endswith((".pb", ".npy", ".npz")):
        if name.endswith(MODEL_SUFFIXES) or start_of(content, 2) == b"PK":
            return from_onnx(content if isinstance(content, bytes) else {"model.onnx": content}, setup=setup)
        if setup and setup.is_given:
            raise UserError(f"A reference, inputs and shapes go with a model, and {name} is a script.")
        return from_script(content)
    if whole := [name for name in files if name.endswith((".py", ".zip")) and "/" not in name]:
        raise UserError(f"Give one reproducer: {whole[0]} by itself, or a model with its tensors.")
    return from_onnx(files, setup=setup)


def start_of(upload: bytes | Path, size: int) -> bytes:
    """An upload may be far too large to hold."""
    if isinstance(upload, bytes):
        return upload[:size]
    with upload.open("rb") as file:
        return file.read(size)


def from_script(file: bytes | Path) -> NewReproducer:
    source = start_of(file, LARGEST_SCRIPT + 1)
    if not source.strip():
        raise UserError("The script is empty.")
    if len(source) > LARGEST_SCRIPT:
        raise UserError(f"A script may have at most {LARGEST_SCRIPT // 2**20} MB.")
    if b"\0" in source:
        raise UserError("The script is not Python source: it is binary, or saved as UTF-16.")
    return NewReproducer(ReproducerKind.SCRIPT, source if header_of(source) else _mended(source))


def _mended(source: bytes) -> bytes:
    """A script that is not UTF-8, or that needs nothing, stays as it is."""
    with suppress(UnicodeDecodeError):
        script = adjust_if_broken(source.decode())
        if script.adjustments:
            return with_header(
                script.code, Header(packages=[*script.packages], adjustments=[*script.adjustments])
            ).encode()
    return source


def header_of(script: bytes) -> Header | None:
    try:
        return read_header(script.decode(errors="replace"))
    except HeaderError as error:
        raise UserError(str(error)) from error


def from_command(command: str) -> NewReproducer:
    command = command.replace("\r\n", "\n").strip()
    if not command or clean(command) != command:
        raise UserError("The command is empty, or is not text.")
    return NewReproducer(ReproducerKind.COMMAND, command.encode())
