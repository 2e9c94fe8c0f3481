"""What a person says about a model besides its file: what it is fed, and what gives its expected outputs."""

import hashlib
import io
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tracker.base.errors import UserError
from tracker.base.model_setup import parse_against, parse_inputs, parse_shapes
from tracker.base.text import clean
from tracker.jobs.revisions import find_revision
from tracker.models import Project
from workers.protocol import Against

if TYPE_CHECKING:
    from workers.bundles import OnnxBundle, Source

Uploads = Mapping[str, bytes | Path]


@dataclass(frozen=True)
class ModelSetup:
    project: Project | None = None
    against: Against | None = None
    reference: Path | Uploads | None = None  # the other model, if it is against one
    inputs: Sequence[Path | tuple[str, Path]] | Uploads = ()
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @property
    def is_given(self) -> bool:
        return bool(self.against or self.inputs or self.shapes)

    def pack(self, source: "Source") -> "OnnxBundle":
        from workers.bundles import BundleError, pack_case  # onnx takes a second to import

        try:
            pack = partial(pack_case, source, self.inputs, self.shapes, reference=self.reference)
            bundle = pack(against=self.against and self._of_project(self.against))
            # A folder or a zip may name its own reference, which is then this project's to run.
            if not (bundle.finished or self.against) and bundle.against:
                bundle = pack(against=self._of_project(bundle.against))
        except BundleError as error:
            raise UserError(str(error)) from error
        if not bundle.finished and _is_its_own_reference(bundle):
            raise UserError("The reference model is the model itself. To compare with a revision, give revision:REV.")
        return bundle

    def _of_project(self, against: Against) -> Against:
        """With the revision's full name, since a tag or a branch may move."""
        if against.kind == "reference":
            return against
        if self.project is None:
            raise UserError("The model names a reference that has yet to be run. Add it as a case by itself.")
        name = find_revision(self.project, against.name).name if against.kind == "revision" else against.name
        return against.model_copy(update={"name": name, "project": self.project.pk})


def _is_its_own_reference(bundle: "OnnxBundle") -> bool:
    from workers.harness.onnx_case import REFERENCE

    if not (bundle.against and bundle.against.kind == "model"):
        return False
    with zipfile.ZipFile(io.BytesIO(bundle.content)) as archive:
        digests = {path: hashlib.sha256(archive.read(path)).hexdigest() for path in archive.namelist()}
    digests |= {path: file.digest for path, file in bundle.files.items()}
    theirs = {path.removeprefix(REFERENCE): digest for path, digest in digests.items() if path.startswith(REFERENCE)}
    return theirs.items() <= digests.items()


def setup_from_paths(
    project: Project, against: str | None, inputs: Iterable[str] | None, shapes: Iterable[str] | None
) -> ModelSetup:
    """For the command line, whose user may name any file of this machine."""
    parsed, reference = (None, None) if against is None else parse_against(against)
    return ModelSetup(project, parsed, reference, parse_inputs(inputs), parse_shapes(shapes))


def setup_from_uploads(
    project: Project, against: str, reference: Uploads, inputs: Uploads, shapes: Iterable[str]
) -> ModelSetup:
    """For the pages and the API, where the other model is uploaded and no text is ever taken for a path."""
    parsed = parse_against(against)[0] if against.strip() else None
    if reference:
        if parsed and parsed.kind != "model":
            raise UserError(f"Compare with either the other model or {against.strip()}, and not with both.")
        name = max(reference, key=lambda name: name.endswith(".onnx")).rpartition("/")[2]
        parsed = Against(kind="model", name=clean(name, 200))
    elif parsed and parsed.kind == "model":
        raise UserError(f"Upload {parsed.name} as the reference model.")
    return ModelSetup(project, parsed, reference or None, inputs, parse_shapes(shapes))
