"""The words for a difference between two revisions, and the runs that it takes to believe one."""

import itertools
import random

import pytest

from tracker.policy.changes import NEWER, OF_THE_CODE, OLDER, REPEATS, Change, History, Note, Result, Side, Want, judge
from tracker.policy.evidence import Meaning
from tracker.policy.trend import Error

KINDS = {
    "pass": ("pass", Meaning.PASS, Error(0, 0)),
    "wrong": ("mismatch", Meaning.BUG, Error(25, 0.5, 30)),
    "twice as wrong": ("mismatch", Meaning.BUG, Error(25, 1.0, 30)),
    "5 dB less": ("mismatch", Meaning.BUG, Error(25, 0.5, 25)),
    "7 dB less": ("mismatch", Meaning.BUG, Error(25, 0.5, 23)),
    "crash": ("crash", Meaning.BUG, Error(None, None)),
    "TypeError": ("error", Meaning.OTHER_FAILURE, Error(None, None)),
    "ImportError": ("error", Meaning.NOT_RUN, Error(None, None)),
    "unsupported": ("unsupported", Meaning.NOT_RUN, Error(None, None)),
    "skipped": ("skipped", Meaning.NOT_RUN, Error(None, None)),
}
PLAIN = History()


class Pair:
    """Makes the runs that `judge` asks for. `kind_of` takes the side of the code, that of the test, and the runner."""

    def __init__(self, kind_of, history=PLAIN, tests=("", ""), runners=("a", "a")):
        self.kind_of, self.history, self.tests, self.runners = kind_of, history, tests, runners
        self.sides, self.ids = (Side([], []), Side([], [])), itertools.count()

    def make(self, want, kind=None):
        test, runner = 1 - want.side if want.crossed else want.side, want.runner or self.runners[want.side]
        for _ in range(want.repeats or 1):
            result = KINDS[kind or self.kind_of(want.side, test, runner)]
            run = Result(next(self.ids), *result, self.tests[test], bool(want.repeats), runner)
            self.sides[want.side][want.crossed].append(run)

    def settle(self, rounds=4):
        for _ in range(rounds):
            for want in judge(*self.sides, self.history).wants:
                self.make(want)
        return judge(*self.sides, self.history)

    @property
    def runs(self):
        return sum(len(side.own) + len(side.crossed) for side in self.sides)


def steady(*kinds):
    return lambda code, _test, _runner: kinds[code]


@pytest.mark.parametrize(
    ("before", "after", "change", "runs"),
    [
        ("pass", "pass", "same", 2),
        ("wrong", "5 dB less", "same", 2),
        ("unsupported", "unsupported", "same", 2),
        ("skipped", "skipped", "not compared", 2),
        ("wrong", "pass", "fixed", 12),
        ("pass", "crash", "broke", 12),
        ("pass", "TypeError", "broke", 12),
        ("wrong", "twice as wrong", "worse", 12),
        ("wrong", "7 dB less", "worse", 12),
        ("7 dB less", "wrong", "better", 12),
        ("wrong", "crash", "changed", 4),
        ("TypeError", "pass", "changed", 4),
        ("unsupported", "pass", "now runs", 4),
        ("unsupported", "wrong", "now runs", 4),
        ("ImportError", "pass", "now runs", 4),
        ("wrong", "skipped", "no longer runs", 4),
    ],
)
def test_each_difference_has_its_word_and_only_a_difference_is_repeated(before, after, change, runs):
    pair = Pair(steady(before, after))
    verdict = pair.settle()
    assert (verdict.change, pair.runs, list(verdict.wants)) == (change, runs, [])


@pytest.mark.parametrize(("kinds", "found"), [(("wrong", "pass"), "fixed"), (("pass", "wrong"), "broke")])
def test_one_run_on_each_side_is_enough_only_for_what_the_history_has_proved(kinds, found):
    assert Pair(steady(*kinds)).settle(rounds=1).change == "unconfirmed"
    assert Pair(steady(*kinds), History(**{found: True})).settle(rounds=1).change == found
    for history in (History(fixed=True, broke=True), History(off_the_branch=True, **{found: True})):
        assert Pair(steady(*kinds), history).settle(rounds=1).change == "unconfirmed"
    assert Pair(steady(*kinds), History(flaky=True)).settle().change == "flaky"


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_an_unknown_flake_is_hardly_ever_a_fix_or_a_break(rate):
    chance = random.Random(0)
    changes = [Pair(lambda *_: "wrong" if chance.random() < rate else "pass").settle().change for _ in range(500)]
    assert set(changes) == {"same", "flaky"}


