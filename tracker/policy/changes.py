"""How one case differs between two revisions, how sure that is, and which runs would make it sure.

A difference is believed if the history has proved it, or once each side has repeated its result on one runner.
Nothing is remembered between calls. `older` and `newer` are in the order of the branch, whichever way a person asks.
"""

from collections.abc import Sequence
from enum import StrEnum
from itertools import product
from typing import NamedTuple

from tracker.policy.evidence import Meaning
from tracker.policy.trend import Error, trend
from workers.protocol import Outcome

REPEATS = 5  # on each side. No flake gives five passes and then five failures more than once in a thousand times.
REPEATS_OF_A_HANG = 2
OLDER, NEWER = 0, 1


class Change(StrEnum):
    """The most important first."""

    BROKE = "broke"
    FIXED = "fixed"
    WORSE = "worse"
    BETTER = "better"
    NO_LONGER_RUNS = "no longer runs"
    NOW_RUNS = "now runs"
    CHANGED = "changed"
    FLAKY = "flaky"
    UNCONFIRMED = "unconfirmed"
    NOT_COMPARED = "not compared"
    SAME = "same"


OF_THE_CODE = (Change.BROKE, Change.FIXED, Change.WORSE, Change.BETTER)  # these go into release notes
UNKNOWN = (Change.UNCONFIRMED, Change.NOT_COMPARED)
_OPPOSED = {Change.BROKE: Change.FIXED, Change.WORSE: Change.BETTER, Change.NO_LONGER_RUNS: Change.NOW_RUNS}
OPPOSITE = _OPPOSED | {other: one for one, other in _OPPOSED.items()}


class Note(StrEnum):
    NONE = ""
    CAME_AND_WENT = "It broke and was fixed in between."
    FLAKY = "It both passes and fails on the same code."
    FLAKE_FIXED = "It is flaky, and its history has a fix in between."
    OTHER_FAILURE = "Its failure is not known to be the issue's bug."
    HELD = "The tests changed in between, so both results are of one version of them."
    NOT_REPEATED = "The results differ, but have yet to be repeated side by side."
    NOT_HELD = "Its test changed in between, and has yet to run in one version on both."
    NO_VERDICT = "It checked nothing on either."
    # Rule 6: the difference is not the code's.
    TEST_CHANGED = "The test changed in between. Held still, it gives the same outcome on both."
    TEST_UNFIT = "The test changed in between, and the version that fails does not run on the other code."
    STILL_FAILS = "The test changed in between. Its old version passes on the newer code, but its new one fails."
    TOLERANCE_CHANGED = "The pass may be owed to a changed tolerance."
    REPRODUCER_CHANGED = "The pass may be owed to a changed reproducer."
    REFERENCE_CHANGED = "The pass may be owed to a reference that changed with the code."
    WEAKER_PASS = "The pass checked less than the failure did."
    OTHER_HELPERS = "It ran with other versions of the packages that make its expected values."


OF_THE_TEST = frozenset(
    {Note.TEST_CHANGED, Note.TEST_UNFIT, Note.STILL_FAILS, Note.WEAKER_PASS, Note.OTHER_HELPERS}
    | {Note.TOLERANCE_CHANGED, Note.REPRODUCER_CHANGED, Note.REFERENCE_CHANGED}
)


class Result(NamedTuple):
    """One run that was not inconclusive."""

    id: int  # in the order in which they were stored
    outcome: str
    meaning: Meaning  # a wrong result or a crash is BUG, whatever the report says; a failure in set-up is NOT_RUN
    error: Error
    tests: str | None = ""  # their digest, as in Run
    fresh: bool = True
    runner: str = ""

    @property
    def failed(self) -> bool:
        return self.meaning is Meaning.BUG or self.meaning is Meaning.OTHER_FAILURE


Results = Sequence[Result]


class Side(NamedTuple):
    """What is known of one revision."""

    own: Results = ()
    crossed: Results = ()  # with the other revision's tests
    implied: Results = ()  # of the nearest revisions before and after it that ran, if those agree
    is_laxer: bool = False  # its test passed with a looser assertion than the other revision's did


class History(NamedTuple):
    """What reviews have found, with their own controls and streaks."""

    flaky: bool = False
    fixed: bool = False  # between the two
    broke: bool = False
    off_the_branch: bool = False  # one of them is, and a cherry-pick may have given it any change of the branch

    @property
    def suggests(self) -> Change | None:
        return None if self.fixed == self.broke else Change.FIXED if self.fixed else Change.BROKE

    @property
    def proves(self) -> Change | None:
        return None if self.off_the_branch else self.suggests


class Want(NamedTuple):
    side: int
    crossed: bool = False
    repeats: int = 0  # in fresh processes; with none, it is a first run, which may share one
    runner: str = ""  # that should make the repeats


class Verdict(NamedTuple):
    change: Change
    sides: tuple[Results, Results]  # what it rests on
    note: Note = Note.NONE
    wants: Sequence[Want] = ()
    is_implied: bool = False  # by runs on other revisions


