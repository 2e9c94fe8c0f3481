"""Comparing two sides of a trial by one test, with as many runs as it takes to rule out luck and the runner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import product
from math import comb

from tracker.policy.checks import Checks, leniency, weakness
from tracker.policy.luck import SURPRISE
from tracker.policy.trend import Error, trend
from workers.protocol import FAILURES, Outcome

FEWEST_RUNS = 3  # on each side, before any change is told
STEADY_RUNS = 7  # with so many on each side, luck gives all the failures to one side once in 3,432 times
MOST_RUNS = 16 * STEADY_RUNS


class Side(StrEnum):
    """Whose code runs with whose tests. The held tests are older than the head's, and showed the bug."""

    HEAD = "head"
    MERGE = "merge"
    CONTROL = "control"  # the head once more, after all other runs
    MERGE_OLD = "merge, old tests"  # the head's
    HEAD_NEW = "head, new tests"  # the merge's
    HEAD_HELD = "head, held"
    MERGE_HELD = "merge, held"
    CONTROL_HELD = "control, held"


ON_THE_MERGE = (Side.MERGE, Side.MERGE_OLD, Side.MERGE_HELD)
WITH_HELD_TESTS = (Side.HEAD_HELD, Side.MERGE_HELD, Side.CONTROL_HELD)
WITH_OWN_TESTS = (Side.HEAD, Side.MERGE, Side.CONTROL)


@dataclass(frozen=True, slots=True)
class Sample:
    """One run."""

    number: int  # higher for a later one
    outcome: str
    runner: str = ""  # empty for a run from the branch's history
    gpu: str = ""
    error: Error = Error(None, None)  # noqa: RUF009
    checks: Checks = Checks()  # noqa: RUF009
    tests: str | None = None  # their digest
    reached_the_code: bool = True  # False if it failed for want of the test, a module or a file
    disagreed: bool = True  # False if it failed as a test does that no longer fits the code
    is_slow: bool = False  # it took over half of its time limit
    needs_slack: bool = False  # it may have passed only since a person changed the case's tolerance

    @property
    def passed(self) -> bool:
        return self.outcome == Outcome.PASS

    @property
    def failed(self) -> bool:
        return self.outcome in FAILURES

    @property
    def has_verdict(self) -> bool:
        return self.passed or self.failed

    @property
    def fits(self) -> bool:
        """Whether its test could judge this code."""
        return self.passed or (self.failed and self.disagreed)


@dataclass(frozen=True, slots=True)
class Known:
    """What the branch's history says of the case, and what its runs may cost."""

    is_flaky: bool = False  # and not fixed since
    runs_to_show: int = 1  # for its bug to show, should that come back
    has_held_tests: bool = False  # the head's own tests may no longer be those that showed the bug
    most_runs: int = MOST_RUNS  # on each side
    runners: Sequence[str] = ()  # that serve its environment


@dataclass(frozen=True, slots=True)
class More:
    """Runs to make before anything can be said."""

    side: Side
    runs: int = 1
    runner: str = ""  # the one that must make them


@dataclass(frozen=True, slots=True)
class Finding:
    change: str  # one of trend.CHANGES
    caveat: str = ""
    test_changed: bool = False  # its pass comes from a changed test
    before: Side = Side.HEAD  # whose runs show it
    after: Side = Side.MERGE


NEEDS_SLACK = "It passes, but perhaps only because a person has changed its tolerance."
Runs = Mapping[Side, Sequence[Sample]]


def shown(samples: Sequence[Sample]) -> Sample:
    """The run that stands for one side: its last failure, or else its last pass."""
    return max(samples, key=lambda run: (run.failed, run.passed, run.outcome != Outcome.INCONCLUSIVE, run.number))


