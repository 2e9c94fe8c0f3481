"""Adding cases, and changing what they run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from django.db import transaction

from tracker.actions.editing import editing, editing_case, log_change, save_valid
from tracker.actions.issues import open_issue
from tracker.actions.reproducers import Draft
from tracker.errors import UserError
from tracker.masking.known import without_secrets
from tracker.models import Case, Issue, Project, Revision
from tracker.text import check_tolerance, clean, count, figure

LONGEST_TIMEOUT = 7 * 24 * 3600


@dataclass(frozen=True)
class CaseOptions:
    """None leaves a setting as it is."""

    rtol: float | None = None
    atol: float | None = None
    timeout: float | None = None
    expect: str | None = None
    known_bad: Revision | None = None

    def __post_init__(self) -> None:
        check_tolerance(self.rtol, self.atol)
        if self.timeout is not None and not 0 < self.timeout <= LONGEST_TIMEOUT:
            raise UserError("The time-out must be more than 0 seconds, and at most a week.")
        try:
            re.compile(self.expect or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise UserError(f"The expected pattern is not a regular expression: {error}.") from error


@transaction.atomic
def add_cases(
    project: Project,
    number: int | None,
    drafts: Mapping[str, Draft | None],
    options: CaseOptions,
    actor: str,
    *,
    title: str = "",
    approved: bool = True,
) -> tuple[Issue, list[Case]]:
    """Add cases by name, to a new issue if need be. One that is there already gets the reproducer and options.

    Returns the cases that were added or changed. `approved` is for maintainers.
    """
    drafts = {without_secrets(name): draft for name, draft in drafts.items()}  # as logs will name them
    names = list(drafts)
    more = f" and {count(len(names) - 1, 'other case')}" if len(names) > 1 else ""
    changed = []
    with editing(open_issue(project, number, title or names[0] + more, actor)) as issue:
        known = {case.name: case for case in issue.cases.all()}
        for name, draft in drafts.items():
            case = known.get(name.strip()) or Case(issue=issue, name=name.strip())
            if _apply(case, draft, options, actor, approved):
                changed.append(case)
        if added := [case.name for case in changed if case.name not in known]:
            log_change(issue, actor, f"Added {added[0] if len(added) == 1 else count(len(added), 'case')}")
    return issue, changed


def edit_case(case: Case, draft: Draft | None, options: CaseOptions, actor: str, *, approved: bool = True) -> None:
    with editing_case(case) as current:
        if draft and (old := current.reproducer) and old.kind == draft.kind and not old.by_maintainer:
            draft = replace(draft, is_a_strangers=True)
        _apply(current, draft, options, actor, approved)


def approve(case: Case, digest: str, actor: str) -> None:
    """`digest` names the reproducer that the maintainer read, so that one swapped in meanwhile is not approved."""
    with editing_case(case) as current:
        if current.reproducer is None or current.reproducer.blob_id != digest:
            raise UserError(f"The reproducer of {case} has changed. Read it again before you approve it.")
        if not current.approved:
            current.approved = True
            log_change(current.issue, actor, f"Approved the reproducer of {case}")


def change_tolerance(case: Case, rtol: float, atol: float, reason: str, actor: str) -> None:
    check_tolerance(rtol, atol)
    if not reason.strip():
        raise UserError("Say why the tolerance changes.")
    with editing_case(case) as current:
        _set_tolerance(current, rtol, atol, actor, reason.strip())


def _apply(case: Case, draft: Draft | None, options: CaseOptions, actor: str, approved: bool) -> bool:
    before = dict(vars(case))
    draft = draft and draft.completed()
    adopted = bool(draft and _set_reproducer(case, draft, actor, approved))
    rtol = _first(options.rtol, case.rtol, draft.rtol if draft else None)
    atol = _first(options.atol, case.atol, draft.atol if draft else None)
    _set_tolerance(case, rtol, atol, actor)
    if options.expect is not None and options.expect != case.expect:
        _note(case, actor, f"Set the expected pattern of {case} to {options.expect!r}; its evidence starts again")
        case.expect = options.expect
        _restart_evidence(case)
    if options.timeout is not None and options.timeout != case.timeout:
        _note(case, actor, f"Changed the time-out of {case} from {case.timeout:g} to {options.timeout:g} seconds")
        case.timeout = options.timeout
    if options.known_bad and options.known_bad.pk != case.known_bad_id:
        _note(case, actor, f"Named {options.known_bad} as a revision where {case} fails")
        case.known_bad = options.known_bad
    if case.pk and vars(case) == before and not adopted:
        return False
    save_valid(case)
    return True


def _set_reproducer(case: Case, draft: Draft, actor: str, approved: bool) -> bool:
    """Whether the one that it had is now a maintainer's own."""
    was_own = case.reproducer is not None and case.reproducer.by_maintainer
    reproducer = draft.store(by_maintainer=approved)
    if reproducer.pk == case.reproducer_id:
        if approved and not case.approved:
            case.approved = True
            log_change(case.issue, actor, f"Approved the reproducer of {case}")
        if adopted := reproducer.by_maintainer and not was_own:
            case.reproducer = reproducer
            _note(case, actor, f"Added the reproducer of {case} as their own, so it has the network")
        return adopted
    replaced = f"Replaced the reproducer of {case}; its evidence starts again"
    _note(case, actor, replaced if case.reproducer_id else f"Gave {case} a reproducer")
    case.reproducer, case.approved, case.accepted_failures = reproducer, approved, []
    _restart_evidence(case)
    return False


def _set_tolerance(case: Case, rtol: float | None, atol: float | None, actor: str, reason: str = "") -> None:
    old, new = [case.rtol, case.atol], [rtol, atol]
    if old == new:
        return
    # Filling in what was never set, before anything ran, is no change of tolerance.
    overwrites = any(was is not None and was != now for was, now in zip(old, new, strict=True))
    if overwrites or (case.pk and case.runs.filter(epoch=case.epoch).exists()):
        change = f"from rtol {figure(old[0])}, atol {figure(old[1])} to rtol {figure(rtol)}, atol {figure(atol)}"
        _note(case, actor, f"Changed the tolerance of {case} {change}" + (f": {clean(reason)}" if reason else ""))
        case.first_tolerance = case.first_tolerance or old
    case.rtol, case.atol = rtol, atol
    _restart_evidence(case)


def _restart_evidence(case: Case) -> None:
    if case.pk is None:
        return
    failures = case.runs.filter(
        epoch=case.epoch, voided=False, crossed=False, outcome__in=["mismatch", "shape", "crash"]
    )
    if last_failure := failures.exclude(revision__position=None).order_by("-revision__position").first():
        case.known_bad_id = last_failure.revision_id
    case.epoch += 1
    case.jobs.all().delete()  # those under way too, so that their results are not taken for the new epoch's


def _note(case: Case, actor: str, text: str) -> None:
    if case.pk:
        log_change(case.issue, actor, text)


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)