def judge(older: Side, newer: Side, history: History) -> Verdict:
    if not (older.own and newer.own):
        return _infer(older, newer, history)
    older, newer = _without_a_hiccup(older), _without_a_hiccup(newer)
    held = _test_to_hold(older.own, newer.own, history, newer.is_laxer)
    return _compare(older.own, newer.own, history) if held is None else _with_one_test(held, older, newer, history)


def agree(before: Results, after: Results) -> bool:
    """Whether two revisions gave one result, which those between them then probably give too."""
    first = before[0]
    is_alike = all(each.outcome == first.outcome and each.meaning is first.meaning for each in (*before, *after))
    return is_alike and not (first.failed and _trend(before, after))


def telling(results: Results) -> Results:
    """The failures, or else the passes, or else all."""
    if len(results) < 2:
        return results
    passes = (each for each in results if each.meaning is Meaning.PASS)
    return [each for each in results if each.failed] or list(passes) or results


def _without_a_hiccup(side: Side) -> Side:
    """As in a review, one time-out or exception is the machine's if the same revision then passed."""
    if len(side.own) < 2 or side.own[-1].meaning is not Meaning.PASS:
        return side
    failures = [each for each in side.own if each.failed]
    if len(failures) == 1 and failures[0].meaning is Meaning.OTHER_FAILURE:
        return side._replace(own=[each for each in side.own if not each.failed])
    return side


def _infer(older: Side, newer: Side, history: History) -> Verdict:
    wants = [Want(at) for at, side in enumerate((older, newer)) if not side.own]
    sides = before, after = older.own or older.implied, newer.own or newer.implied
    if not (before and after):
        return Verdict(Change.NOT_COMPARED, sides, wants=wants)
    change, note = _difference(before, after)
    if history.proves and _tests_differ(before, after) and _may_hide_a_change(change, after):
        change, note = history.proves, Note.NONE  # as when the test came with the fix
    elif change is Change.SAME:
        change, note = _when_alike(before, after, history)
    elif change is not history.proves:
        if _is_luck(change, before, after, history):
            change, note = Change.FLAKY, Note.FLAKY
        elif change in (Change.BROKE, Change.FIXED):
            change, note = Change.UNCONFIRMED, Note.NOT_REPEATED
    return Verdict(change, sides, note, wants, is_implied=True)


def _compare(before: Results, after: Results, history: History, crossed: int | None = None) -> Verdict:
    """For one version of the test. `crossed` is the side that ran the other's."""
    sides = before, after
    change, note = _difference(before, after)
    if change is Change.SAME:
        change, note = _when_alike(before, after, history)
        return Verdict(change, sides, note)
    if change is Change.NOT_COMPARED:  # an error in set-up may be the machine's
        return Verdict(change, sides, note, [Want(at) for at in (OLDER, NEWER) if sides[at][-1].outcome == "error"])
    if _is_proved(change, before, after, history):
        return Verdict(change, sides)
    if _is_luck(change, before, after, history):
        return Verdict(Change.FLAKY, sides, Note.FLAKY)
    old, new = telling(before), telling(after)
    if all(_repeats_due(change, old, new, runner) for runner in {each.runner for each in new}):
        runner = max(old[-1], new[-1]).runner
        wants = [
            Want(at, at == crossed, runs, runner) for at, runs in enumerate(_repeats_due(change, old, new, runner))
        ]
        return Verdict(Change.UNCONFIRMED, sides, Note.NOT_REPEATED, wants)
    return Verdict(change, sides, note)


def _difference(before: Results, after: Results) -> tuple[Change, Note]:
    """At face value, by the most telling results of each side."""
    before, after = telling(before), telling(after)
    old, new = before[-1], after[-1]
    if old.meaning is Meaning.NOT_RUN and new.meaning is Meaning.NOT_RUN:
        is_known = old.outcome == new.outcome == Outcome.UNSUPPORTED
        return (Change.SAME, Note.NONE) if is_known else (Change.NOT_COMPARED, Note.NO_VERDICT)
    if old.meaning is Meaning.NOT_RUN or new.meaning is Meaning.NOT_RUN:
        return Change.NOW_RUNS if old.meaning is Meaning.NOT_RUN else Change.NO_LONGER_RUNS, Note.NONE
    if old.meaning is Meaning.PASS:
        return Change.SAME if new.meaning is Meaning.PASS else Change.BROKE, Note.NONE
    if new.meaning is Meaning.PASS:
        return (Change.FIXED, Note.NONE) if _shows_the_bug(before) else (Change.CHANGED, Note.OTHER_FAILURE)
    if {each.outcome for each in before}.isdisjoint(each.outcome for each in after):
        return Change.CHANGED, Note.NONE
    return _trend(before, after) or Change.SAME, Note.NONE


def _trend(before: Results, after: Results) -> Change | None:
    """Only if every failure of one side is clearly worse than every one of the other, since seeds differ too."""
    found = None
    for old, new in product(before[-REPEATS:], after[-REPEATS:]):
        if (each := trend(old.error, new.error)) is None or found not in (None, each):
            return None
        found = each
    return Change(found) if found else None


