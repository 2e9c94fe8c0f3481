"""Whether an issue may close, given the assessments of its cases, and what keeps it open if it may not."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from enum import StrEnum

from tracker.policy.types import PASSING, Assessment, Span, Status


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
    OWN_REFERENCE = "own_reference"
    TEST_CHANGED = "test_changed"
    REPRODUCER_CHANGED = "reproducer_changed"
    UNRELEASED = "unreleased"
    AWAITS_NIGHTLY = "awaits_nightly"
    FAILURE_DROPPED = "failure_dropped"


@dataclass(frozen=True, slots=True)
class EnvironmentFacts:
    """What is known of one case on one environment."""

    id: int
    assessment: Assessment
    has_failed: bool = False  # in the way reported, at any time
    served: bool = True  # the environment has a runner
    fails_for_real: bool = False  # at the head, and not for a matter of set-up
    newest_failure: int = -1  # of any kind
    depends_on_tolerance: bool = False
    own_reference: bool = False  # its passes may only show that the reference agrees with itself
    awaits_reference_check: bool = False  # which is to tell whether they do
    hidden: bool = False  # the bug shows at the head, but only to an earlier version of the test
    failure_dropped: bool = False  # it failed after its fix, on a pre-release that has left the history


@dataclass(frozen=True, slots=True)
class CaseFacts:
    id: int
    environments: Sequence[EnvironmentFacts] = ()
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
    """One thing that keeps an issue open. The review puts it in words, as a Blocker."""

    reason: Reason | Status
    case: int | None = None
    environment: int | None = None


@dataclass(slots=True)
class Decision:
    obstacles: list[Obstacle] = field(default_factory=list)
    # The cases and environments whose closing runs are all that is still missing.
    closing_runs: list[tuple[int, int]] = field(default_factory=list)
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

    required = [(case.id, env) for case in cases for env in required_environments(case)]
    # An environment that lags has not seen a revision on which another one failed.
    newest_failure = max(env.newest_failure for _, env in required)
    lagging = [(case, env) for case, env in required if (env.assessment.head or 0) <= newest_failure]
    if lagging:
        return Decision([Obstacle(Reason.BEHIND, case, env.id) for case, env in lagging])
    if unfinished := [(case, env.id) for case, env in required if env.assessment.closing_run]:
        return Decision([Obstacle(Status.CHECKING, *each) for each in unfinished], unfinished)
    return Decision(fixed=last_fix([env for _, env in required]))


def required_environments(case: CaseFacts) -> list[EnvironmentFacts]:
    """Where the case must pass: where a person chose, or else where it failed, or else everywhere."""
    chosen = [env for env in case.environments if env.id in case.required]
    failed = [env for env in case.environments if env.has_failed or env.fails_for_real]
    return chosen or failed or list(case.environments)


def last_fix(environments: Sequence[EnvironmentFacts]) -> Span | None:
    """The revision from which all of them pass. A final release takes the place of the pre-releases before it."""
    fixes = [env.assessment.released or env.assessment.fixed for env in environments if env.assessment.fixed]
    return Span(max(fix.first for fix in fixes), max(fix.last for fix in fixes)) if fixes else None


def has_regressed(assessment: Assessment) -> bool:
    """Whether a failure is confirmed, with no pass since, and the search for its revision is over."""
    return assessment.confirmed and assessment.wanted is None and not assessment.behind


def _obstacles(case: CaseFacts) -> list[Obstacle]:
    if not case.has_reproducer:
        return [Obstacle(Reason.NO_REPRODUCER, case.id)]
    if not case.approved:
        return [Obstacle(Reason.UNAPPROVED, case.id)]
    if not case.has_reference:
        return [Obstacle(Reason.NO_REFERENCE, case.id)]
    if not case.environments:
        return [Obstacle(Reason.NO_ENVIRONMENT, case.id)]
    required = required_environments(case)
    reproduced = any(env.has_failed for env in required)
    reasons = [(env, _reason(env, reproduced)) for env in required]
    if not case.required:
        # Until its streak is complete, any other environment may turn out to be one where it fails.
        reasons += [
            (env, _unfinished(env.assessment)) for env in case.environments if env.served and env not in required
        ]
    return [Obstacle(reason, case.id, env.id) for env, reason in reasons if reason]


def _unfinished(assessment: Assessment) -> Reason | Status | None:
    if assessment.behind:
        return Status.UNTESTED if assessment.head is None else Reason.BEHIND
    return Status.CHECKING if assessment.status is Status.CHECKING else None


def _reason(env: EnvironmentFacts, reproduced: bool) -> Reason | Status | None:
    status = env.assessment.status
    if env.hidden and (test := env.assessment.test):
        return Reason.TEST_CHANGED if test.epoch is None else Reason.REPRODUCER_CHANGED
    if status not in PASSING:
        return status
    if env.assessment.behind:
        return Reason.BEHIND
    if env.depends_on_tolerance:
        return Reason.TOLERANCE_CHANGED
    if status in (Status.FIXED, Status.NEVER_FAILED) and env.assessment.failing_final is not None:
        return Reason.UNRELEASED
    if env.assessment.awaits_nightly:
        return Reason.AWAITS_NIGHTLY
    if env.failure_dropped and status is Status.FIXED:
        return Reason.FAILURE_DROPPED
    if status is Status.NEVER_FAILED and reproduced:
        return None
    if env.own_reference and status in (Status.FIXED, Status.NEVER_FAILED):
        return Reason.OWN_REFERENCE
    if env.awaits_reference_check:
        return Status.CHECKING
    return None if status is Status.FIXED else status
