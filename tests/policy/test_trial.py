from collections import Counter, defaultdict
from itertools import count, cycle
from random import Random

import pytest

from tracker.policy.checks import Checks
from tracker.policy.trend import Error
from tracker.policy.trial import Finding, Known, Sample, Side, judge

PASS, WRONG = {"outcome": "pass"}, {"outcome": "mismatch", "error": Error(50, 0.5)}
SKIPPED, LOST = {"outcome": "skipped"}, {"outcome": "inconclusive"}
MISFIT = {"outcome": "error", "disagreed": False}
NO_TEST = MISFIT | {"reached_the_code": False}
ON_MERGE = (Side.MERGE, Side.MERGE_OLD)


def play(result_of, runner_of=lambda side, wanted: wanted or "one", **known):
    """Makes the runs that the policy asks for. Gives its finding, and how many there were."""
    runs, numbers = defaultdict(list), count()
    while not isinstance(answer := judge(runs, Known(**known)), Finding):
        runner = runner_of(answer.side, answer.runner)
        for _ in range(answer.runs):
            runs[answer.side].append(Sample(next(numbers), runner=runner, **result_of(answer.side, runner)))
    return answer, next(numbers)


def steady(head, merge, old=None, new=None):
    """The tests have changed if a crossing's result is given."""
    merge = merge | ({"tests": "new"} if old or new else {})
    results = {Side.HEAD: head, Side.CONTROL: head, Side.MERGE: merge, Side.MERGE_OLD: old, Side.HEAD_NEW: new}
    return lambda side, _: results[side]


def by_chance(random, head, merge):
    return lambda side, _: WRONG if random.random() < (merge if side in ON_MERGE else head) else PASS


LOOSE = PASS | {"checks": Checks(1, tolerances=[(1e-2, 0)])}
TIGHT = {"checks": Checks(1, tolerances=[(1e-6, 0)])}


@pytest.mark.parametrize(
    ("results", "change", "test_changed"),
    [
        ((PASS, PASS), "same", False),
        ((WRONG, WRONG), "same", False),
        ((PASS, WRONG), "broke", False),
        ((PASS, {"outcome": "crash"}), "broke", False),
        ((PASS, NO_TEST), "broke", False),  # the code no longer imports
        ((WRONG, PASS), "fixed", False),
        ((WRONG, WRONG | {"error": Error(50, 5.0)}), "worse", False),
        ((WRONG, WRONG | {"error": Error(5, 0.5)}), "better", False),
        ((WRONG, {"outcome": "crash"}), "changed", False),
        ((NO_TEST, PASS), "changed", False),
        ((PASS, LOST), "not compared", False),
        ((LOST, WRONG), "not compared", False),
        ((PASS, SKIPPED), "not compared", False),
        ((WRONG | TIGHT, LOOSE), "changed", True),
        ((PASS | TIGHT, LOOSE), "changed", True),
        # With the old test's result on the merge, and the new test's on the head.
        ((WRONG, PASS, PASS), "fixed", False),
        ((WRONG, PASS, WRONG), "changed", True),
        ((WRONG, SKIPPED, WRONG), "changed", True),
        ((WRONG, NO_TEST, WRONG), "same", False),
        ((PASS, PASS, PASS), "same", False),
        ((PASS, PASS, WRONG), "broke", True),
        ((PASS, SKIPPED, WRONG), "broke", True),
        ((PASS, WRONG, PASS), "broke", False),
        ((PASS, NO_TEST, PASS), "changed", False),
        ((PASS, NO_TEST, NO_TEST), "broke", False),
        ((PASS, PASS, MISFIT), "same", False),
        ((WRONG, PASS, MISFIT, WRONG), "fixed", False),
        ((WRONG, PASS, MISFIT, MISFIT), "changed", True),
        ((WRONG, PASS, MISFIT, PASS), "changed", True),
        ((NO_TEST, PASS, None, WRONG), "fixed", False),
        ((MISFIT, PASS, MISFIT, WRONG), "fixed", False),  # such as a shell that finds no script
        ((MISFIT, PASS, PASS), "fixed", False),
        ((MISFIT, PASS, WRONG), "changed", True),
        ((SKIPPED, PASS, None, WRONG), "fixed", False),
    ],
)
def test_steady_results(results, change, test_changed):
    found, _ = play(steady(*results))
    assert (found.change, found.test_changed) == (change, test_changed)


