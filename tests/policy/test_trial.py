from collections import Counter, defaultdict
from itertools import count, cycle
from random import Random

import pytest

from tracker.policy.checks import Checks
from tracker.policy.sides import ON_THE_MERGE, WITH_HELD_TESTS, Finding, Known, Sample, Side, shown
from tracker.policy.trend import CHANGES, Error
from tracker.policy.trial import fits_the_code, judge, that_count

PASS, WRONG = {"outcome": "pass"}, {"outcome": "mismatch", "error": Error(50, 0.5)}
SKIPPED, LOST = {"outcome": "skipped"}, {"outcome": "inconclusive"}
MISFIT = {"outcome": "error", "disagreed": False}
NO_TEST = MISFIT | {"reached_the_code": False}
UNSUPPORTED, TIMEOUT = {"outcome": "unsupported"}, {"outcome": "timeout"}


def play(result_of, runner_of=lambda side, wanted: wanted or "one", history=None, **known):
    """Makes the runs that the policy asks for. Gives its finding, and how many there were."""
    runs, numbers = defaultdict(list), count()
    if history:
        runs[Side.HEAD].append(Sample(next(numbers), **history))
    while not isinstance(answer := judge(runs, Known(**known)), Finding):
        runner = runner_of(answer.side, answer.runner)
        for _ in range(answer.runs):
            runs[answer.side].append(Sample(next(numbers), runner=runner, **result_of(answer.side, runner)))
        assert sum(map(len, runs.values())) < 2000
    counted = that_count(runs, Known(**known))
    assert shown(counted[answer.before]) != shown(counted[answer.after])
    return answer, next(numbers)


def steady(head, merge, old=None, new=None):
    """The tests have changed if a crossing's result is given."""
    merge = merge | ({"tests": "new"} if old or new else {})
    results = {Side.HEAD: head, Side.CONTROL: head, Side.MERGE: merge, Side.MERGE_OLD: old, Side.HEAD_NEW: new}
    return lambda side, _: results[side]


def by_chance(random, head, merge):
    return lambda side, _: WRONG if random.random() < (merge if side in ON_THE_MERGE else head) else PASS


LOOSE = PASS | {"checks": Checks(1, tolerances=[(1e-2, 0)])}
SLACK = PASS | {"needs_slack": True}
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
        ((PASS, UNSUPPORTED), "broke", False),
        ((WRONG, UNSUPPORTED), "not compared", False),
        ((NO_TEST, NO_TEST), "not compared", False),
        ((PASS, TIMEOUT), "broke", False),
        ((PASS | {"is_slow": True}, TIMEOUT), "flaky", False),
        ((TIMEOUT, PASS | {"is_slow": True}), "flaky", False),
        ((WRONG, SLACK), "changed", True),
        ((PASS, SLACK), "changed", True),
        ((SLACK, SLACK), "same", False),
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
        ((PASS, PASS, MISFIT), "changed", True),
        ((PASS, PASS, LOST), "changed", True),
        ((PASS, PASS, UNSUPPORTED), "changed", True),  # the old tests do not compile
        ((PASS, UNSUPPORTED, UNSUPPORTED), "broke", False),
        ((PASS, MISFIT, PASS), "changed", False),
        ((WRONG, WRONG, PASS), "changed", False),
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