def test_an_error_that_follows_the_seed_is_not_worse():
    chance = random.Random(0)
    changes = {Pair(lambda *_: chance.choice(["wrong", "twice as wrong"])).settle().change for _ in range(200)}
    assert changes == {"same"}


@pytest.mark.parametrize("sickness", ["wrong", "TypeError", "ImportError"])
def test_a_machine_that_has_fallen_sick_since_the_older_runs_breaks_nothing(sickness):
    pair = Pair(lambda *_: sickness)
    pair.make(Want(OLDER, repeats=100), "pass")
    pair.make(Want(NEWER, repeats=100))
    assert pair.settle().change in (Change.FLAKY, Change.UNCONFIRMED)


def test_a_machine_that_was_sick_for_the_newer_runs_breaks_nothing():
    pair = Pair(steady("pass", "pass"))
    pair.make(Want(OLDER, repeats=100))
    pair.make(Want(NEWER, repeats=100), "wrong")
    assert pair.settle().change == "flaky"


@pytest.mark.parametrize(("kind", "history"), [("wrong", History(broke=True)), ("unsupported", History(fixed=True))])
def test_the_history_implies_no_change_between_two_results_that_are_no_passes(kind, history):
    older, newer = (Result(0, *KINDS[kind], tests) for tests in ("old", "new"))
    assert judge(Side([older]), Side(implied=[newer]), history).change == "same"


def test_one_exception_that_the_revision_got_over_hides_no_fix():
    pair = Pair(steady("wrong", "pass"))
    pair.make(Want(NEWER), "TypeError")
    assert pair.settle().change == "fixed"


@pytest.mark.parametrize("runners", [("well", "sick"), ("sick", "well")])
def test_one_sick_runner_of_two_changes_nothing(runners):
    pair = Pair(lambda _code, _test, runner: "wrong" if runner == "sick" else "pass", runners=runners)
    for side in (OLDER, NEWER, OLDER, NEWER):
        pair.make(Want(side, repeats=REPEATS))
    assert pair.settle().change == "flaky"


@pytest.mark.parametrize(
    ("table", "history", "change", "note"),
    [  # the old and the new test on the old code, and then on the new code
        ("wrong pass wrong pass", PLAIN, "changed", Note.TEST_CHANGED),  # loosened
        ("pass wrong pass wrong", PLAIN, "changed", Note.TEST_CHANGED),  # made stricter
        ("wrong wrong pass pass", PLAIN, "fixed", Note.HELD),
        ("pass pass wrong wrong", PLAIN, "broke", Note.HELD),
        ("wrong ImportError TypeError pass", PLAIN, "changed", Note.TEST_UNFIT),
        ("ImportError wrong ImportError pass", PLAIN, "fixed", Note.HELD),  # the test came with the fix
        ("ImportError pass ImportError pass", PLAIN, "same", Note.HELD),
        ("ImportError ImportError ImportError pass", PLAIN, "now runs", Note.NONE),
        ("pass wrong pass pass", History(fixed=True), "fixed", Note.HELD),  # it joined a suite
        ("pass pass pass pass", History(fixed=True), "same", Note.HELD),  # the bug is younger
        ("pass pass wrong pass", History(broke=True), "broke", Note.HELD),  # a changed test hides it
        ("wrong skipped wrong skipped", PLAIN, "same", Note.HELD),
        ("wrong wrong pass crash", PLAIN, "changed", Note.STILL_FAILS),
        ("pass ImportError pass pass", History(fixed=True), "changed", Note.TEST_UNFIT),
    ],
)
def test_the_test_holds_still_while_the_code_moves(table, history, change, note):
    pair = Pair(lambda code, test, _runner: table.split()[2 * code + test], history, tests=("old", "new"))
    assert pair.settle(rounds=1).change not in OF_THE_CODE or history.proves
    verdict = pair.settle()
    assert (verdict.change, verdict.note, verdict.is_implied, list(verdict.wants)) == (change, note, False, [])
