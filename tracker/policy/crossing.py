"""Holding the test still while the code moves, for tests that live in the repository and change with it.

A crossing runs the tests of one revision on the code of another. A fix is one and the same test failing on older code
and passing on newer code, so the usual rules are applied to the runs of one test alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tracker.policy import bisection, luck
from tracker.policy.assessment import conclude, judge, streak_run
from tracker.policy.evidence import Evidence, Seen
from tracker.policy.searching import search
from tracker.policy.terms import PASSING, Assessment, Purpose, Setting, Span, Status, Test, Want


@dataclass(frozen=True)
class Runs:
    """The evidence of one case on one environment, by the test that gave it."""

    own: Evidence  # each revision with its own tests
    of: Callable[[Test], Evidence | None] = lambda test: None  # None if it uses nothing of the repository's
    shown_by: int | None = None  # a revision whose tests have shown the bug on other code
    earlier: Sequence[Test] = ()  # versions of the test that showed the bug before the newest one that did
    probes: int = 0  # crossings made in search of a failure
    may_rest: Callable[[Evidence], bool] = lambda evidence: False  # that test need not run on the head
    is_ambiguous: bool = False  # what a newer test shows on older code may not be the bug


def assess(runs: Runs, setting: Setting) -> Assessment:
    own = judge(runs.own, setting)
    crossing = _Crossing(runs, setting, own)
    verdict = crossing.verdict()
    deciding = (verdict.test and runs.of(verdict.test)) or runs.own
    return conclude(verdict, runs.own, setting, deciding, lambda: crossing.find_break(verdict))


class _Crossing:
    def __init__(self, runs: Runs, setting: Setting, own: Assessment) -> None:
        self.runs, self.setting, self.own = runs, setting, own
        self.head = own.head or 0

    def verdict(self) -> Assessment:
        if self.own.head is None or self.own.status is Status.FAILING:
            return self.own
        verdict = self._by_the_old_test() if self.runs.own.bad else self._by_a_newer_test()
        for test in self.runs.earlier:
            if verdict.status in (Status.FIXED, Status.NEVER_FAILED, Status.UNPROVEN):
                verdict = self._last_word(test, verdict)
        return verdict

    def _by_the_old_test(self) -> Assessment:
        old = Test(self.runs.own.bad[-1])
        if (evidence := self.runs.of(old)) is None:
            return self.own
        # The head's own test may have passed by luck, and running it again takes no build.
        needed = max(luck.streak_needed(each) for each in (self.runs.own, evidence))
        if self.own.status in PASSING and needed > luck.BASE_STREAK and self.own.streak < needed:
            want = streak_run(self.own, needed)
            return Assessment(Status.CHECKING, self.head, wanted=want, streak=self.own.streak, streak_needed=needed)
        return self._at_the_head(old, evidence) or self._at_the_fix(old, evidence)

    def _at_the_head(self, test: Test, evidence: Evidence) -> Assessment | None:
        """None if the test does not run on the head's code, and no later version of it has more to say."""
        verdict = _by(test, judge(evidence, self.setting))
        if self._is_due(evidence):
            # A bug that a changed test hides is taken to be there until the old test says otherwise.
            is_hidden = verdict.status is Status.FAILING and verdict.head not in self.runs.own.bad
            due = self._cross(test, self.head)
            return replace(verdict, wanted=due.wanted) if is_hidden else due
        if evidence.at(self.head).latest is Seen.INCONCLUSIVE and self.head in evidence.tallies:
            return Assessment(Status.NO_EVIDENCE, self.head, test=test)
        if verdict.status is Status.FAILING or verdict.status in PASSING:
            return replace(verdict, head=self.head)
        if verdict.wanted and verdict.wanted.position == self.head and self.own.status in PASSING:
            return Assessment(Status.CHECKING, self.head, wanted=verdict.wanted)  # one odd failure may be the machine's
        return self._by_an_heir(_last_pass(evidence))

    def _is_due(self, evidence: Evidence) -> bool:
        """Whether the test has yet to run on the head. Its last word may do, unless that was the bug."""
        if self.head in evidence.tallies:
            return False
        return evidence.head in (None, *evidence.bad[-1:]) or not (self.setting.outrun or self.runs.may_rest(evidence))

    def _at_the_fix(self, old: Test, evidence: Evidence) -> Assessment:
        """The old test no longer fits the code. It may have at the fix, or else the new one may fit the old code."""
        own = self.own
        if own.fixed is None or own.control is None:
            return own
        fix, unproven = own.fixed.last, replace(own, status=Status.UNPROVEN, closing_run=None)
        if fix not in evidence.tallies:
            return self._cross(old, fix)
        if evidence.bad[-1] >= fix or evidence.tallies[fix].latest is Seen.INCONCLUSIVE:
            return unproven
        if evidence.tallies[fix].latest is Seen.PASS:
            verdict = self._while_it_ran(old, evidence) or unproven
            if verdict.status is Status.FIXED and (last := _last_pass(evidence)) is not None:
                return self._doubt_the_successor(last, own.control, unproven) or verdict
            return verdict
        new = Test(fix)
        evidence = self.runs.of(new) or Evidence()
        if evidence.bad:
            return self._on_the_newest_code(new, evidence) or unproven
        return self._try_on(own.control, new, evidence) or unproven

    def _doubt_the_successor(self, last: int, control: int, unproven: Assessment) -> Assessment | None:
        """After the old test's `last` pass only a later version ran, which proves nothing if it misses the bug."""
        later = Test(self.runs.own.below(last + 1)[-1])
        if (evidence := self.runs.of(later)) is None or evidence.bad:
            return None
        is_blind = evidence.at(control).latest is Seen.PASS
        return self._try_on(control, later, evidence) or (unproven if is_blind else None)

    def _try_on(self, bad: int, test: Test, evidence: Evidence) -> Assessment | None:
        """None once the test has had its chance to show the bug on that revision."""
        tally, tries = evidence.at(bad), luck.passes_to_probe(self.runs.own) * 2 - 1
        is_due = bad not in evidence.tallies or (tally.latest is Seen.PASS and tally.passes < tries)
        return self._cross(test, bad) if is_due else None

    def _on_the_newest_code(self, test: Test, evidence: Evidence) -> Assessment | None:
        return self._at_the_head(test, evidence) or self._while_it_ran(test, evidence)

    def _while_it_ran(self, test: Test, evidence: Evidence) -> Assessment | None:
        """The test does not fit the head, so the newest revision that it fits decides."""
        if (want := judge(evidence, self.setting).wanted) and want.purpose is Purpose.BISECT:
            return Assessment(Status.CHECKING, self.head, wanted=want._replace(test=test))
        if (last := _last_pass(evidence)) is None:
            return None
        verdict = _by(test, judge(evidence, self.setting, head=last))
        return replace(verdict, head=self.head) if verdict.status in PASSING else None

    def _by_an_heir(self, last: int | None) -> Assessment | None:
        """When the code leaves a test behind after its `last` pass, the version that took its place keeps the watch."""
        if last is None:
            return None
        for position in self.runs.own.above(last):
            heir = Test(position)
            if position <= last or not self.runs.own.tallies[position].passes or not (evidence := self.runs.of(heir)):
                continue
            if evidence.bad and evidence.bad[-1] > last:
                return self._on_the_newest_code(heir, evidence)
            if self._is_due(evidence):
                return self._cross(heir, self.head)
            last = max((at for at, tally in evidence.tallies.items() if tally.passes), default=position)
        return None

    def _by_a_newer_test(self) -> Assessment:
        """No revision fails its own tests, as when the regression test came with the fix."""
        runs, passes = self.runs, self.own.status in PASSING
        if runs.shown_by is not None and (evidence := runs.of(test := Test(runs.shown_by))):
            verdict = self._at_the_head(test, evidence) or (self._while_it_ran(test, evidence) if passes else None)
            # The revision before the fix may have a test of its own that fails, which would then decide.
            if verdict and verdict.fixed and verdict.control is not None and verdict.control not in runs.own.tallies:
                return Assessment(Status.CHECKING, self.head, wanted=Want(Purpose.CONFIRM, verdict.control))
            if verdict and verdict.fixed and runs.is_ambiguous:
                return replace(verdict, status=Status.UNPROVEN, closing_run=None)
            if verdict:
                return verdict
        want = search(runs.own, runs.of, self.setting, runs.probes) if passes else None
        return Assessment(Status.CHECKING, self.head, wanted=want) if want else self.own

    def _last_word(self, test: Test, verdict: Assessment) -> Assessment:
        """An earlier version of the test must pass too, if it still runs. The fix is where both begin to."""
        evidence = self.runs.of(test)
        if evidence is None or not evidence.bad:
            return verdict
        if self._is_due(evidence) if test.epoch is None else self.head not in evidence.tallies:
            return self._cross(test, self.head)
        at = self.head if self.head in evidence.tallies else evidence.head or 0
        if evidence.tallies[at].failures:
            return _by(test, judge(evidence, self.setting, head=at))
        if evidence.tallies[at].latest is Seen.INCONCLUSIVE:
            return Assessment(Status.NO_EVIDENCE, self.head, test=test)
        if verdict.fixed is None:
            return verdict
        if evidence.tallies[at].latest is not Seen.PASS:
            outlasted = evidence.bad[-1] >= verdict.fixed.last
            return replace(verdict, status=Status.UNPROVEN, closing_run=None, test=test) if outlasted else verdict
        if evidence.bad[-1] < verdict.fixed.last:
            return verdict if verdict.fixed.last in evidence.tallies else self._cross(test, verdict.fixed.last)
        fix = bisection.find_fix(evidence, self.setting, at)
        if isinstance(fix, Want):
            return Assessment(Status.CHECKING, self.head, wanted=fix._replace(test=test))
        return replace(verdict, fixed=fix)

    def _cross(self, test: Test, position: int) -> Assessment:
        return Assessment(Status.CHECKING, self.head, wanted=Want(Purpose.CROSSING, position, test=test))

    def find_break(self, verdict: Assessment) -> Span | Want | None:
        """The first revision to fail its own tests may only have brought the test. So that one goes further back."""
        own, test = self.runs.own, verdict.test
        if test and (evidence := self.runs.of(test)) and evidence.bad:
            good, _ = bisection.latest_stretch(evidence)
            if not own.bad or test.epoch is not None or (good is not None and good > own.bad[-1]):
                return _sought_by(test, bisection.find_break(evidence, self.setting))
        found = bisection.find_break(own, self.setting) if own.bad else None
        if not own.bad or isinstance(found, Want):
            return found
        test = Test(bisection.latest_stretch(own)[1])
        if (evidence := self.runs.of(test)) is None:
            return found
        further = bisection.find_break(evidence, replace(self.setting, known_bad=None))
        return _sought_by(test, further) if further or evidence.bad[0] < test.revision else found


def _last_pass(evidence: Evidence) -> int | None:
    """Since the bug was last seen."""
    since = evidence.above(evidence.bad[-1]) if evidence.bad else []
    return max((at for at in since if evidence.tallies[at].latest is Seen.PASS), default=None)


def _by(test: Test, assessment: Assessment) -> Assessment:
    wanted, closing_run = (want and want._replace(test=test) for want in (assessment.wanted, assessment.closing_run))
    return replace(assessment, test=test, wanted=wanted, closing_run=closing_run)


def _sought_by(test: Test, found: Span | Want | None) -> Span | Want | None:
    return found._replace(test=test) if isinstance(found, Want) else found
