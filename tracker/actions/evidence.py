"""A person's say in what counts as evidence."""

from collections.abc import Iterable, Sequence

from django.db import transaction
from django.utils import timezone

from tracker.actions.editing import editing, editing_case, log_change
from tracker.errors import UserError
from tracker.models import Case, Environment, Issue, Project, Run, Standing
from tracker.policy.reading import why_never_the_bug
from tracker.policy.terms import Status
from tracker.review.branch import branch_of
from tracker.scheduling.queue import request_runs


def recheck(issue: Issue, actor: str, case: Case | None = None) -> int:
    """Run the cases again at the tip, with a new time budget and another try at whatever gave no answer."""
    with editing(issue) as current:
        cases = current.cases.filter(pk=case.pk) if case else current.cases.all()
        cases.update(rechecked_at=timezone.now())
        branch = branch_of(current)
        environments = current.project.environments.filter(retired=False)
        # The tip's build may hold a library of the machine as it was before a person restored it.
        rebuild = Standing.objects.filter(case__in=cases, status=Status.CONTROL_PASSED).exists()
        jobs = [] if branch.tip is None else request_runs(cases, [branch.at(branch.tip)], environments, rebuild=rebuild)
        if not jobs:
            raise UserError("Nothing can run yet: no case has an approved reproducer and a place to run.")
        log_change(current, actor, f"Asked for {case or 'the cases'} to run again")
    Project.objects.filter(pk=issue.project_id).update(polled_at=None)
    return len(jobs)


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
    chosen: Sequence[Environment] = list(environments)
    if any(environment.project_id != case.issue.project_id or environment.retired for environment in chosen):
        raise UserError("A case can only be required on its own project's active environments.")
    with editing_case(case) as current:
        if set(chosen) != set(current.required_environments.all()):
            current.required_environments.set(chosen)
            where = f"on {', '.join(map(str, chosen))}" if chosen else "wherever it has failed"
            log_change(current.issue, actor, f"Required {case} to pass {where}")


@transaction.atomic
def move_case(case: Case, target: Issue, actor: str) -> None:
    """Its runs go with it."""
    source = case.issue
    if target.project_id != source.project_id or target == source:
        raise UserError("A case can only move to another issue of the same project.")
    first, second = sorted((source, target), key=lambda issue: issue.pk)
    with editing(first), editing(second):
        if target.cases.filter(name=case.name).exists():
            raise UserError(f"Issue {target.number} already has a case named {case}.")
        if not source.cases.filter(pk=case.pk).update(issue=target, moved_at=timezone.now()):
            raise UserError(f"{case} has been moved already.")
        log_change(source, actor, f"Moved {case} to issue {target.number}")
        log_change(target, actor, f"Moved {case} here from issue {source.number}")
    case.refresh_from_db()
