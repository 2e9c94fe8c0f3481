"""Whatever stored figures are said to prove about another tolerance, the real comparison agrees."""

import math
from collections import Counter

import numpy as np
import pytest

from tracker.base.criteria import parse_criteria
from tracker.base.text import to_json
from tracker.policy.advice import Verdict, advise
from tracker.policy.measured import KEPT, measured
from tracker.policy.tolerance import Tolerance, stored_criteria
from workers.execution.results import MOST_OUTPUTS, worst_outputs
from workers.harness.judging import judge
from workers.protocol import Figures

BOUNDS = (0.0, 0.0, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1)


def stored(actual, expected, tolerance, *, pruned=False, diagnose=False):
    result = judge(actual, expected, {}, *tolerance, diagnose=diagnose)
    run = {**tolerance._asdict(), **Figures(**result["figures"] or {}).model_dump(), "outcome": result["outcome"]}
    run |= {"checks": None, "pruned": pruned, "diagnosis": (result["diagnosis"] or {}).get("label", "")}
    return measured(run, to_json(worst_outputs(result["outputs"])), is_model=True)


def really_passes(actual, expected, tolerance):
    return judge(actual, expected, {}, *tolerance, diagnose=False)["outcome"] == "pass"


def any_pair(chance):
    size = chance.choice([1, 2, 7, 40])
    expected = chance.normal(size=size) * 10 ** chance.uniform(-4, 4, chance.choice([1, size]))
    expected[chance.random(size) < chance.choice([0, 0, 0.3, 1], p=[0.35, 0.35, 0.25, 0.05])] = 0
    if chance.random() < 0.05:
        return (expected + (chance.random(size) < 0.2)).astype("int64"), expected.astype("int64")
    relative, absolute = (chance.integers(2) * 10 ** chance.uniform(-8, -1) for _ in range(2))
    error = (relative * expected + absolute) * chance.normal(size=size)
    actual = expected + error * (chance.random(size) < chance.choice([0.2, 1]))
    if chance.random() < 0.1:
        actual[0] = chance.choice([math.nan, math.inf])
        expected[0] = chance.choice([actual[0], expected[0]]) if size > 1 else expected[0]
    dtype = chance.choice(["float16", "float32", "float64", "complex64"])
    with np.errstate(all="ignore"):
        return (actual[1:] if chance.random() < 0.02 else actual).astype(dtype), expected.astype(dtype)


def any_model(chance):
    pairs = {name: any_pair(chance) for name in "yz"[: chance.choice([1, 1, 2])]}
    return ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))


def any_tolerance(chance):
    rtol, atol = map(float, chance.choice(BOUNDS, 2))
    more = [{"min_cosine": 1 - 10 ** chance.uniform(-9, -1)}, {"min_snr": chance.uniform(20, 120)}]
    more += [{"tolerances": [f"y=atol:{chance.choice(BOUNDS)}"]}, {"tolerances": ["y=min-snr:60"]}, *[{}] * 8]
    given = (rtol, atol) if chance.random() < 0.5 else (None, None)
    return Tolerance(rtol, atol, stored_criteria(parse_criteria(*given, **chance.choice(more))))


def near_the_edge(chance, run):
    """Where the run's verdict turns, or may."""
    own, [first, *_] = run.tolerance, run.measures
    factor = (first.used if first.used and first.used < 1e30 else 1) * chance.choice(
        [1, 1 + 1e-15, 0.999, 1.001, 0.5, 2]
    )
    atol = first.least_atol(own.rtol)
    yield Tolerance(own.rtol * factor, own.atol * factor)
    yield Tolerance(own.rtol, atol * chance.choice([1, 0.9]) if atol < math.inf else 0.0)
    yield Tolerance(0.0, (first.max_abs or 0.0) * chance.choice([1, 0.999, 1.001]))


