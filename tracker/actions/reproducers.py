"""Reading and checking a reproducer, which may be slow, apart from storing it, which is quick."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from django.conf import settings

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

    def store(self) -> Reproducer:
        digest = hashlib.sha256(self.content).hexdigest()
        Blob.objects.bulk_create([Blob(digest=digest, content=self.content)], ignore_conflicts=True)
        details = {
            "size": len(self.content),
            "command": self.content.decode() if self.kind is ReproducerKind.COMMAND else "",
            "operators": clean(f" {' '.join(self.operators)} ") if self.operators else "",
            "origin": self.origin,
        }
        return Reproducer.objects.get_or_create(kind=self.kind, blob_id=digest, defaults=details)[0]


def from_onnx(source: Path | bytes, origin: str = "") -> Draft:
    """From a folder in ONNX's test-data layout, a zip of one, or a bare model.

    Unless `origin` says where the expected outputs come from, onnx's reference makes them where there are none.
    """
    from workers import bundles  # imports onnx, which takes a second
    from workers.experiments.completion import complete

    try:
        try:
            bundle = bundles.pack_onnx(source)
        except bundles.UnfinishedError:
            if origin:
                raise
            bundle, origin = complete(source)
    except bundles.BundleError as error:
        raise UserError(str(error)) from error
    rtol = ONNX_RTOL if bundle.rtol is None else bundle.rtol
    atol = ONNX_ATOL if bundle.atol is None else bundle.atol
    return Draft(ReproducerKind.ONNX, bundle.content, tuple(bundle.operators), origin, rtol, atol)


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
