"""Reading and checking a reproducer, which may be slow, apart from storing it, which is quick."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from django.conf import settings
from django.db import transaction

from tracker.conformance import Suite
from tracker.errors import UserError
from tracker.models import Blob, Project, Reproducer
from tracker.text import clean
from workers.protocol import ReproducerKind

LARGEST_SCRIPT = 2**20
ONNX_RTOL, ONNX_ATOL = 1e-3, 1e-7  # those of ONNX's own test runner


@dataclass(frozen=True)
class Draft:
    kind: ReproducerKind
    content: bytes
    operators: tuple[str, ...] = ()
    origin: str = ""
    # What it comes with, for a case that has no tolerance yet.
    rtol: float | None = None
    atol: float | None = None
    needs_reference: bool = False
    is_a_strangers: bool = False  # though a maintainer may hand it in: they edited it, or it was cut from one

    def store(self, by_maintainer: bool = False) -> Reproducer:
        digest = hashlib.sha256(self.content).hexdigest()
        Blob.objects.bulk_create([Blob(digest=digest, content=self.content)], ignore_conflicts=True)
        details = {
            "size": len(self.content),
            "command": self.content.decode() if self.kind is ReproducerKind.COMMAND else "",
            "operators": clean(f" {' '.join(self.operators)} ") if self.operators else "",
            "origin": self.origin,
            "needs_reference": self.needs_reference,
            "by_maintainer": by_maintainer and not self.is_a_strangers,
        }
        stored = Reproducer.objects.get_or_create(kind=self.kind, blob_id=digest, defaults=details)[0]
        if details["by_maintainer"] and not stored.by_maintainer:
            stored.by_maintainer = True
            stored.save(update_fields=["by_maintainer"])
        return stored

    def completed(self) -> "Draft":
        """With the expected outputs that a runner has made for it, if it needed some and one has."""
        digest = hashlib.sha256(self.content).hexdigest() if self.needs_reference else None
        bare = digest and Reproducer.objects.filter(kind=self.kind, blob_id=digest).first()
        if not (bare and (whole := bare.completed)):
            return self
        content = bytes(whole.blob.content)
        return replace(
            self, content=content, origin=whole.origin, rtol=whole.rtol, atol=whole.atol, needs_reference=False
        )


def from_onnx(source: Path | bytes, origin: str = "") -> Draft:
    """From a folder in ONNX's test-data layout, a zip of one, or a bare model.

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
    return Draft(ReproducerKind.ONNX, bundle.content, tuple(bundle.operators), origin, rtol, atol)


def _from_bare_model(source: Path | bytes) -> Draft:
    from workers.bundles import pack_unfinished
    from workers.bundles.files import source_files
    from workers.experiments.seeding import CannotCompleteError, check_completable

    bundle, model, has_inputs = pack_unfinished(source_files(source))
    try:
        check_completable(model, has_inputs)
    except CannotCompleteError as error:
        raise no_reference(source if isinstance(source, Path) else "The model", str(error)) from error
    return Draft(ReproducerKind.ONNX, bundle.content, tuple(bundle.operators), needs_reference=True)


def no_reference(model: object, problem: str) -> UserError:
    return UserError(f"{model} has no expected outputs, and none can be made: {problem.rstrip('.')}.")


@transaction.atomic
def store_reference(bare: Reproducer, content: bytes, origin: str) -> None:
    """What a runner made. The first to arrive stays, so that the test holds still."""
    draft = from_onnx(content, origin=clean(origin, 300) or "made by a runner")
    whole = draft.store(bare.by_maintainer)
    Reproducer.objects.filter(pk=whole.pk).update(rtol=draft.rtol, atol=draft.atol)
    Reproducer.objects.filter(pk=bare.pk, completed=None).update(completed=whole)


def conformance_suite(project: Project) -> Suite:
    return Suite(project.onnx_version, settings.HOME / "conformance")


def from_conformance(suite: Suite, name: str) -> Draft:
    folder = suite.folder(name)
    return from_onnx(folder, origin=f"{folder.name} of onnx {suite.version}")


def from_script(source: bytes) -> Draft:
    if not source.strip():
        raise UserError("The script is empty.")
    if len(source) > LARGEST_SCRIPT:
        raise UserError(f"A script may have at most {LARGEST_SCRIPT // 2**20} MB.")
    if b"\0" in source:
        raise UserError("The script is not Python source: it is binary, or saved as UTF-16.")
    return Draft(ReproducerKind.SCRIPT, source)


def from_command(command: str) -> Draft:
    command = command.replace("\r\n", "\n").strip()
    if not command or clean(command) != command:
        raise UserError("The command is empty, or is not text.")
    return Draft(ReproducerKind.COMMAND, command.encode())
