"""Whether an issue may close, from where each of its cases stands. When it may not, why."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from enum import StrEnum

from tracker.policy.terms import PASSING, Assessment, Span, Status


class Reason(StrEnum):
    """What keeps an issue open, besides the Status of a case."""

    NO_CASES = "no_cases"
    PULL_REQUEST = "pull_request"
    HELD = "held"
    REOPENED_BY_PERSON = "reopened_by_person"
    NO_REPRODUCER = "no_reproducer"
    UNAPPROVED = "unapproved"
    NO_REFERENCE = "no_reference"
    NO_ENVIRONMENT = "no_environment"
    BEHIND = "behind"
    TOLERANCE_CHANGED = "tolerance_changed"
    TEST_CHANGED = "test_changed"
    REPRODUCER_CHANGED = "reproducer_changed"


@dataclass(frozen=True, slots=True)
class Trial:
    """One case on one environment."""

    environment: int
    assessment: Assessment
    has_failed: bool = False  # in the way reported, at any time
    served: bool = True  # the environment has a runner
    fails_for_real: bool = False  # at the head, and not for a matter of set-up
    newest_failure: int = -1  # of any kind
    depends_on_tolerance: bool = False
    hidden: bool = False  # the bug shows at the head, but only to an earlier version of the test


@dataclass(frozen=True, slots=True)
class CaseFacts:
    id: int
    trials: Sequence[Trial] = ()
    has_reproducer: bool = True
    approved: bool = True
    has_reference: bool = True  # a model's expected outputs
    waived: bool = False
    required: Set[int] = frozenset()  # environments chosen by a person; by default, those where it failed


@dataclass(frozen=True, slots=True)
class IssueFacts:
    cases: Sequence[CaseFacts]
    is_pull_request: bool = False
    held: bool = False
    reopened_by_person: bool = False


@dataclass(frozen=True, slots=True)
class Obstacle:
    reason: Reason | Status
    case: int | None = None
    environment: int | None = None


@dataclass(slots=True)
class Decision:
    obstacles: list[Obstacle] = field(default_factory=list)
    closing_runs: list[tuple[int, Trial]] = field(default_factory=list)  # by case; all that is still missing
    fixed: Span | None = None  # set when the issue may close


def decide(issue: IssueFacts) -> Decision:
    cases = [case for case in issue.cases if not case.waived]
    flags = {
        Reason.NO_CASES: not cases,
        Reason.PULL_REQUEST: issue.is_pull_request,
        Reason.HELD: issue.held,
        Reason.REOPENED_BY_PERSON: issue.reopened_by_person,
    }
    obstacles = [Obstacle(reason) for reason, raised in flags.items() if raised]
    obstacles += [obstacle for case in cases for obstacle in _obstacles(case)]
    if obstacles:
        return Decision(obstacles)

    trials = [(case.id, trial) for case in cases for trial in required_trials(case)]
    # An environment that lags has not seen a revision on which another one failed.
    newest_failure = max(trial.newest_failure for _, trial in trials)
    lagging = [(case, trial) for case, trial in trials if (trial.assessment.head or 0) <= newest_failure]
    if lagging:
        return Decision([Obstacle(Reason.BEHIND, case, trial.environment) for case, trial in lagging])
    if unfinished := [(case, trial) for case, trial in trials if trial.assessment.closing_run]:
        return Decision([Obstacle(Status.CHECKING, case, trial.environment) for case, trial in unfinished], unfinished)
    return Decision(fixed=last_fix([trial for _, trial in trials]))


def required_trials(case: CaseFacts) -> list[Trial]:
    """With nowhere chosen and no failure yet, every environment matters."""
    chosen = [trial for trial in case.trials if trial.environment in case.required]
    failed = [trial for trial in case.trials if trial.has_failed or trial.fails_for_real]
    return chosen or failed or list(case.trials)


def last_fix(trials: Sequence[Trial]) -> Span | None:
    """The revision from which all of them pass."""
    fixes = [trial.assessment.fixed for trial in trials if trial.assessment.fixed]
    return Span(max(fix.first for fix in fixes), max(fix.last for fix in fixes)) if fixes else None


def has_regressed(assessment: Assessment) -> bool:
    """A confirmed failure with no pass since, and the search for its revision over."""
    return assessment.confirmed and assessment.wanted is None and not assessment.behind


def _obstacles(case: CaseFacts) -> list[Obstacle]:
    if not case.has_reproducer:
        return [Obstacle(Reason.NO_REPRODUCER, case.id)]
    if not case.approved:
        return [Obstacle(Reason.UNAPPROVED, case.id)]
    if not case.has_reference:
        return [Obstacle(Reason.NO_REFERENCE, case.id)]
    if not case.trials:
        return [Obstacle(Reason.NO_ENVIRONMENT, case.id)]
    required = required_trials(case)
    reproduced = any(trial.has_failed for trial in required)
    reasons = [(trial, _reason(trial, reproduced)) for trial in required]
    if not case.required:
        # Until its streak is complete, any other environment may turn out to be one where it fails.
        reasons += [
            (trial, _unfinished(trial.assessment)) for trial in case.trials if trial.served and trial not in required
        ]
    return [Obstacle(reason, case.id, trial.environment) for trial, reason in reasons if reason]


def _unfinished(assessment: Assessment) -> Reason | Status | None:
    if assessment.behind:
        return Status.UNTESTED if assessment.head is None else Reason.BEHIND
    return Status.CHECKING if assessment.status is Status.CHECKING else None


def _reason(trial: Trial, reproduced: bool) -> Reason | Status | None:
    status = trial.assessment.status
    if trial.hidden and (test := trial.assessment.test):
        return Reason.TEST_CHANGED if test.epoch is None else Reason.REPRODUCER_CHANGED
    if status not in PASSING:
        return status
    if trial.assessment.behind:
        return Reason.BEHIND
    if trial.depends_on_tolerance:
        return Reason.TOLERANCE_CHANGED
    return None if status is Status.FIXED or (status is Status.NEVER_FAILED and reproduced) else status
