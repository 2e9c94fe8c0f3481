"""`upload`, `reread` and `inbox`: results from CI, and the failures among them that no case knows."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from tracker.base.errors import UserError
from tracker.base.text import count
from tracker.cli.console import AsJson, ProjectName, actor, load_project, plain, print_json, say

if TYPE_CHECKING:
    from tracker.issues.uploads.inbox import Entry
    from tracker.issues.uploads.receipts import Receipt
    from tracker.models import InboxGroup, Project

app = typer.Typer()

TESTS_SHOWN = 3

Sender = Callable[[IO[bytes], str], "Receipt"]


@app.command()
def upload(
    project_name: ProjectName,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", exists=True, dir_okay=False, show_default=False)],
    revision: Annotated[str, typer.Option(metavar="REV", help="What was tested.")],
    pull: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=999_999_999, help="The pull request, if CI does not say.")
    ] = None,
    env: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the project has several.")] = None,
    server: Annotated[str | None, typer.Option(metavar="URL", help="Send them there, with ALLCLOSE_TOKEN.")] = None,
    as_json: AsJson = False,
) -> None:
    """Report CI's logs or JUnit XML. Known cases get the results, and unknown failures go to the inbox.

    The results of a pull request, or of any commit off the branch, are kept apart and compared with the branch.
    """
    from tracker.issues.uploads import ci

    detected = None if pull else ci.pull_request_number()
    # One pipeline serves the branch and its pull requests. A fork's build has no token, and under Jenkins any may lack
    # the address or the network too.
    lacks_token = server is not None and not os.environ.get("ALLCLOSE_TOKEN", "").strip()
    is_optional = not pull and (ci.jenkins_builds_pull_request() or (detected and lacks_token))
    receipts = []
    try:
        if is_optional and not detected:
            raise UserError("Its number is not in the variables, so give --pull.")
        send = _sender(server, project_name, revision, pull or detected, env)
        for file in files:
            with _opened(file) as stream:
                receipts.append(send(stream, file.name))
            if not as_json:
                say(str(receipts[-1]))
    except UserError as error:
        if not is_optional:
            raise
        notice = f"This build is of a pull request, and nothing {'more ' if receipts else ''}was uploaded. {error}"
        print(plain(notice), file=sys.stderr if as_json else sys.stdout)
    if as_json:
        print_json({"uploads": [receipt.model_dump() for receipt in receipts]})
    elif receipts and (comparison := receipts[-1].unmerged):
        for line in comparison.as_lines():
            say(line)


@app.command()
def reread(project_name: ProjectName) -> None:
    """Read the uploaded logs again, and add what newer parsers and cases make of them."""
    project = load_project(project_name)
    from tracker.issues.uploads import receiving

    receipts = list(receiving.reread(project))
    runs, unknown = sum(each.runs for each in receipts), sum(each.unknown for each in receipts)
    say(f"Read {count(len(receipts), 'log')}: {count(runs, 'new result')} for known cases, {unknown:,} to the inbox.")


@app.command("inbox")
def show_inbox(
    project_name: ProjectName,
    accept: Annotated[int | None, typer.Option(metavar="GROUP", help="Make its tests a new issue's cases.")] = None,
    issue: Annotated[int | None, typer.Option(metavar="N", help="With --accept: add them to this issue.")] = None,
    title: Annotated[str, typer.Option(help="With --accept: for the new issue.")] = "",
    dismiss: Annotated[int | None, typer.Option(metavar="GROUP", help="Hide it until a new test joins it.")] = None,
    restore: Annotated[int | None, typer.Option(metavar="GROUP", help="Undo --dismiss.")] = None,
    dismissed: Annotated[bool, typer.Option("--dismissed", help="List the dismissed groups instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the failures from CI that no case knows, or decide about a group of them."""
    if [accept, dismiss, restore].count(None) < 2:
        raise UserError("Give one of --accept, --dismiss and --restore.")
    if accept is None and (issue is not None or title):
        raise UserError("--issue and --title go with --accept.")
    project = load_project(project_name)
    from tracker.issues.uploads import inbox

    if accept is not None:
        stored = inbox.accept(_find_group(project, accept), actor(), number=issue, title=title)
        say(f"Group {accept} is now in issue {stored.number} ({stored.state}): {stored.title}")
    elif (pk := restore if dismiss is None else dismiss) is not None:
        inbox.dismiss(_find_group(project, pk), actor(), dismissed=restore is None)
        say(f"Group {pk} is {'dismissed' if restore is None else 'back in the inbox'}.")
    else:
        entries = inbox.describe(list(inbox.groups_in(project.inbox.all(), dismissed)))
        if as_json:
            print_json({"groups": [entry.as_json() for entry in entries]})
            return
        for entry in entries:
            _print_entry(entry)
        say(count(len(entries), "group") if entries else "There is nothing here.")


def _sender(server: str | None, project_name: str, revision: str, pull: int | None, environment: str | None) -> Sender:
    from tracker.issues.uploads import ci

    is_in_ci = server is not None or pull or ci.is_jenkins()
    tested = ci.in_checkout(revision, pull) if is_in_ci else ci.Tested(revision)
    # An empty address, as from a variable that CI lacks, must not mean a database on CI's machine.
    if server is not None:
        from tracker.issues.uploads.sending import Server

        return Server(server, project_name, tested, environment).send
    project = load_project(project_name)
    from tracker.issues.uploads.logs import read_log
    from tracker.issues.uploads.places import find_place
    from tracker.issues.uploads.receiving import receive

    place = find_place(project, tested, environment)
    return lambda stream, name: receive(read_log(stream, name), place, actor())


@contextmanager
def _opened(file: Path) -> Iterator[IO[bytes]]:
    from tracker.issues.uploads.logs import seekable

    try:
        with file.open("rb") as stream:
            if stream.seekable():
                yield stream
            else:
                with seekable(stream) as copy:
                    yield copy
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror or error}.") from error


def _find_group(project: "Project", pk: int) -> "InboxGroup":
    if group := project.inbox.filter(pk=pk).first():
        return group
    raise UserError(f"The inbox of {project} has no group {pk}.")


def _print_entry(entry: "Entry") -> None:
    group = entry.group
    seen = f"first {group.first_seen:%F}, last {group.last_seen:%F}"
    say(f"[{group.pk}] {entry.title}; {count(entry.test_count, 'test')}, {count(entry.times, 'failure')}, {seen}")
    for test in entry.tests[:TESTS_SHOWN]:
        name = test.name if test.failure["test"] else test.failure["message"] or "An unnamed test"
        say(f"    {name}" + (f" (has since passed at {test.passed_at})" if test.passed_at else ""))
    if entry.test_count > TESTS_SHOWN:
        say(f"    and {entry.test_count - TESTS_SHOWN:,} more")
    for issue in entry.duplicates:
        say(f"    May be #{issue.number} ({issue.state}), which has {issue.reason}: {issue.title}")