def _when_alike(before: Results, after: Results, history: History) -> tuple[Change, Note]:
    if _is_mixed(before) or _is_mixed(after):
        return Change.FLAKY, Note.FLAKY
    if not (history.fixed and telling(before)[-1].meaning is Meaning.PASS) or history.off_the_branch:
        return Change.SAME, Note.NONE
    if history.broke:
        return Change.SAME, Note.CAME_AND_WENT
    return (Change.FLAKY, Note.FLAKE_FIXED) if history.flaky else (Change.SAME, Note.NONE)


def _shows_the_bug(results: Results) -> bool:
    return any(each.meaning is Meaning.BUG for each in results)


def _is_proved(change: Change, before: Results, after: Results, history: History) -> bool:
    return change is history.proves and _shows_the_bug(before if change is Change.FIXED else after)


def _is_luck(change: Change, before: Results, after: Results, history: History) -> bool:
    if change in (Change.NOW_RUNS, Change.NO_LONGER_RUNS, Change.NOT_COMPARED):
        return False
    return history.flaky or _is_mixed(before) or _is_mixed(after)


def _is_mixed(results: Results) -> bool:
    return len(results) > 1 and any(r.failed for r in results) and any(r.meaning is Meaning.PASS for r in results)


def _repeats_due(change: Change, before: Results, after: Results, runner: str) -> Sequence[int]:
    """For each side, or nothing once that runner has confirmed the change.

    Each side is the other's control. Were it the machine that differs, or that has changed between their first runs,
    they would not both repeat.
    """
    old, new = ([each for each in side if each.runner == runner] for side in (before, after))
    hangs = Outcome.TIMEOUT in (before[-1].outcome, after[-1].outcome)
    needed = 1 if change not in OF_THE_CODE else REPEATS_OF_A_HANG if hangs else REPEATS
    lacking = [needed - sum(each.fresh for each in side) for side in (old, new)]
    if max(lacking) <= 0 and old[-1].id > new[0].id and new[-1].id > old[0].id:
        return ()
    return [max(runs, 1) for runs in lacking]


def _tests_differ(before: Results, after: Results) -> bool:
    old, new = before[-1].tests, after[-1].tests
    return old != new or old is None


def _may_hide_a_change(apparent: Change, after: Results) -> bool:
    """Two versions of a test may both pass, or one may be missing, though the code has been fixed or broken."""
    return apparent is Change.NOW_RUNS or (apparent is Change.SAME and telling(after)[-1].meaning is Meaning.PASS)


def _test_to_hold(before: Results, after: Results, history: History, is_loosened: bool) -> int | None:
    """The side whose test must also run on the other's code: the one that shows the bug, or is likeliest to."""
    if not _tests_differ(before, after):
        return None
    change, _ = _difference(before, after)
    if change is Change.NOT_COMPARED or _is_proved(change, before, after, history):
        return None
    if change is Change.SAME:
        if not (_may_hide_a_change(change, after) and (history.suggests or is_loosened)):
            return None
        # The test may have come with the fix, or may now hide the bug.
        return NEWER if history.suggests is Change.FIXED else OLDER
    if _is_luck(change, before, after, history):
        return None
    return OLDER if _shows_the_bug(before) or change is Change.NO_LONGER_RUNS else NEWER


def _with_one_test(held: int, older: Side, newer: Side, history: History) -> Verdict:
    own, other = (older.own, newer.own), 1 - held
    apparent, _ = _difference(*own)
    crossed = (older, newer)[other].crossed
    if not crossed:
        wants = [Want(other, crossed=True)]
        if history.proves and _may_hide_a_change(apparent, newer.own):
            return Verdict(history.proves, own, Note.NONE, wants, is_implied=True)
        return Verdict(Change.UNCONFIRMED, own, Note.NOT_HELD, wants)
    if any(each.meaning in (Meaning.PASS, Meaning.BUG) for each in crossed):
        sides = (older.own, crossed) if held == OLDER else (crossed, newer.own)
        verdict, doubt = _compare(*sides, history, crossed=other), Note.TEST_CHANGED
        if verdict.change is Change.FIXED and telling(newer.own)[-1].failed:
            return Verdict(Change.CHANGED, own, Note.STILL_FAILS)
        if verdict.change is not Change.SAME or apparent not in (Change.BROKE, Change.FIXED):
            return verdict._replace(note=verdict.note or Note.HELD)
    elif history.proves and apparent is Change.SAME:  # two passes do not undo what a review has proved
        return Verdict(Change.CHANGED, own, Note.TEST_UNFIT)
    else:
        doubt = Note.TEST_UNFIT
    # Luck or the machine may be behind the difference too, so it is confirmed before the test is blamed.
    verdict = _compare(*own, history)
    return Verdict(Change.CHANGED, own, doubt) if verdict.change in OF_THE_CODE else verdict
