"""Making reproducers from models, scripts and commands.

Reading and checking one may be slow, so it gives a NewReproducer, which is quick to store in a transaction.
"""

import hashlib
import posixpath
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction

from tracker.base.errors import UserError
from tracker.base.text import clean
from tracker.conformance import Suite
from tracker.issues import storing
from tracker.models import Attachment, Project, Reproducer
from tracker.reports.code import adjust_if_broken
from tracker.store import Content, InMemory
from workers.protocol import ONNX_ATOL, ONNX_RTOL, ReproducerKind
from workers.shared.scripts import Header, HeaderError, read_header, with_header

if TYPE_CHECKING:
    from workers.bundles.files import Source

LARGEST_SCRIPT = 2**20
LARGEST_UPLOAD = 512 * 2**20
MODEL_SUFFIXES = (".onnx", ".zip", ".pb", ".npy", ".npz")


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

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def put_files(self) -> None:
        """Copies what is large to the store. Call it before the transaction, or `store` has to do that within it."""
        storing.put_large([*map(InMemory, (self.content, *self.files.values())), *self.large_files.values()])

    @transaction.atomic(savepoint=False)
    def store(self, by_maintainer: bool = False) -> Reproducer:
        digest = storing.keep(InMemory(self.content)).digest
        details = {
            "size": len(self.content),
            "command": self.content.decode() if self.kind is ReproducerKind.COMMAND else "",
            "operators": clean(f" {' '.join(self.operators)} ") if self.operators else "",
            "origin": self.origin,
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
        """An edited script comes without its files, and keeps those that are stored."""
        if self.kind is not ReproducerKind.SCRIPT:
            return self.large_files
        files: dict[str, Content] = {}
        for path, digest in (header_of(self.content) or Header()).files.items():
            if digest in self.files:
                files[path] = InMemory(self.files[digest])
            elif known := Attachment.objects.filter(blob=digest).first():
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


def from_onnx(source: "Source", origin: str = "") -> NewReproducer:
    """From a model with its tensors, in a folder, in a zip or as files by name, or from a bare model.

    Unless `origin` says where the expected outputs come from, a runner is to make them where there are none.
    """
    from workers import bundles  # imports onnx, which takes a second

    try:
        try:
            bundle = bundles.pack_onnx(source)
        except bundles.UnfinishedError:
            if origin:
                raise
            return _from_bare_model(source)
    except bundles.BundleError as error:
        raise UserError(str(error)) from error
    rtol = ONNX_RTOL if bundle.rtol is None else bundle.rtol
    atol = ONNX_ATOL if bundle.atol is None else bundle.atol
    return NewReproducer(ReproducerKind.ONNX, bundle.content, tuple(bundle.operators), origin, rtol, atol)


def _from_bare_model(source: "Source") -> NewReproducer:
    from workers.bundles import pack_case
    from workers.experiments.reference import CannotCompleteError, check_completable

    bundle = pack_case(source)
    try:
        check_completable(bundle.model, bundle.has_inputs)
    except CannotCompleteError as error:
        raise no_reference(source if isinstance(source, Path) else "The model", str(error)) from error
    return NewReproducer(ReproducerKind.ONNX, bundle.content, tuple(bundle.operators), needs_reference=True)


def no_reference(model: object, problem: str) -> UserError:
    return UserError(f"{model} has no expected outputs, and none can be made: {problem.rstrip('.')}.")


def store_reference(bare: Reproducer, content: Path, origin: str) -> None:
    """Store the expected outputs that a runner made. The first to arrive stay, so that the test never changes."""
    received = from_onnx(content, origin=clean(origin, 300) or "made by a runner")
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


def read_uploads(uploads: Sequence["UploadedFile[bytes]"]) -> dict[str, bytes]:
    """The content of each uploaded file, by its path."""
    if sum(upload.size or 0 for upload in uploads) > LARGEST_UPLOAD:
        raise UserError(f"That is more than {LARGEST_UPLOAD // 2**20} MB of files. Use the command line for it.")
    files = {_path_of(upload): upload.read() for upload in uploads}
    if len(files) < len(uploads):
        raise UserError("Two of the files have the same name. Put each data set in its folder, or send a zip.")
    return files


def _path_of(upload: "UploadedFile[bytes]") -> str:
    """An upload's name can hold no slash, so the pages write it as in a URL. Our own endings may be in capitals."""
    path = clean(upload.name or "").replace("%2F", "/")
    stem, ending = posixpath.splitext(path)
    return stem + ending.lower() if ending.lower() in (".py", *MODEL_SUFFIXES) else path


def from_files(files: dict[str, bytes]) -> NewReproducer:
    """A script, a zip, or a model with whatever goes with it."""
    name, content = next(iter(files.items()))
    if len(files) == 1 and not name.endswith((".pb", ".npy", ".npz")):
        return (
            from_onnx(content) if content.startswith(b"PK") or name.endswith(MODEL_SUFFIXES) else from_script(content)
        )
    if whole := [name for name in files if name.endswith((".py", ".zip")) and "/" not in name]:
        raise UserError(f"Give one reproducer: {whole[0]} by itself, or a model with its tensors.")
    return from_onnx(files)


def from_script(source: bytes) -> NewReproducer:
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
