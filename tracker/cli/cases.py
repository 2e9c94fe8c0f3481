"""Getting cases in."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracker.cli.console import KnownBad, ProjectName, actor, open_project, read_bytes, say
from tracker.errors import UserError
from tracker.text import count, figure

if TYPE_CHECKING:
    from tracker.actions.reproducers import Draft
    from tracker.models import Case, Project

app = typer.Typer()
case_app = typer.Typer(help="Add cases, and say what counts for them.")
app.add_typer(case_app, name="case")


@app.command("import")
def import_report(
    project_name: ProjectName,
    source: Annotated[str, typer.Argument(metavar="FILE|URL")],
    issue: Annotated[int | None, typer.Option(metavar="N", help="Our own number. By default, the next.")] = None,
    known_bad: KnownBad = None,
) -> None:
    """Make an issue and its cases from a report, or from a GitHub issue or pull request."""
    project = open_project(project_name)
    from tracker import reports
    from tracker.actions.importing import import_report
    from tracker.github.addresses import is_url
    from tracker.revisions.sync import find_revision

    revision = find_revision(project, known_bad) if known_bad else None
    if is_url(source):
        from tracker.github.importing import import_url

        imported = import_url(project, source, actor(), issue, revision, named=True)
    else:
        text = reports.decode(read_bytes(Path(source)))
        imported = import_report(project, text, actor(), source=Path(source).name, number=issue, known_bad=revision)
    already = f", {imported.known} already there" if imported.known else ""
    say(f"Issue {imported.issue.number}, {imported.issue.title}: {count(len(imported.added), 'case')} added{already}.")
    for case in imported.added:
        say(f"    {case}: {_reproducer(case)}")
    if not imported.added and not imported.known:
        say("    No failure was recognised. `allclose case add` adds one by hand.")


# `--onnx A B C` reads as the option with A, then the arguments B and C.
@case_app.command("add")
def add(
    project_name: ProjectName,
    issue: Annotated[int, typer.Option(metavar="N", help="Made if it is new.")],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    onnx: Annotated[list[str] | None, typer.Option(metavar="DIR...", help="Test data, or a bare model.")] = None,
    conformance: Annotated[list[str] | None, typer.Option(metavar="TEST...", help="ONNX tests, by name.")] = None,
    script: Annotated[Path | None, typer.Option(metavar="FILE", help="A Python script. Needs --name.")] = None,
    command: Annotated[str | None, typer.Option(metavar="CMD", help="A shell line. Needs --name.")] = None,
    name: Annotated[str | None, typer.Option(help="A case of this name gets the new reproducer.")] = None,
    rtol: float | None = None,
    atol: float | None = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    expect: Annotated[str | None, typer.Option(metavar="REGEX", help="What the output of a pass holds.")] = None,
    known_bad: KnownBad = None,
    title: Annotated[str, typer.Option(help="For a new issue.")] = "",
) -> None:
    """Add cases to an issue, or give a case its reproducer."""
    if sum((bool(onnx), bool(conformance), script is not None, command is not None)) != 1:
        raise UserError("Give one of --onnx, --conformance, --script and --command.")
    if more and not (onnx or conformance):
        raise UserError(f"Unexpected argument {more[0]!r}. Put a command in quotes.")
    if expect and (onnx or conformance):
        raise UserError("--expect is for scripts and commands.")
    project = open_project(project_name)
    from tracker.actions import reproducers
    from tracker.actions.cases import CaseOptions, add_cases
    from tracker.revisions.sync import find_revision

    options = CaseOptions(rtol, atol, timeout, expect, find_revision(project, known_bad) if known_bad else None)
    if models := onnx or conformance:
        drafts = _models(project, [*models, *(more or [])], name, from_folders=bool(onnx))
        _make_references(project, drafts)
    elif not name or not name.strip():
        raise UserError("A script or command needs a --name.")
    else:
        drafts = {
            name: reproducers.from_script(read_bytes(script)) if script else reproducers.from_command(command or "")
        }
    stored, changed = add_cases(project, issue, drafts, options, actor(), title=title)
    unchanged = f", {len(drafts) - len(changed)} already there" if len(changed) < len(drafts) else ""
    say(f"Issue {stored.number}: {count(len(changed), 'case')} stored{unchanged}.")
    for case in changed if onnx else []:
        if case.reproducer and case.reproducer.needs_reference:
            say(f"    {case}: a runner will make its expected outputs.")
        elif case.reproducer and case.reproducer.origin:
            tolerance = f"rtol {figure(case.rtol)}, atol {figure(case.atol)}"
            say(f"    {case}: its expected outputs are {case.reproducer.origin}; {tolerance}.")


def _models(project: "Project", sources: list[str], name: str | None, from_folders: bool) -> dict[str, "Draft"]:
    from tracker.actions import reproducers

    if from_folders:
        paths = dict.fromkeys(Path(source).resolve() for source in sources)
        named = [(_name_of(path), reproducers.from_onnx(path)) for path in paths]
    else:
        suite = reproducers.conformance_suite(project)
        tests = dict.fromkeys(suite.folder(source).name for source in sources)
        named = [(test, reproducers.from_conformance(suite, test)) for test in tests]
    if name and len(named) > 1:
        raise UserError("--name is for one case at a time.")
    if twins := [twin for twin, times in Counter(own_name for own_name, _ in named).items() if times > 1]:
        raise UserError(f"Two of the folders are named {twins[0]}. Add one of them by itself, with --name.")
    return {name or own_name: draft for own_name, draft in named}


def _make_references(project: "Project", drafts: dict[str, "Draft"]) -> None:
    """At once where this machine is the runner, so that a model that can have none is refused."""
    from django.conf import settings

    if not settings.REDIS_URL and any(draft.needs_reference for draft in drafts.values()):
        from tracker.service.errands import make_references

        make_references(project, drafts)


def _name_of(path: Path) -> str:
    if path.is_dir():
        return path.name
    return path.parent.name if path.name == "model.onnx" else path.stem


def _reproducer(case: "Case") -> str:
    if case.reproducer is None:
        return "no reproducer yet"
    return case.reproducer.origin if case.approved else f"waits for approval of `{case.reproducer.command}`"