def test_what_each_answer_costs():
    assert [play(steady(*sides))[1] for sides in ((PASS, PASS), (WRONG, WRONG), (PASS, WRONG))] == [2, 2, 16]
    assert play(steady(PASS, WRONG), most_runs=3) == (Finding("broke"), 8)


def test_the_head_is_held_to_its_old_tests():
    def hidden(side, _):
        return WRONG if side is Side.MERGE_OLD else PASS

    assert play(hidden, has_old_tests=True)[0].change == "broke"
    assert play(lambda side, _: WRONG if side is Side.HEAD_OLD else PASS, has_old_tests=True)[0].change == "fixed"


def test_a_known_flake_never_breaks_but_can_be_fixed():
    assert play(steady(PASS, WRONG), is_flaky=True)[0].change == "flaky"
    random = Random(1)
    assert Counter(play(by_chance(random, 0.5, 0), is_flaky=True)[0].change for _ in range(20))["fixed"] >= 18


@pytest.mark.parametrize("rate", [0.05, 0.5, 0.9])
def test_a_flake_that_nobody_knows_of_is_not_blamed(rate):
    random = Random(2)
    assert {play(by_chance(random, rate, rate))[0].change for _ in range(300)} == {"same", "flaky"}


def test_a_flaky_bug_that_comes_back_is_caught():
    random = Random(3)
    assert Counter(play(by_chance(random, 0, 0.4), runs_to_show=8)[0].change for _ in range(50))["broke"] >= 42


@pytest.mark.parametrize("runs_to_show", [1, 10])
def test_a_runner_that_falls_sick_or_recovers_breaks_nothing(runs_to_show):
    for turn in range(40):
        for first, then in ((WRONG, PASS), (PASS, WRONG)):
            results = iter([first] * turn + [then] * 1000)
            assert play(lambda *_, left=results: next(left), runs_to_show=runs_to_show)[0].change not in (
                "broke",
                "fixed",
            )


@pytest.mark.parametrize("gets", [Side.HEAD, Side.MERGE])
@pytest.mark.parametrize(("merge", "change"), [(PASS, "same"), (WRONG, "broke")])
def test_a_sick_runner_neither_feigns_a_break_nor_hides_one(gets, merge, change):
    def placed(side, wanted):
        return wanted or ("sick" if side is gets else "well")

    def result_of(side, runner):
        return WRONG if runner == "sick" else merge if side in ON_MERGE else PASS

    assert play(result_of, placed, runners=["sick", "well"])[0].change == change


def test_nor_does_one_sick_gpu_that_takes_every_other_batch():
    def on_gpus(result_of):
        turns, batch = cycle("10"), {}

        def placed(*_):
            batch["gpu"] = next(turns)
            return "one"

        return play(lambda side, _: result_of(side, batch["gpu"]) | batch, placed)[0].change

    assert on_gpus(lambda _, gpu: WRONG if gpu == "1" else PASS) == "flaky"
    assert on_gpus(lambda side, _: WRONG if side is Side.MERGE else PASS) == "broke"


def test_an_old_build_of_the_head_is_no_alibi():
    assert play(lambda side, _: PASS if side is Side.HEAD else WRONG)[0].change == "same"


def test_a_failure_that_cannot_be_repeated_for_want_of_a_verdict_ends():
    results = iter([WRONG, PASS] + [LOST] * 100)
    assert play(lambda *_: next(results))[0].change == "not compared"
