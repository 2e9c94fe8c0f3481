"""What an assessment is given besides the evidence, and what it answers."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from tracker.policy.luck import BASE_STREAK


class Purpose(StrEnum):
    """Why a run is made."""

    REQUESTED = "requested"  # by a person
    HEAD = "head"
    CROSSING = "crossing"  # the first run of one revision's tests on another's code
    ORIGINAL = "original"  # of the reproducer and tolerance that the case had before a person changed them
    CONFIRM = "confirm"  # that a failure happens again in a fresh process
    STREAK = "streak"
    CONTROL = "control"
    BISECT = "bisect"
    SEARCH = "search"  # for any revision that fails
    REPORTED = "reported"  # of runs alone: CI made it, and it is never evidence
    ERRAND = "errand"  # of jobs alone: it makes no run


ROUTINE = frozenset({Purpose.ERRAND, Purpose.REQUESTED, Purpose.HEAD})
EACH_REVISION = frozenset({Purpose.HEAD, Purpose.CROSSING, Purpose.ORIGINAL})  # may be due on every new revision
UNBUDGETED = ROUTINE | EACH_REVISION  # these cost nothing of the time budget
PROBES = frozenset({Purpose.BISECT, Purpose.SEARCH})


class Test(NamedTuple):
    """One version of a case's test."""

    revision: int  # the position whose test files it has
    epoch: int | None = None  # for an earlier reproducer or tolerance of the case


class Want(NamedTuple):
    purpose: Purpose
    position: int
    runs: int = 1
    test: Test | None = None  # by default, the revision's own


class Span(NamedTuple):
    """The revisions among which a change lies, both ends included. They differ when some could not be tested."""

    first: int
    last: int


@dataclass(frozen=True, slots=True)
class Setting:
    tip: int
    built: Sequence[int] = ()  # ascending; probing these is cheap
    unbuildable: Set[int] = frozenset()
    may_build: bool = True  # False once the day's build budget is spent
    outrun: bool = False  # pushes come faster than the runners test them
    known_bad: int | None = None
    reported: int | None = None  # the tip on the day of the report
    search_probes: int = 12
    base_streak: int = BASE_STREAK
    flake_seconds: float = 0.0  # for going on past the base streak, to rule out a rare flake
    budget_seconds: float = 3600.0
    reverts_of: Callable[[Span], Sequence[int]] = lambda fix: ()  # later revisions that may have undone it


class Status(StrEnum):
    UNTESTED = "untested"
    NO_EVIDENCE = "no_evidence"
    FAILING = "failing"
    FAILING_DIFFERENTLY = "failing_differently"
    # All that follow pass at the head.
    CHECKING = "checking"
    AWAITING_BUILDS = "awaiting_builds"
    OVER_BUDGET = "over_budget"
    CONTROL_PASSED = "control_passed"
    NO_CONTROL = "no_control"
    UNPROVEN = "unproven"  # the test changed with the code, and no one version of it runs on both sides
    NEVER_FAILED = "never_failed"
    FIXED = "fixed"


PASSING = frozenset(Status) - {Status.UNTESTED, Status.NO_EVIDENCE, Status.FAILING, Status.FAILING_DIFFERENTLY}


@dataclass(slots=True)
class Assessment:
    """Where one case stands on one environment."""

    status: Status
    head: int | None = None
    tip_run: Want | None = None  # the newest revision has yet to be tested
    behind: bool = False  # nothing should be decided until it has been
    wanted: Want | None = None
    closing_run: Want | None = None  # worth making only when nothing else keeps the issue open
    confirmed: bool = False  # the newest word on the bug is a failure, seen again in a fresh process
    control: int | None = None
    fixed: Span | None = None
    broken: Span | None = None
    streak: int = 0
    streak_needed: int = 0
    test: Test | None = None  # whose runs this rests on, if not on each revision's own