@pytest.mark.parametrize("models", [60, pytest.param(1000, marks=pytest.mark.slow)])
def test_what_the_figures_prove_is_what_the_comparison_finds(models):
    chance, said = np.random.default_rng(models), Counter()
    for _ in range(models):
        (actual, expected), then = any_model(chance), any_tolerance(chance)
        run, pruned = (stored(actual, expected, then, pruned=each) for each in (False, True))
        for tolerance in (*near_the_edge(chance, run), any_tolerance(chance), any_tolerance(chance)):
            real = really_passes(actual, expected, tolerance)
            assert {run.passes(tolerance), pruned.passes(tolerance)} <= {real, None}, (
                actual,
                expected,
                then,
                tolerance,
            )
            said[run.passes(tolerance)] += 1
    assert min(said[True], said[False]) > said[None] > 0, said


def test_each_option_ends_the_runs_as_it_says():
    chance, verdicts = np.random.default_rng(0), Counter()
    for _ in range(40):
        present, noise = any_tolerance(chance), 10 ** chance.uniform(-7, -3)
        sizes = {"healthy": noise * (chance.random() > 0.1), "bug": noise * 10 ** chance.uniform(0, 4)}
        pairs = {}
        for kind, size in sizes.items():
            expected = chance.normal(chance.choice([0, 10]), size=(4, 30))
            actual = expected + size * chance.normal(size=expected.shape)
            pairs[kind] = [({"y": got}, {"y": wanted}) for got, wanted in zip(actual, expected, strict=True)]
        advice = advise(present, *([stored(*pair, present) for pair in pairs[kind]] for kind in sizes))
        verdicts[advice.verdict] += 1
        for option in filter(None, advice[1:]):
            for kind in sizes:
                passes, tally = (
                    sum(really_passes(*pair, option.tolerance) for pair in pairs[kind]),
                    getattr(option, kind),
                )
                assert tally.passes <= passes <= tally.passes + tally.unknown
        if advice.advised:
            assert advice.advised.healthy.passes == 4
            assert advice.advised.bug.fails >= max(advice.present.bug.fails, 1)
    assert verdicts.keys() >= {Verdict.KEEP, Verdict.LOOSEN, Verdict.TIGHTEN}, verdicts


@pytest.mark.parametrize(
    ("actual", "expected"),
    [([1.0, math.nan], [1.0, 2.0]), ([1, 3], [1, 2]), ([1.0], [1.0, 2.0]), (["a"], ["b"])],
    ids=["NaN", "integers", "shape", "strings"],
)
@pytest.mark.parametrize("atol", [0.0, 1e-5])
def test_some_failures_are_caught_at_any_tolerance(actual, expected, atol):
    run = stored({"y": np.array(actual)}, {"y": np.array(expected)}, Tolerance(1e-3, atol), diagnose=True)
    assert run.fails_at_any
    assert run.passes(Tolerance(1e9, 1e9)) is False


def test_errors_at_zero_get_an_atol_and_errors_of_large_values_an_rtol():
    present = Tolerance(1e-3, 1e-7)

    def advised(actual, expected):
        return advise(present, [stored({"y": np.array(actual)}, {"y": np.array(expected)}, present)], []).advised[0]

    assert advised([3e-4, 450.0], [0.0, 450.0]) == Tolerance(1e-3, 0.00061)
    assert advised([847135.0], [838861.0]) == Tolerance(0.02, 2e-6)


def test_outputs_that_were_not_kept_are_bounded_by_those_that_were():
    assert KEPT == MOST_OUTPUTS
    # The largest error uses least of the tolerance, so it is not kept.
    expected = {"large": np.array([1e6])} | {f"y{number}": np.ones(1) for number in range(KEPT)}
    actual = {name: value + (1.0 if name == "large" else 1e-4) for name, value in expected.items()}
    run = stored(actual, expected, Tolerance(1e-3, 0.0))
    assert run.passes(Tolerance(2e-4, 0.0))
    assert run.passes(Tolerance(0.0, 0.01)) is None
    assert not really_passes(actual, expected, Tolerance(0.0, 0.01))


def test_figures_under_another_mask_prove_nothing():
    run = stored({"y": np.ones(3)}, {"y": np.ones(3)}, Tolerance(1e-3, 1e-5))
    assert run.passes(Tolerance(1.0, 1.0, {"mask": "padding"})) is None
