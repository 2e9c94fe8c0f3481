"""What a merge does to one case, from its runs on the branch's head and on the merge, and which runs to make next.

As in the rest of the policy, nothing is remembered: `judge` asks for the first thing that the runs lack. It
chooses which runners and which versions of the test count, and `sides` compares the runs.
"""

import re
from collections.abc import Set
from dataclasses import replace

from tracker.policy.evidence import SETUP_ERRORS, VERDICTS
from tracker.policy.sides import WITH_OWN_TESTS, Finding, Known, More, Pair, Runs, Sample, Side, shown
from workers.protocol import Outcome

JUDGEMENTS = VERDICTS | {"timeout", "error:ZeroDivisionError", "error:OverflowError", "error:FloatingPointError"}
ABOUT_THE_API = re.compile(r"error(:(TypeError|\w*Warning|exit \d+))?")


OLD_TEST_FAILS = Finding("changed", "The test changed, and the old test still fails.", test_changed=True)
NEW_TEST_FAILS = Finding("changed", "The old test passes, but the changed one does not.")


def judge(runs: Runs, known: Known) -> Finding | More:
    """A sick runner could hide a break as well as feign one, so a sound one takes over where there is any."""
    counted, sick = that_count(runs, known), _sick_runners(_as_meant(runs), known)
    sound = [runner for runner in known.runners if runner not in sick]
    if sick and not sound and not shown(counted[Side.MERGE]).passed:
        caveat = f"The head fails too on {', '.join(sorted(sick))}, where it was expected to pass."
        return Finding("same", caveat, before=Side.CONTROL if Side.CONTROL in runs else Side.HEAD)
    answer = _by_all_tests(counted, known)
    if sick and sound and isinstance(answer, More) and answer.runner not in sound:
        return replace(answer, runner=sound[0])
    return answer


def that_count(runs: Runs, known: Known) -> Runs:
    """Without those of sick runners, unless there is no other runner."""
    runs = _as_meant(runs)
    sick = _sick_runners(runs, known)
    if sick.issuperset(known.runners):
        return runs
    return {side: [run for run in made if run.runner not in sick] for side, made in runs.items()}


def _as_meant(runs: Runs) -> Runs:
    """Once the head has passed, a failure in its history is stale, and to refuse the case as unsupported is to fail."""
    head = runs.get(Side.HEAD, ())
    if not any(run.passed for run in head):
        return runs
    meant = {**runs, Side.HEAD: [run for run in head if run.runner or not run.failed]}
    for side in meant.keys() & WITH_OWN_TESTS:  # with others, it says that they do not build
        meant[side] = [
            replace(run, outcome=Outcome.ERROR) if run.outcome == Outcome.UNSUPPORTED else run for run in meant[side]
        ]
    return meant


def _sick_runners(runs: Runs, known: Known) -> set[str]:
    """Those where the head's last run fails, or where it always fails though it passes elsewhere or did before."""
    head = runs.get(Side.HEAD, ())
    passes_on = {run.runner for run in head if run.passed}
    if known.is_flaky or not passes_on:
        return set()
    fails_on = {run.runner for run in head if run.failed}
    return (fails_on - passes_on) | {run.runner for run in runs.get(Side.CONTROL, ()) if run.failed}


def _by_all_tests(runs: Runs, known: Known) -> Finding | More:
    """A break by any version of the test is one. Otherwise the held tests have the word, unless they pass on both."""
    found = _by_the_two_sides_tests(runs, known)
    if isinstance(found, More) or found.change == "broke" or not known.has_held_tests:
        return found
    held, merge = Pair(runs, known, Side.HEAD_HELD, Side.MERGE_HELD, Side.CONTROL_HELD), shown(runs[Side.MERGE])
    if merge.outcome == Outcome.INCONCLUSIVE:
        return found
    if more := held.first_runs():
        return more
    if not (shown(held.before).fits and shown(held.after).fits):
        return found
    older = held.compare()
    if isinstance(older, More):
        return older
    if older.change == "broke":
        return _hidden(older, merge)
    if shown(held.after).failed:
        return OLD_TEST_FAILS if found.change == "fixed" or found == OLD_TEST_FAILS else older
    if older.change == "fixed" and merge.failed and merge.fits:
        return NEW_TEST_FAILS
    return found if older.change == "same" and found.change != "not compared" else older


def _by_the_two_sides_tests(runs: Runs, known: Known) -> Finding | More:
    own = Pair(runs, known, Side.HEAD, Side.MERGE)
    if more := own.first_runs():
        return more
    head, merge = shown(own.before), shown(own.after)
    if Outcome.INCONCLUSIVE in (head.outcome, merge.outcome) or head.tests == merge.tests:
        return own.compare()
    if head.has_verdict and head.reached_the_code:
        old = Pair(runs, known, Side.HEAD, Side.MERGE_OLD)
        if more := old.first_runs():
            return more
        if shown(old.after).fits:
            return _by_old_tests(old, own)
        if head.passed and merge.passed:
            return Finding("changed", "The test changed, and the old test does not run on the merge.", True)
    if merge.passed:
        return _by_new_tests(Pair(runs, known, Side.HEAD_NEW, Side.MERGE))
    return own.compare()


def _by_old_tests(old: Pair, own: Pair) -> Finding | More:
    """The test holds still while the code moves, so the old tests have the first word."""
    found, head, merge = old.compare(), shown(own.before), shown(own.after)
    if isinstance(found, More):
        return found
    if found.change == "broke":
        return _hidden(found, merge)
    if head.passed and merge.failed and merge.fits:
        found = own.compare()
        if isinstance(found, Finding) and found.change == "broke":
            return replace(found, caveat="It is the changed test that fails.")
        return found
    if shown(old.after).failed:
        return OLD_TEST_FAILS if head.failed and not merge.failed and found.change != "flaky" else found
    return NEW_TEST_FAILS if not merge.passed and found.change in ("same", "fixed") else found


def fits_the_code(failure: Set[str], bug: Set[str]) -> bool:
    """Whether a test that failed so has judged the code, and has not just met a changed API.

    Most exceptions could be either, and count only if they are the case's bug or if it has no known one.
    """
    raised = {way for way in failure if not bug and not ABOUT_THE_API.fullmatch(way)}
    return bool((failure & (JUDGEMENTS | bug) | raised) - SETUP_ERRORS)


def _hidden(broke: Finding, merge: Sample) -> Finding:
    return broke if merge.failed else replace(broke, caveat="A changed test hides this.", test_changed=True)


def _by_new_tests(new: Pair) -> Finding | More:
    """A pass that the old tests cannot vouch for is a fix only if its own test fails on the head's code."""
    if more := new.first_runs():
        return more
    if shown(new.before).passed:
        return Finding("changed", "The test changed, and the new test passes without the change too.", True)
    if not shown(new.before).fits:
        return Finding("changed", "The test changed, and neither version of it runs on both sides.", True)
    return new.compare()
