"""The values that an assessment takes and gives."""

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
    HISTORY = "history"  # so that a model's chart has a point for each release
    COMPARE = "compare"  # for `allclose changes`, on either of its two revisions
    REPORTED = "reported"  # only runs have it: CI made the run, which is never evidence
    ADHOC = "adhoc"  # only jobs have it: the result goes to an ad hoc run


ROUTINE = frozenset({Purpose.ADHOC, Purpose.REQUESTED, Purpose.HEAD})
EACH_REVISION = frozenset({Purpose.HEAD, Purpose.CROSSING, Purpose.ORIGINAL})  # may be due on every new revision
UNBUDGETED = ROUTINE | EACH_REVISION | {Purpose.HISTORY, Purpose.COMPARE}  # these cost nothing of the time budget
PROBES = frozenset({Purpose.BISECT, Purpose.SEARCH, Purpose.HISTORY})


class Test(NamedTuple):
    """One version of a case's test."""

    revision: int  # the position whose test files it has
    epoch: int | None = None  # for an earlier reproducer or tolerance of the case


class Want(NamedTuple):
    """A request for more runs on one revision."""

    purpose: Purpose
    position: int
    runs: int = 1
    test: Test | None = None  # by default, the revision's own


class Span(NamedTuple):
    """The revisions among which a change lies, both ends included. They differ when some could not be tested."""

    first: int
    last: int


@dataclass(frozen=True, slots=True)
class Context:
    """What an assessment needs to know besides the runs: the branch, its builds and the budgets."""

    tip: int  # the newest revision
    built: Sequence[int] = ()  # ascending; probing these is cheap
    unbuildable: Set[int] = frozenset()
    may_build: bool = True  # False once the day's build budget is spent
    outrun: bool = False  # pushes come faster than the runners test them
    known_bad: int | None = None
    reported: int | None = None  # the tip on the day of the report
    search_probes: int = 12
    tries_on_known_bad: int = 100
    base_streak: int = BASE_STREAK
    flake_seconds: float = 0.0  # for going on past the base streak, to rule out a rare flake
    budget_seconds: float = 3600.0
    reverts_of: Callable[[Span], Sequence[int]] = lambda fix: ()  # later revisions that may have undone it
    # Empty unless pre-releases are followed.
    finals: Sequence[int] = ()  # the final releases, ascending
    nightlies: frozenset[int] = frozenset()
    withdrawn: Set[int] = frozenset()  # these are unbuildable too


# What a case's runs on one environment add up to.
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
    """The status of one case on one environment, and the runs to make next."""

    status: Status
    head: int | None = None  # the newest revision that gave evidence
    tip_run: Want | None = None  # the newest revision has yet to be tested
    behind: bool = False  # nothing should be decided until it has been
    wanted: Want | None = None  # the runs that would tell most
    closing_run: Want | None = None  # worth making only when nothing else keeps the issue open
    confirmed: bool = False  # the newest evidence is a failure, which happened again in a fresh process
    control: int | None = None  # the failing revision to run again
    fixed: Span | None = None
    broken: Span | None = None
    streak: int = 0
    streak_needed: int = 0
    test: Test | None = None  # whose runs this rests on, if not on each revision's own
    # See `releases`.
    failing_final: int | None = None  # the head passes, but what users have does not
    released: Span | None = None  # the fix, among final releases
    awaits_nightly: bool = False
