"""`case approve` and `backlog approve`: showing all that a reproducer would run, and approving exactly that."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from tracker.base.errors import UserError
from tracker.base.text import clean, count, visible
from tracker.cli.backlog import Label
from tracker.cli.console import IssueNumber, ProjectName, actor, load_issue, load_project, say

if TYPE_CHECKING:
    from tracker.models import Case, Issue
    from tracker.web.listings import Listing

DIGEST_SHOWN = 16  # hexadecimal digits
ANSWERS = {"a": "approved", "s": "skipped", "w": "waived", "q": "quit"}
PROMPT = "[a]pprove, [s]kip, [w]aive or [q]uit? "
Digests = Annotated[
    list[str] | None, typer.Option("--digest", help="Refuse unless each reproducer has one of these. Repeatable.")
]


def approve_case(
    project: ProjectName,
    number: IssueNumber,
    name: Annotated[str | None, typer.Argument(metavar="[CASE]", help="By default, all that wait.")] = None,
    digests: Digests = None,
) -> None:
    """Let a reproducer that came with a report run, and print it."""
    issue = load_issue(project, number)
    if name is None:
        _approve_at_once(_waiting_in(issue), digests)
    elif not (case := issue.cases.filter(name=clean(name)).first()):
        raise UserError(f"Issue {number} has no case named {name!r}.")
    elif case.reproducer is None:
        raise UserError(f"{case} has no reproducer. Give it one with `allclose case add`.")
    else:
        _approve_at_once([case], digests)


def approve_backlog(
    project_name: ProjectName,
    numbers: Annotated[list[int] | None, typer.Argument(metavar="[ISSUE]...", help="Approve these at once.")] = None,
    label: Label = "",
    only_list: Annotated[bool, typer.Option("--list", help="Print what waits, and approve nothing.")] = False,
    digests: Digests = None,
) -> None:
    """Read each reproducer that waits, and approve, skip or waive it with one key."""
    if (numbers and label) or (digests and not numbers):
        raise UserError("Name the issues, with any --digest, or else choose them by --label.")
    project = load_project(project_name)
    from tracker.issues.actions import find_issue
    from tracker.issues.backlog import waiting_cases

    if numbers:
        issues = [find_issue(project, number) for number in dict.fromkeys(numbers)]
        waiting = [case for issue in issues for case in _waiting_in(issue)]
    elif not (waiting := list(waiting_cases(project, label))):
        say("Nothing waits for approval.")
    if only_list:
        for case in waiting:
            _show(case)
    elif numbers:
        _approve_at_once(waiting, digests)
    elif waiting:
        _ask_about_each(waiting)


def _waiting_in(issue: "Issue") -> list["Case"]:
    runnable = issue.cases.filter(waived=False).exclude(reproducer=None)
    if not runnable.exists():
        raise UserError(f"Issue {issue.number} has no reproducer to approve. `allclose case add` adds one.")
    if not (waiting := list(runnable.filter(approved=False).select_related("reproducer"))):
        say(f"Nothing in issue {issue.number} waits for approval.")
    return waiting


def _approve_at_once(waiting: Sequence["Case"], digests: list[str] | None) -> None:
    """All of them or none."""
    from tracker.issues import cases

    if any(len(digest) < DIGEST_SHOWN for digest in digests or []):
        raise UserError(f"Give at least the first {DIGEST_SHOWN} digits of a digest.")
    for case in waiting if digests else []:
        if not (case.reproducer and case.reproducer.blob_id.startswith(tuple(digests or []))):
            raise UserError(f"The reproducer of {case} in issue {case.issue.number} has another digest. Read it again.")
    cases.approve_all([(case, _show(case)) for case in waiting], actor())
    for case in waiting:
        say(visible(f"Approved {(case.reproducer and ' '.join(case.reproducer.command.split())) or case}."))


def _ask_about_each(waiting: Sequence["Case"]) -> None:
    if not _has_keyboard():
        raise UserError("This needs a terminal. Read with --list instead, and then name the issues to approve.")
    from tracker.models import Case

    answers: Counter[str] = Counter()
    try:
        for place, listed in enumerate(waiting, 1):
            # As it is now: someone else may be going through the same queue.
            if case := Case.objects.filter(pk=listed.pk, approved=False, waived=False).first():
                if (answer := _ask_about(case, f"{place:,} of {len(waiting):,}")) == "quit":
                    break
                answers[answer] += 1
    finally:
        tally = ", ".join(f"{answers[answer]:,} {answer}" for answer in ("approved", "skipped", "waived"))
        say(f"{tally}." + f" `allclose verify {waiting[0].issue.project}` runs them." * bool(answers["approved"]))


def _ask_about(case: "Case", place: str) -> str:
    from tracker.issues import cases

    while True:
        digest = _show(case)
        print(f"#{case.issue.number}, {place}: {PROMPT}", end="", flush=True)
        answer = _read_answer()
        say(f"{answer.capitalize()}.")
        say()
        try:
            if answer == "approved":
                cases.approve(case, digest, actor())
            elif answer == "waived":
                cases.waive(case, actor())
        except UserError as error:
            say(visible(str(error)))
            case.refresh_from_db()
            if case.reproducer and case.reproducer.blob_id != digest:
                continue
            return "skipped"
        return answer


def _has_keyboard() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def _read_answer() -> str:
    """`getchar` drops what was typed before it was called, so no key counts for code that was yet to be shown."""
    try:
        while (key := typer.getchar()) and key not in ANSWERS:
            pass
    except EOFError:
        return "quit"
    except KeyboardInterrupt:
        say()
        raise
    return ANSWERS[key or "q"]


def _show(case: "Case") -> str:
    """Gives the digest of what was shown."""
    from tracker.models import Person
    from tracker.security.redaction import Redactor
    from tracker.web.listings import listing_of

    issue, reproducer = case.issue, case.reproducer
    assert reproducer is not None
    listing = listing_of(reproducer, Redactor(Person(role=Person.Role.MAINTAINER)))
    say(visible(f"#{issue.number} {issue.title}"))
    if listing:
        _show_code(listing)
    for file in listing.files if listing else []:
        if file.listing:
            say(f"  The file {file.path}:")
            _show_code(file.listing)
    # Below the code, so that a long script does not push these off the screen.
    for name, text in _facts(case, listing):
        say(visible(f"  {name + ':':<12} {text}"))
    say()
    return reproducer.blob_id


def _show_code(listing: "Listing") -> None:
    for number, line in enumerate(listing.lines, 1):
        say(f"{number:>5} | {visible(line).removesuffix(chr(10)).expandtabs()}".rstrip(" "))


def _facts(case: "Case", listing: "Listing | None") -> list[tuple[str, str]]:
    reproducer = case.reproducer
    assert reproducer is not None
    if listing:
        what = count(len(listing.lines), "line")
    else:
        what = ", ".join([f"a model of {count(reproducer.whole_size, 'byte')}", *reproducer.operators.split()])
    facts = [("Case", f"{case} ({what})"), ("Report", case.issue.upstream_url)]
    facts.append(("Tried first", str(case.known_bad or "")))
    facts.append(("Against", reproducer.against_text or ""))
    if listing:
        day = f", as of {listing.header.as_of}" if listing.header and listing.header.as_of else ""
        facts.append(("Packages", ", ".join(listing.packages) + day * bool(listing.packages)))
        facts.append(("Installs", ", ".join(listing.imported_packages) * (case.issue.project.kind == "pypi")))
    for environment in case.issue.project.environments.filter(retired=False):
        facts.append(("With", f"{', '.join(environment.packages)} on {environment}" * bool(environment.packages)))
    if listing:
        facts.append(("No package", ", ".join(listing.unknown_imports)))
        facts += [("File", f"{file.path}, {count(file.size or 0, 'byte')}") for file in listing.files]
        facts += [("Adjusted", adjustment) for adjustment in listing.adjustments]
        facts += [("Caution", caution) for caution in listing.cautions]
        attached = [(file.path, file.listing) for file in listing.files if file.listing]
        facts += [("Caution", f"{path}: {caution}") for path, code in attached for caution in code.cautions]
    facts.append(("Digest", reproducer.blob_id[:DIGEST_SHOWN]))
    return [(name, text) for name, text in facts if text]
