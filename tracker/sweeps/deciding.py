"""What a person does with a draft."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings
from django.db import transaction

from tracker.actions import reproducers
from tracker.actions.cases import CaseOptions, add_cases
from tracker.actions.editing import log_change
from tracker.conformance import Suite
from tracker.errors import UserError
from tracker.github.messages import MOST_ROWS, code, quoted
from tracker.github.outbox import enqueue
from tracker.models import DraftIssue, Issue, Outgoing, Project
from tracker.sweeps.drafting import tracked_tests
from tracker.text import clean, count
from workers.protocol import Outcome

LARGEST_ID = 2**63 - 1


def find_draft(project: Project, number: int) -> DraftIssue:
    if draft := project.drafts.filter(pk=min(number, LARGEST_ID)).first():
        return draft
    raise UserError(f"The project {project} has no draft {number}. A later sweep may have found its tests passing.")


def accept(draft: DraftIssue, actor: str, *, file_upstream: bool = False) -> Issue:
    """Make it an issue with a case for each test, once. Accepting it again can still file it."""
    project = draft.project
    if file_upstream and not project.github_repository:
        raise UserError(f"The project {project} has no GitHub repository to file it in.")
    versions = {failure["test"]: failure["onnx_version"] for failure in draft.failures if not draft.issue_id}
    suites = {version: Suite(version, settings.HOME / "conformance") for version in set(versions.values())}
    models = {test: reproducers.from_conformance(suites[version], test) for test, version in versions.items()}
    with _editing(draft) as current:
        if current.issue is None:
            tracked = tracked_tests(project)
            untracked = {test: model for test, model in models.items() if test not in tracked}
            if not untracked:
                raise UserError("None of this draft's tests is both failing and untracked now.")
            current.issue, cases = add_cases(project, None, untracked, CaseOptions(), actor, title=current.title)
            revisions = {failure["test"]: failure["revision"] for failure in draft.failures}
            for case in cases:
                case.known_bad = project.revisions.get(name=revisions[case.name])
                case.save(update_fields=["known_bad"])
            current.state, current.decided_by = DraftIssue.Stage.ACCEPTED, clean(actor, 200)
        if file_upstream:
            _file(current, current.issue, actor)
        return current.issue


def dismiss(draft: DraftIssue, actor: str, dismissed: bool = True) -> None:
    """No later sweep drafts its operator and diagnosis again."""
    with _editing(draft) as current:
        if current.state == DraftIssue.Stage.ACCEPTED:
            raise UserError(f"Draft {current.pk} has been accepted. Close its issue instead.")
        current.state = DraftIssue.Stage.DISMISSED if dismissed else DraftIssue.Stage.OPEN
        current.decided_by = clean(actor, 200) if dismissed else ""


@contextmanager
def _editing(draft: DraftIssue) -> Iterator[DraftIssue]:
    with transaction.atomic():
        project = Project.objects.select_for_update(no_key=True).get(pk=draft.project_id)
        current = find_draft(project, draft.pk)
        yield current
        current.save()
    draft.refresh_from_db()


def _file(draft: DraftIssue, issue: Issue, actor: str) -> None:
    filings = issue.outgoing.filter(action=Outgoing.Action.FILE)
    # A refused one is sent again by `allclose github sync --retry`.
    if issue.upstream_number or filings.exclude(state__in=[Outgoing.State.DRY_RUN, Outgoing.State.DROPPED]).exists():
        return
    repository = draft.project.github_repository
    event = log_change(issue, actor, f"Asked to file this in {repository}")
    enqueue(event, Outgoing.Action.FILE, repository, 0, _description(draft))


def _description(draft: DraftIssue) -> str:
    """An error's message stays here, since it may repeat a variable."""
    versions = ", ".join(sorted({code(failure["onnx_version"]) for failure in draft.failures}))
    table = ["| Test | Environment | Revision | Result |", "|---|---|---|---|"]
    for failure in draft.failures[:MOST_ROWS]:
        result = failure["summary"] if failure["outcome"] == Outcome.MISMATCH else failure["outcome"]
        cells = (failure["test"], failure["environment"], failure["revision"], result)
        table.append(f"| {' | '.join(map(quoted, cells))} |")
    more = len(draft.failures) - MOST_ROWS
    evidence = next((failure["evidence"] for failure in draft.failures if failure["evidence"]), "")
    paragraphs = (
        f"{code(draft.operator)} fails {count(len(draft.tests), 'test')} of the conformance suite of onnx {versions}.",
        evidence and f"Diagnosis: {code(draft.diagnosis)}. For example: {quoted(evidence)}",
        "\n".join(table),
        f"And {count(more, 'more row')}." if more > 0 else "",
    )
    return "\n\n".join(filter(None, paragraphs))
