"""`import` and `case`: getting cases in, and saying what counts for them."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracker.base.errors import UserError
from tracker.base.text import clean, count
from tracker.cli.backlog import import_many
from tracker.cli.console import (
    AsJson,
    IssueNumber,
    KnownBad,
    ProjectName,
    Undo,
    actor,
    load_issue,
    load_project,
    print_json,
    read_bytes,
    say,
)
from tracker.cli.model_options import Against, Inputs, Mask, MinCosine, MinSnr, Shapes, Tolerances

if TYPE_CHECKING:
    from tracker.issues.cases import CaseOptions
    from tracker.issues.model_setup import ModelSetup
    from tracker.issues.reproducers import NewReproducer
    from tracker.models import Case, Project

app = typer.Typer()
case_app = typer.Typer(name="case", help="Add cases, and say what counts for them.")

MOST_NAMED = 5

FOUND = {"script": "its script", "onnx": "its model"}
CaseName = Annotated[str, typer.Argument(metavar="CASE")]


@app.command("import")
def import_report(
    project_name: ProjectName,
    source: Annotated[str, typer.Argument(metavar="FILE|URL")],
    issue: Annotated[int | None, typer.Option(metavar="N", help="Our own number. By default, the next.")] = None,
    known_bad: KnownBad = None,
) -> None:
    """Make an issue and its cases from a report, or from a GitHub issue, pull request or list of issues."""
    project = load_project(project_name)
    from tracker import reports
    from tracker.integrations.github.selection import is_list_url
    from tracker.issues.importing import import_report
    from tracker.jobs.revisions import find_revision
    from tracker.models.addresses import is_url

    if is_list_url(source):
        if issue is not None or known_bad:
            raise UserError("--issue and --known-bad are for one issue, and that URL is of a list.")
        import_many(project, source)
        return
    revision = find_revision(project, known_bad) if known_bad else None
    if is_url(source):
        from tracker.integrations.github.importing import import_url

        imported = import_url(project, source, actor(), issue, revision, named=True)
    else:
        text = reports.decode(read_bytes(Path(source)))
        imported = import_report(project, text, actor(), source=Path(source).name, number=issue, known_bad=revision)
    already = f", {imported.known} already there" if imported.known else ""
    say(f"Issue {imported.issue.number}, {imported.issue.title}: {count(len(imported.added), 'case')} added{already}.")
    for case in imported.added:
        say(f"    {case}: {_about_reproducer(case)}")
    for problem in imported.problems:
        say(f"    {problem}")
    if not imported.added and not imported.known:
        say("    No failure was recognised, and no script. `allclose case add` adds one by hand.")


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
    against: Against = None,
    inputs: Inputs = None,
    shapes: Shapes = None,
    rtol: float | None = None,
    atol: float | None = None,
    min_cosine: MinCosine = None,
    min_snr: MinSnr = None,
    tolerances: Tolerances = None,
    mask: Mask = None,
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
    if not onnx and (against is not None or inputs or shapes):
        raise UserError("--against, --inputs and --shape go with --onnx.")
    project = load_project(project_name)
    from tracker.base.criteria import parse_criteria
    from tracker.issues import reproducers
    from tracker.issues.cases import CaseOptions, add_cases
    from tracker.issues.model_setup import setup_from_paths
    from tracker.jobs.revisions import find_revision
    from tracker.policy.tolerance import Tolerance

    criteria = parse_criteria(rtol, atol, min_cosine, min_snr, tolerances, mask)
    revision = find_revision(project, known_bad) if known_bad else None
    options = CaseOptions(rtol, atol, timeout, expect, revision, clear_known_bad=known_bad == "", criteria=criteria)
    if models := onnx or conformance:
        setup = setup_from_paths(project, against, inputs, shapes) if onnx else None
        by_name = _read_models(project, [*models, *(more or [])], name, setup)
        _make_references(project, by_name, options)
    elif not name or not name.strip():
        raise UserError("A script or command needs a --name.")
    else:
        by_name = {
            name: reproducers.from_script(read_bytes(script)) if script else reproducers.from_command(command or "")
        }
    stored, changed = add_cases(project, issue, by_name, options, actor(), title=title)
    unchanged = f", {len(by_name) - len(changed)} already there" if len(changed) < len(by_name) else ""
    say(f"Issue {stored.number}: {count(len(changed), 'case')} stored{unchanged}.")
    if script and changed and (header := reproducers.header_of(by_name[name or ""].content)):
        for adjustment in header.adjustments:
            say(f"    {adjustment}")
    for case_name, new in by_name.items():
        if files := new.external_data:  # a stranger's model may name a private file that lies beside it
            rest = [count(len(files) - MOST_NAMED, "other file")] if len(files) > MOST_NAMED else []
            say(f"    {case_name}: it holds {', '.join([*files[:MOST_NAMED], *rest])}, as external data.")
    for case in changed if onnx else []:
        if case.reproducer and case.reproducer.needs_reference:
            say(f"    {case}: a runner will make its expected outputs.")
        elif case.reproducer and case.reproducer.origin:
            say(f"    {case}: its expected outputs are {case.reproducer.origin}; {Tolerance.of(case)}.")


@case_app.command()
def waive(project: ProjectName, number: IssueNumber, name: CaseName, undo: Undo = False) -> None:
    """Let the issue close without this case."""
    case = _load_case(project, number, name)
    from tracker.issues import cases

    cases.waive(case, actor(), waived=not undo)
    say(f"{case} {'is waived' if case.waived else 'counts'}.")


@case_app.command()
def tolerance(
    project: ProjectName,
    number: IssueNumber,
    name: CaseName,
    reason: Annotated[str, typer.Option()],
    rtol: float | None = None,
    atol: float | None = None,
    min_cosine: MinCosine = None,
    min_snr: MinSnr = None,
    tolerances: Tolerances = None,
    mask: Mask = None,
) -> None:
    """Change a case's tolerance. A pass that depends on the change is never called a fix.

    Of --rtol, --atol, --min-cosine and --min-snr, those that you give decide from then on.
    """
    case = _load_case(project, number, name)
    from tracker.base.criteria import parse_criteria
    from tracker.issues import cases
    from tracker.policy.tolerance import Tolerance

    criteria = parse_criteria(rtol, atol, min_cosine, min_snr, tolerances, mask)
    cases.change_tolerance(case, rtol, atol, reason, actor(), criteria)
    say(f"{case} is held to {Tolerance.of(case)}.")


@case_app.command()
def advice(project: ProjectName, number: IssueNumber, name: CaseName, as_json: AsJson = False) -> None:
    """Say what tolerance would have passed every healthy run, and whether it would have caught the bug."""
    case = _load_case(project, number, name)
    from tracker.issues.tolerances.advice import advice_for

    found = advice_for(case)
    if as_json:
        print_json(found.as_data())
        return
    say(found.summary)
    if found.advice.tightest:
        rows = [(row.label, row.limits, row.healthy, row.bug or "-") for row in found.rows()]
        _print_table([("", "Tolerance", "Healthy runs", "Runs with the bug"), *rows], indent="    ")
    for line in filter(None, [*map(str, found.creeping), *found.notes, found.closing]):
        say(line)
    if found.command:
        say(f"    {found.command}")


@case_app.command()
def creeping(project_name: ProjectName, as_json: AsJson = False) -> None:
    """List the passing cases whose error is growing toward their limit."""
    project = load_project(project_name)
    from tracker.issues.tolerances.creeping import survey

    found, unexamined = survey(project)
    if as_json:
        print_json({"cases": [each.as_data() for each in found], "unexamined": unexamined})
        return
    for each in found:
        say(f"#{each.status.case.issue.number} {each.status.case}: {each}")
    if not found:
        say("No passing case has clearly grown toward its limit.")
    if unexamined:
        say(f"Not examined: {unexamined:,} more that are near their limit and showed less growth.")


@case_app.command()
def require(
    project: ProjectName,
    number: IssueNumber,
    name: CaseName,
    environments: Annotated[list[str] | None, typer.Argument(metavar="[ENVIRONMENT]...")] = None,
) -> None:
    """Choose where a case must pass. With no environment, wherever it has failed."""
    case = _load_case(project, number, name)
    from tracker.issues import cases, projects

    chosen = [projects.find_environment(case.issue.project, environment) for environment in environments or []]
    cases.require_environments(case, chosen, actor())
    say(f"{case} must pass {'on ' + ', '.join(map(str, chosen)) if chosen else 'wherever it has failed'}.")


def _print_table(rows: list[tuple[str, ...]], indent: str) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def _load_case(project_name: str, number: int, name: str) -> "Case":
    if case := load_issue(project_name, number).cases.filter(name=clean(name)).first():
        return case
    raise UserError(f"Issue {number} has no case named {name!r}.")


def _read_models(
    project: "Project", sources: list[str], name: str | None, setup: "ModelSetup | None"
) -> dict[str, "NewReproducer"]:
    """Without a `setup`, the sources name conformance tests."""
    from tracker.issues import reproducers

    if setup:
        # A link keeps its own name and folder, as in Hugging Face's cache, where it leads to a bare digest.
        paths = dict.fromkeys(Path(os.path.abspath(source)) for source in sources)  # noqa: PTH100
        named = [(_name_of(path), reproducers.from_onnx(path, setup=setup)) for path in paths]
    else:
        suite = reproducers.conformance_suite(project)
        tests = dict.fromkeys(suite.folder(source).name for source in sources)
        named = [(test, reproducers.from_conformance(suite, test)) for test in tests]
    if name and len(named) > 1:
        raise UserError("--name is for one case at a time.")
    if twins := [twin for twin, times in Counter(own_name for own_name, _ in named).items() if times > 1]:
        raise UserError(f"Two of the folders are named {twins[0]}. Add one of them by itself, with --name.")
    return {name or own_name: reproducer for own_name, reproducer in named}


def _make_references(project: "Project", by_name: dict[str, "NewReproducer"], options: "CaseOptions") -> None:
    """At once where this machine is the runner, so that a model that can have none is refused."""
    from django.conf import settings

    if not settings.REDIS_URL and any(reproducer.needs_reference for reproducer in by_name.values()):
        from tracker.base.criteria import check_names
        from tracker.cli.narration import narrating
        from tracker.server.foreground import make_references

        for names in filter(None, (each.names for each in by_name.values())):  # before the wait
            check_names(options.criteria, *names)
        builds = any(each.against for each in by_name.values())  # onnx's evaluator needs none
        with narrating(project, quiet=not builds) as tell:
            make_references(project, by_name, options, tell)


def _name_of(path: Path) -> str:
    if path.is_dir():
        return path.name
    return path.parent.name if path.name == "model.onnx" else path.stem


def _about_reproducer(case: "Case") -> str:
    if case.reproducer is None:
        return "no reproducer yet"
    if case.approved:
        return case.reproducer.origin
    what = f"`{case.reproducer.command}`" if case.reproducer.command else FOUND[case.reproducer.kind]
    return f"waits for approval of {what}" + (f"; reported on {case.known_bad}" if case.known_bad else "")
