"""Adding cases, changing what they run, and a person's say in what counts as their evidence."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from django.db import transaction
from django.utils import timezone

from tracker.base.criteria import check_names
from tracker.base.errors import UserError
from tracker.base.text import check_tolerance, clean, count, to_json
from tracker.issues.actions import open_issue
from tracker.issues.editing import editing, editing_case, log_change, save_valid
from tracker.issues.reproducers import NewReproducer, names_in
from tracker.jobs.queue import request_runs
from tracker.models import Case, CaseStatus, Environment, Issue, Project, Revision, Run
from tracker.models.signals import cases_added
from tracker.policy.evidence import why_never_the_bug
from tracker.policy.tolerance import Tolerance, stored_criteria
from tracker.policy.types import Status
from tracker.review.branch import branch_of
from tracker.security.masking import without_secrets
from workers.protocol import Criteria, Outcome, ReproducerKind

LONGEST_TIMEOUT = 7 * 24 * 3600


@dataclass(frozen=True)
class CaseOptions:
    """None leaves a setting as it is."""

    rtol: float | None = None
    atol: float | None = None
    timeout: float | None = None
    expect: str | None = None
    known_bad: Revision | None = None
    clear_known_bad: bool = False
    criteria: Criteria = field(default_factory=Criteria)  # only the fields that are set change

    def __post_init__(self) -> None:
        check_tolerance(self.rtol, self.atol)
        if self.timeout is not None and not 0 < self.timeout <= LONGEST_TIMEOUT:
            raise UserError("The time-out must be more than 0 seconds, and at most a week.")
        try:
            re.compile(self.expect or "")
        except (re.error, OverflowError, RecursionError) as error:
            raise UserError(f"The expected pattern is not a regular expression: {error}.") from error


def add_cases(
    project: Project,
    number: int | None,
    reproducers: Mapping[str, NewReproducer | None],
    options: CaseOptions,
    actor: str,
    *,
    title: str = "",
    approved: bool = True,
) -> tuple[Issue, list[Case]]:
    """Add cases by name, to a new issue if need be. One that is there already gets the reproducer and options.

    Returns the cases that were added or changed. `approved` is for maintainers.
    """
    reproducers = {without_secrets(name): each for name, each in reproducers.items()}  # as logs will name them
    names = list(reproducers)
    more = f" and {count(len(names) - 1, 'other case')}" if len(names) > 1 else ""
    changed = []
    for new in filter(None, reproducers.values()):
        new.put_files()
    with transaction.atomic(), editing(open_issue(project, number, title or names[0] + more, actor)) as issue:
        known = {case.name: case for case in issue.cases.all()}
        for name, reproducer in reproducers.items():
            case = known.get(name.strip()) or Case(issue=issue, name=name.strip())
            if _apply(case, reproducer, options, actor, approved):
                changed.append(case)
        if added := [case.name for case in changed if case.name not in known]:
            log_change(issue, actor, f"Added {added[0] if len(added) == 1 else count(len(added), 'case')}")
        cases_added.send(Case, project=project, cases=changed)
    return issue, changed


def edit_case(
    case: Case, reproducer: NewReproducer | None, options: CaseOptions, actor: str, *, approved: bool = True
) -> None:
    if reproducer:
        reproducer.put_files()
    with editing_case(case) as current:
        if reproducer and (old := current.reproducer) and old.kind == reproducer.kind and not old.by_maintainer:
            reproducer = replace(reproducer, never_by_maintainer=True)
        _apply(current, reproducer, options, actor, approved)


def approve(case: Case, digest: str, actor: str) -> None:
    """`digest` names the reproducer that the maintainer read, so that one swapped in meanwhile is not approved."""
    with editing_case(case) as current:
        if current.reproducer is None or current.reproducer.blob_id != digest:
            raise UserError(f"The reproducer of {case} has changed. Read it again before you approve it.")
        if not current.approved:
            current.approved = True
            log_change(current.issue, actor, f"Approved the reproducer of {case}")


@transaction.atomic
def approve_all(read: Iterable[tuple[Case, str]], actor: str) -> None:
    """Each case with the digest that was read. Issues are locked in order, so two maintainers cannot deadlock."""
    for case, digest in sorted(read, key=lambda each: each[0].issue_id):
        approve(case, digest, actor)


def change_tolerance(
    case: Case, rtol: float | None, atol: float | None, reason: str, actor: str, criteria: Criteria | None = None
) -> None:
    """As in CaseOptions, what is None or not set stays as it is."""
    check_tolerance(rtol, atol)
    if not reason.strip():
        raise UserError("Say why the tolerance changes.")
    options = CaseOptions(rtol, atol, criteria=criteria or Criteria())
    if (rtol, atol) == (None, None) and not options.criteria.model_fields_set:
        raise UserError("Give the new tolerance: rtol and atol, or a model's other criteria.")
    with editing_case(case) as current:
        _set_tolerance(current, _tolerance_for(current, None, options), actor, reason.strip())


def correct_reported(case: Case, changes: Mapping[str, Any], actor: str) -> None:
    """Put right the kind and the figures that were read from its report. The case follows a corrected tolerance."""
    with editing_case(case) as current:
        corrected = current.reported | to_json(dict(changes))
        if corrected != current.reported:
            current.reported = corrected
            log_change(current.issue, actor, f"Corrected what was reported of {case}")
        rtol, atol = changes.get("rtol", current.rtol), changes.get("atol", current.atol)
        check_tolerance(rtol, atol)
        _set_tolerance(current, Tolerance(rtol, atol, current.criteria), actor, "its report was corrected")


def recheck(issue: Issue, actor: str, case: Case | None = None) -> int:
    """Run the cases again at the tip, with a new time budget and another try at whatever gave no answer."""
    with editing(issue) as current:
        cases = current.cases.filter(pk=case.pk) if case else current.cases.all()
        cases.update(rechecked_at=timezone.now())
        branch = branch_of(current)
        environments = current.project.environments.filter(retired=False)
        # The tip's build may hold a library of the machine as it was before a person restored it.
        rebuild = CaseStatus.objects.filter(case__in=cases, status=Status.CONTROL_PASSED).exists()
        jobs = [] if branch.tip is None else request_runs(cases, [branch.at(branch.tip)], environments, rebuild=rebuild)
        references = cases.filter(approved=True, reproducer__needs_reference=True).count()  # the review orders them
        if not (jobs or references):
            raise UserError("Nothing can run yet: no case has an approved reproducer and a place to run.")
        log_change(current, actor, f"Asked for {case or 'the cases'} to run again")
    Project.objects.filter(pk=issue.project_id).update(polled_at=None)
    return len(jobs) + references


def waive(case: Case, actor: str, waived: bool = True) -> None:
    with editing_case(case) as current:
        if current.waived != waived:
            current.waived = waived
            log_change(current.issue, actor, f"Waived {case}" if waived else f"Made {case} count again")


def accept_failure(run: Run, actor: str) -> None:
    """Call the way in which this run failed the case's bug, though the report tells of another."""
    if run.reported:
        raise UserError(f"Run {run.pk} was reported by CI, so it cannot say what the bug is.")
    failure = run.signatures
    if not failure:
        raise UserError(f"Run {run.pk} did not fail.")
    if why := why_never_the_bug(run.reason):
        raise UserError(f"In run {run.pk} {why}, so it cannot have shown the bug.")
    with editing_case(run.case) as case:
        if not failure.issubset(case.accepted_failures):
            case.accepted_failures = sorted(failure.union(case.accepted_failures))
            log_change(case.issue, actor, f"Accepted this as the bug of {case}: {run.summary}")