@pytest.mark.parametrize(
    ("own", "held", "change"),
    [
        ((PASS, PASS), (PASS, WRONG), "broke"),
        ((NO_TEST, NO_TEST), (PASS, WRONG), "broke"),  # the head has renamed the test
        ((SKIPPED, SKIPPED), (PASS, WRONG), "broke"),
        ((PASS, MISFIT), (PASS, PASS), "broke"),
        ((PASS, PASS, WRONG), (WRONG, WRONG), "broke"),  # the merge loosens the test once more
        ((PASS, PASS, WRONG), (MISFIT, MISFIT), "broke"),
        ((PASS, PASS), (WRONG, PASS), "fixed"),
        ((WRONG, PASS), (PASS, PASS), "fixed"),
        ((WRONG, PASS), (WRONG, WRONG), "changed"),
        ((WRONG, WRONG), (WRONG, PASS), "changed"),
        ((NO_TEST, NO_TEST), (PASS, PASS), "same"),
        ((PASS, PASS), (WRONG, WRONG), "same"),
    ],
)
def test_the_head_is_held_to_older_tests(own, held, change):
    def result_of(side, runner):
        return held[side in ON_THE_MERGE] if side in WITH_HELD_TESTS else steady(*own)(side, runner)

    assert play(result_of, has_held_tests=True)[0].change == change


@pytest.mark.parametrize(
    ("failure", "bug", "fits"),
    [
        ("error:ValueError", None, True),
        ("error:ValueError", "error:ValueError", True),
        ("error:ValueError", "mismatch", False),
        ("error:ZeroDivisionError", "mismatch", True),
        ("error:TypeError", None, False),
        ("error:DeprecationWarning", None, False),
        ("error:exit 2", None, False),
        ("error:AttributeError", "error:AttributeError", False),
    ],
)
def test_which_failures_of_an_old_test_count(failure, bug, fits):
    assert fits_the_code({failure}, {bug} - {None}) == fits


def test_a_stale_failure_of_the_head_neither_hides_a_break_nor_makes_a_fix():
    assert play(steady(PASS, WRONG), history=TIMEOUT)[0].change == "broke"
    assert play(steady(PASS, PASS), history=WRONG)[0].change == "same"


RESULTS = [PASS, PASS, PASS, WRONG, WRONG, LOOSE, SLACK, SKIPPED, LOST, MISFIT, NO_TEST, UNSUPPORTED, TIMEOUT]


def play_at_random(random, result_on):
    """On runners that come and go. `result_on` takes the side, the runner and the GPU."""
    runners, tests = random.sample("abc", random.randint(1, 3)), random.choice(["old", "new"])
    loyalty, gpus = random.choice([1, 1, 0.9, 0]), random.choice(["0", "01"])

    def result_of(side, runner):
        gpu = random.choice(gpus)
        return result_on(side, runner, gpu) | {"gpu": gpu, "tests": tests if side in ON_THE_MERGE else "old"}

    found, _ = play(
        result_of,
        lambda _, wanted: wanted if wanted and random.random() < loyalty else random.choice(runners),
        history=random.choice([None, PASS, WRONG]),
        runners=random.choice([runners, runners[:1], []]),
        is_flaky=random.random() < 0.2,
        runs_to_show=random.choice([1, 1, 20]),
        has_held_tests=random.random() < 0.3,
        most_runs=random.choice([3, 5, 20, 112]),
    )
    return found.change


@pytest.mark.parametrize("seeds", [range(50), pytest.param(range(50, 3000), marks=pytest.mark.slow)])
def test_any_results_end_in_a_finding_and_sides_that_behave_alike_neither_break_nor_fix(seeds):
    for seed in seeds:
        random = Random(seed)
        dice = defaultdict(lambda random=random: random.choices(RESULTS, k=random.choice([1, 1, 2, 5])))
        assert play_at_random(random, lambda side, *_, r=random, dice=dice: r.choice(dice[side])) in CHANGES, seed
        alike = play_at_random(random, lambda side, *where, dice=dice: dice[side in WITH_HELD_TESTS, where][0])
        assert alike not in ("broke", "fixed"), seed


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
        return WRONG if runner == "sick" else merge if side in ON_THE_MERGE else PASS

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


def test_the_head_must_pass_last_too():
    assert play(lambda side, _: PASS if side is Side.HEAD else WRONG)[0].change == "same"


def test_a_failure_that_cannot_be_repeated_for_want_of_a_verdict_ends():
    results = iter([WRONG, PASS] + [LOST] * 100)
    assert play(lambda *_: next(results))[0].change == "not compared"