@dataclass(frozen=True)
class Pair:
    """Two sides to be compared."""

    runs: Runs
    known: Known
    first: Side
    second: Side
    control: Side = Side.CONTROL

    @property
    def before(self) -> Sequence[Sample]:
        return self.runs.get(self.first, ())

    @property
    def after(self) -> Sequence[Sample]:
        return self.runs.get(self.second, ())

    def first_runs(self) -> More | None:
        """One on each side, and another if that one says nothing."""
        for side in (self.second, self.first):
            made = self.runs.get(side, ())
            if len(made) < 2 and all(run.outcome == Outcome.INCONCLUSIVE for run in made):
                return More(side)
        return None

    def compare(self) -> Finding | More:
        before, after = shown(self.before), shown(self.after)
        if Outcome.INCONCLUSIVE in (before.outcome, after.outcome) or not (before.has_verdict or after.has_verdict):
            return self._found("not compared")
        if not after.has_verdict:
            return self._found("not compared", "It checks nothing on the merge, though it does on the head.")
        if not before.has_verdict:
            return self._found("changed", "It checks nothing on the head.")
        if before.failed and after.failed and any(run.passed for run in (*self.before, *self.after)):
            return self._flaky()
        if not (before.reached_the_code or after.reached_the_code):
            return self._found("not compared", "It fails on both sides before it checks anything.")
        if before.passed and after.passed:
            return self._both_pass(before, after)
        if before.passed:
            return self._flaky() if self.known.is_flaky else self._break()
        return self._fix(before, after) if after.passed else self._both_fail()

    def _both_pass(self, before: Sample, after: Sample) -> Finding | More:
        if self.known.is_flaky:  # it may have been fixed, which only the head's failures can show
            return self._prove(failing=self.first, passing=self.second) or self._flaky()
        if (lacking := min(self.known.runs_to_show, self.known.most_runs) - len(self.after)) > 0:
            return More(self.second, lacking)
        if laxer := leniency(after.checks, before.checks).replace("when it failed", "on the head"):
            return self._found("changed", f"It passes, but {laxer}.", test_changed=True)
        if after.needs_slack and not before.runner and len(self.before) == 1:  # the history's run has too few figures
            return More(self.first)
        if after.needs_slack and not before.needs_slack:
            return self._found("changed", NEEDS_SLACK, test_changed=True)
        return self._found("same")

    def _break(self) -> Finding | More:
        """The head runs last too, as the runner may have fallen sick since its passes."""
        if unproven := self._prove(failing=self.second, passing=self.first):
            return unproven
        controls = self.runs.get(self.control, ())
        if any(run.failed for run in controls):
            return Finding("same", "The head fails too when it is run again.", before=self.control, after=self.second)
        if any(run.passed for run in controls):
            return self._found("broke")
        return More(self.control, runner=self._runner) if len(controls) < 2 else self._unconfirmed()

    def _fix(self, before: Sample, after: Sample) -> Finding | More:
        if not before.reached_the_code:
            return self._found("changed", "On the head it fails before it checks anything.")
        if weaker := weakness(after.checks, before.checks):
            return self._found("changed", f"It passes, but {weaker}.", test_changed=True)
        if after.needs_slack:
            return self._found("changed", NEEDS_SLACK, test_changed=True)
        return self._prove(failing=self.first, passing=self.second) or self._found("fixed")

    def _both_fail(self) -> Finding | More:
        """A change must show between every two runs, as the seed alone moves some errors."""
        if self.known.is_flaky:
            return self._flaky()
        if all(run.runner not in ("", self._runner) for run in self.before):  # that one may be sick
            return self._ask(self.first, 1)
        sides = [[run for run in side if run.failed] for side in (self.before, self.after)]
        changes = {_between_failures(*pair) for pair in product(*sides)}
        if len(changes) > 1 or (change := changes.pop()) == "same":
            return self._found("same")
        for side in (self.first, self.second):
            if (lacking := FEWEST_RUNS - len(self._on_the_runner(side))) > 0:
                return self._ask(side, lacking)
        return self._found(change)

    def _prove(self, failing: Side, passing: Side) -> Finding | More | None:
        """None once neither luck nor the runner explains why only one side fails.

        Only one runner's runs count, and only failures that follow its passes: it may have been sick until then.
        """
        timed_out = {run.outcome for run in self.runs[failing] if run.failed} == {Outcome.TIMEOUT}
        if timed_out and any(run.is_slow for run in self.runs[passing]):
            return self._found("flaky", "One side runs out of time, and the other takes over half of the time limit.")
        most = self.known.most_runs
        runs = min(STEADY_RUNS, most)
        while True:
            passes = self._on_the_runner(passing)
            if len(passes) < runs:
                return self._ask(passing, runs - len(passes))
            tries = [run for run in self._on_the_runner(failing) if run.number > passes[FEWEST_RUNS - 1].number]
            if len(tries) < runs:
                return self._ask(failing, runs - len(tries))
            failures = [run for run in tries if run.failed]
            is_steady = len(failures) == len(tries) and not self.known.is_flaky
            if is_steady or _luck(len(failures), len(tries), len(passes)) <= SURPRISE:
                # One GPU of several may be sick. Slots take turns, so further runs come to it.
                on_one_gpu = {run.gpu for run in failures} & {run.gpu for run in passes}
                return None if on_one_gpu else self._ask(passing, 1)
            runs *= 2
            if runs > most or _luck(len(failures) * most // len(tries), most, most) > SURPRISE:
                return self._flaky()

    @property
    def _runner(self) -> str:
        """That which ran the merge, or whichever took over from it."""
        made = [run for run in (*self.before, *self.after) if run.has_verdict]
        return max(made, key=lambda run: (len(made) == 2 and run in self.after, run.number)).runner

    def _on_the_runner(self, side: Side) -> list[Sample]:
        runner = self._runner
        return [run for run in self.runs[side] if run.has_verdict and run.runner == runner]

    def _ask(self, side: Side, runs: int) -> Finding | More:
        made = self.runs[side]
        wasted = sum(not run.has_verdict for run in made)
        if wasted > max(len(made) - wasted, STEADY_RUNS) or len(made) > 2 * MOST_RUNS:
            return self._unconfirmed()
        return More(side, runs, self._runner)

    def _unconfirmed(self) -> Finding:
        return self._found("not compared", "The difference could not be confirmed, as further runs gave no verdict.")

    def _flaky(self) -> Finding:
        before, after = (
            f"{sum(run.failed for run in side)} of {sum(run.has_verdict for run in side)}"
            for side in (self.before, self.after)
        )
        known = "It is known to be flaky. " if self.known.is_flaky else ""
        return self._found("flaky", f"{known}Failed runs: {before} on the head, {after} on the merge.")

    def _found(self, change: str, caveat: str = "", test_changed: bool = False) -> Finding:
        return Finding(change, caveat, test_changed, self.first, self.second)


def _between_failures(before: Sample, after: Sample) -> str:
    return "changed" if before.outcome != after.outcome else trend(before.error, after.error) or "same"


def _luck(failures: int, runs: int, other_runs: int) -> float:
    """The chance that all the failures fall on one side, if both fail as often. This is Fisher's exact test."""
    return comb(runs, failures) / comb(runs + other_runs, failures)