def void_run(run: Run, reason: str, actor: str, voided: bool = True) -> None:
    with editing(run.case.issue) as issue:
        if Run.with_reported.filter(pk=run.pk, voided=not voided).update(voided=voided):
            text = f"{'Voided' if voided else 'Restored'} {run} of {run.case} at {run.revision}"
            log_change(issue, actor, f"{text}: {reason.strip()}" if reason.strip() else text)
    run.voided = voided


def require_environments(case: Case, environments: Iterable[Environment], actor: str) -> None:
    """With none, the case must pass wherever it has failed."""
    chosen = list(environments)
    if any(environment.project_id != case.issue.project_id or environment.retired for environment in chosen):
        raise UserError("A case can only be required on its own project's active environments.")
    with editing_case(case) as current:
        if set(chosen) != set(current.required_environments.all()):
            current.required_environments.set(chosen)
            where = f"on {', '.join(map(str, chosen))}" if chosen else "wherever it has failed"
            log_change(current.issue, actor, f"Required {case} to pass {where}")


def check_name_is_free(issue: Issue, name: str) -> None:
    if issue.cases.filter(name=name).exists():
        raise UserError(f"Issue {issue.number} already has a case named {name}.")


@transaction.atomic
def move_case(case: Case, target: Issue, actor: str) -> None:
    """The case takes its runs with it."""
    source = case.issue
    if target.project_id != source.project_id or target == source:
        raise UserError("A case can only move to another issue of the same project.")
    first, second = sorted((source, target), key=lambda issue: issue.pk)
    with editing(first), editing(second):
        check_name_is_free(target, case.name)
        if not source.cases.filter(pk=case.pk).update(issue=target, moved_at=timezone.now()):
            raise UserError(f"{case} has been moved already.")
        log_change(source, actor, f"Moved {case} to issue {target.number}")
        log_change(target, actor, f"Moved {case} here from issue {source.number}")
    case.refresh_from_db()


