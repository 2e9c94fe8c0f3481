"""Writes a comparison as one HTML file, which holds its own styles and scripts and may load nothing else."""

import gzip
import os
from base64 import b64encode
from datetime import UTC, datetime
from importlib import metadata, resources
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracker.base.errors import UserError
from tracker.base.text import to_json
from tracker.cli.diff import summary
from tracker.cli.diff.request import can_create
from tracker.web.charts.diagnosis import pictures_of
from tracker.web.charts.layers import NONE, depth_figure, table_of
from workers.harness.summary import COSINE, SNR, figure_text

if TYPE_CHECKING:
    from tracker.cli.diff.comparison import Comparison, Fields

OPENING = "<!doctype html>\n<!-- A report of allclose diff, which may write over this file. -->\n"
# A wheel carries templates and static files inside the package; a checkout has them beside it.
PACKAGE = Path(__file__).resolve().parents[2]
ASSETS = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent
STYLES = ("base", "controls", "frame", "lists", "pages", "report")
FIGURES = ("max_abs_diff", "rms_error", COSINE, SNR, "tolerance_used")


def choose_path(given: str | None, model: Path) -> Path | None:
    """Refuses a path that was given at once, so that no comparison is made in vain."""
    if given == "":
        return None
    if given is None:
        names = (f"{model.stem[:100] or 'model'}-diff{f'-{number}' if number > 1 else ''}.html" for number in count(1))
        return next(filter(_is_free, map(Path, names)))
    if not _is_free(path := Path(given)):
        raise UserError(f"{path} exists, and is not one of these reports. Give --report another file.")
    if not can_create(path.parent):
        raise UserError(f"Cannot write the report {path} in that folder. Give --report another file, or '' for none.")
    return path


def _is_free(path: Path) -> bool:
    if not os.path.lexists(path):
        return True
    try:
        if path.is_symlink() or not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(OPENING)) == OPENING.encode()
    except OSError:
        return False


def write_report(comparison: "Comparison", path: Path) -> None:
    """All of it or none. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".allclose-{os.getpid()}.html")
    try:
        with draft.open("x", encoding="utf-8", errors="replace") as file:
            file.write(OPENING + _render(comparison))
        if not _is_free(path):
            raise FileExistsError(0, "another file has taken its place")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _render(comparison: "Comparison") -> str:
    from django.conf import settings
    from django.template import Context, Engine

    if not settings.configured:
        settings.configure(USE_I18N=False)  # some filters ask; none of the tracker's settings is read
    findings, pictures = comparison.findings, pictures_of(summary.worst_first(comparison))
    depth = depth_figure(findings.layers, findings.first_bad) if findings.layers else None
    context = {
        "outcome": comparison.outcome,
        "tone": summary.tone(comparison),
        "headline": summary.headline(comparison),
        "setup": [*summary.setup(comparison), summary.machine()],
        "causes": [*summary.causes(comparison), *summary.reduction(comparison)],
        "outputs": [_output(output) for output in summary.worst_first(comparison)],
        "pictures": pictures,
        "depth": to_json(depth),
        "rows": table_of(findings.layers, findings.first_bad),
        "versions": _versions(comparison),
        "steps": [summary.Step("To repeat it", [comparison.request.diff_command()]), *summary.next_steps(comparison)],
        "version": metadata.version("allclose"),
        "made": datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "logo": b64encode((ASSETS / "static/logo.svg").read_bytes()).decode(),
        "styles": "".join((ASSETS / f"static/css/{name}.css").read_text("utf-8") for name in STYLES),
        "plotly": _packed_plotly() if depth or pictures else "",
        "script": (ASSETS / "static/js/charts.js").read_text("utf-8"),
    }
    template = Engine(dirs=[str(ASSETS / "templates")]).get_template("diff/report.html")
    return template.render(Context(context, use_l10n=False))


def _output(output: "Fields") -> dict[str, Any]:
    figures = output["figures"] or {}
    texts = [NONE if figures.get(name) is None else figure_text(name, figures[name]) for name in FIGURES]
    return {**output, "why": summary.why(output), "texts": texts}


def _versions(comparison: "Comparison") -> list[tuple[str, str, str]]:
    own, other = comparison.subject.versions, comparison.reference.versions
    return [(name, own.get(name, NONE), other.get(name, NONE)) for name in own | other]


def _packed_plotly() -> str:
    """Half the size, for a file that is made to be sent."""
    script = (resources.files("plotly") / "package_data/plotly.min.js").read_bytes()
    return b64encode(gzip.compress(script, compresslevel=1)).decode()