def _apply(case: Case, reproducer: NewReproducer | None, options: CaseOptions, actor: str, approved: bool) -> bool:
    """Give the case this reproducer and these options, and say whether that changed anything."""
    before = dict(vars(case))
    reproducer = reproducer and reproducer.completed()
    adopted = bool(reproducer and _set_reproducer(case, reproducer, actor, approved))
    _set_tolerance(case, _tolerance_for(case, reproducer, options), actor)
    if options.expect is not None and options.expect != case.expect:
        _log_unless_new(
            case, actor, f"Set the expected pattern of {case} to {options.expect!r}; its evidence starts again"
        )
        case.expect = options.expect
        restart_evidence(case)
    if options.timeout is not None and options.timeout != case.timeout:
        _log_unless_new(
            case, actor, f"Changed the time-out of {case} from {case.timeout:g} to {options.timeout:g} seconds"
        )
        case.timeout = options.timeout
    if options.known_bad and options.known_bad.pk != case.known_bad_id:
        _log_unless_new(case, actor, f"Named {options.known_bad} as a revision where {case} fails")
        case.known_bad = options.known_bad
    elif options.clear_known_bad and case.known_bad_id:
        _log_unless_new(case, actor, f"Took back {case.known_bad} as a revision where {case} fails")
        case.known_bad = None
    if case.pk and vars(case) == before and not adopted:
        return False
    save_valid(case)
    return True


def _set_reproducer(case: Case, new: NewReproducer, actor: str, approved: bool) -> bool:
    """Says whether a maintainer has adopted the reproducer that the case had, which gives it the network."""
    was_by_maintainer = case.reproducer is not None and case.reproducer.by_maintainer
    reproducer = new.store(by_maintainer=approved)
    if reproducer.pk == case.reproducer_id:
        if approved and not case.approved:
            case.approved = True
            log_change(case.issue, actor, f"Approved the reproducer of {case}")
        if adopted := reproducer.by_maintainer and not was_by_maintainer:
            case.reproducer = reproducer
            _log_unless_new(case, actor, f"Added the reproducer of {case} as their own, so it has the network")
        return adopted
    replaced = f"Replaced the reproducer of {case}; its evidence starts again"
    _log_unless_new(case, actor, replaced if case.reproducer_id else f"Gave {case} a reproducer")
    case.reproducer, case.approved, case.accepted_failures = reproducer, approved, []
    restart_evidence(case)
    return False


def _tolerance_for(case: Case, new: NewReproducer | None, options: CaseOptions) -> Tolerance:
    """What the options make of the case's tolerance. `new` is the reproducer that it has just been given."""
    rtol = _first_given(options.rtol, case.rtol, new.rtol if new else None)
    atol = _first_given(options.atol, case.atol, new.atol if new else None)
    given = {name: getattr(options.criteria, name) for name in options.criteria.model_fields_set}
    before = Tolerance.of(case).rules
    if "min_cosine" not in given and (before.min_cosine, before.min_snr) != (None, None):
        given.pop("elementwise", None)  # one output's own limit must not free the others from rtol and atol
    criteria = before.model_copy(update=given)
    if case.reproducer and case.reproducer.kind != ReproducerKind.ONNX:
        if stored_criteria(options.criteria):
            raise UserError("A least cosine or SNR, a mask and an output's own tolerance are for ONNX models.")
        return Tolerance(rtol, atol)
    if case.reproducer and (new or given) and (criteria.outputs or criteria.mask):
        names = (new and new.names) or names_in(case.reproducer)
        if names:  # or else its first run names any that is wrong
            check_names(criteria, *names)
    return Tolerance(rtol, atol, to_json(stored_criteria(criteria)))


def _set_tolerance(case: Case, new: Tolerance, actor: str, reason: str = "") -> None:
    old = Tolerance.of(case)
    if old == new:
        return
    # Filling in what was never set, before anything ran, is no change of tolerance. New criteria may set it aside.
    overwrites = any(was is not None and was != now for was, now in zip(old, new, strict=True))
    overwrites |= old.criteria != new.criteria and old != Tolerance(None, None)
    if overwrites or (case.pk and case.runs.filter(epoch=case.epoch).exists()):
        why = f": {clean(reason)}" if reason else ""
        _log_unless_new(case, actor, f"Changed the tolerance of {case} from {old} to {new}{why}")
        case.first_tolerance = list(_first_tolerance(case, new))
    case.rtol, case.atol, case.criteria = new
    restart_evidence(case)


def _first_tolerance(case: Case, new: Tolerance) -> Tolerance:
    """A mask that does not fit gives no verdict, and no pass could be held to it. So the one that mends it is first."""
    first = Tolerance(*case.first_tolerance) if case.first_tolerance else Tolerance.of(case)
    if first.rules.mask and case.pk and not case.runs.exclude(outcome=Outcome.INCONCLUSIVE).exists():
        criteria = first.rules.model_copy(update={"mask": new.rules.mask})
        return first._replace(criteria=to_json(stored_criteria(criteria)))
    return first


def restart_evidence(case: Case) -> None:
    if case.pk is None:
        return
    failures = case.runs.filter(
        epoch=case.epoch, voided=False, crossed=False, outcome__in=["mismatch", "shape", "crash"]
    )
    if last_failure := failures.exclude(revision__position=None).order_by("-revision__position").first():
        case.known_bad_id = last_failure.revision_id
    case.epoch += 1
    case.jobs.all().delete()  # those under way too, so that their results are not taken for the new epoch's


def _log_unless_new(case: Case, actor: str, text: str) -> None:
    if case.pk:
        log_change(case.issue, actor, text)


def _first_given(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)
