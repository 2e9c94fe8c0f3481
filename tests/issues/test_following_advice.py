"""Set the advised tolerance, and run the same seeds again: real tests end as the advice said they would."""

import pytest

from tracker.issues.cases import change_tolerance
from tracker.issues.tolerances.advice import advice_for
from tracker.policy.advice import Verdict

pytestmark = pytest.mark.slow

SEEDS = list(range(8))
KERNEL = """
import numpy as np
def dense(x, w):
    y = np.zeros((len(x), w.shape[1]), "float32")
    for column, row in zip(x.T.astype("float32"), w.astype("float32")):
        y += np.outer(column, row)
    {}
    return y
"""
SOUND, FAULTY = KERNEL.format(""), KERNEL.format("y[0, 0] *= 1.01")
START = """
import numpy as np
from kernel import dense
x, w = np.random.rand(8, 512), np.random.rand(512, 16)
actual, expected = dense(x, w), x @ w
"""
TIGHT = "np.testing.assert_allclose(actual, expected, rtol=8.7e-7)\n"
LOOSE = "np.testing.assert_allclose(actual[1:] / 3, expected[1:] / 3, rtol=1e-3, atol=1e-3)\n"
EXACT = "np.testing.assert_array_equal(actual.shape, expected.shape)\n"


@pytest.fixture
def sampled(repository, track):
    """Gives a case that has run with each seed on a sound revision and then on a faulty one."""

    def sample(faulty=FAULTY, test="", **given):
        revisions = [repository.commit(files={"kernel.py": code, "test_it.py": test}) for code in (SOUND, faulty)]
        tracked = track()
        case = tracked.add(**given)

        def passes():
            tracked.verify(*revisions, seeds=SEEDS)
            case.refresh_from_db()
            return [case.runs.filter(epoch=case.epoch, revision__name=at, outcome="pass").count() for at in revisions]

        return case, passes

    return sample


def follow(case, verdict):
    advice = advice_for(case).advice
    assert advice.verdict is verdict
    change_tolerance(case, *advice.advised.tolerance[:2], "as advised", "tests")
    return advice.advised


@pytest.mark.parametrize(
    "checks",
    [EXACT + LOOSE + TIGHT, "difference = np.abs(actual - expected).max()\nassert difference < 1.1e-4\n"],
    ids=["assertions", "a bound"],
)
def test_a_test_that_is_too_tight_passes_and_still_catches_the_bug(sampled, checks):
    case, passes = sampled(script=START + checks)
    assert 0 < passes()[0] < 8
    advised = follow(case, Verdict.LOOSEN)
    assert (advised.healthy, advised.bug) == ((8, 0, 0), (0, 8, 0))
    assert passes() == [8, 0]
    assert advice_for(case).advice.verdict is Verdict.KEEP


def test_nothing_is_claimed_of_the_assertions_that_a_failed_one_hid(sampled):
    case, passes = sampled(script=START + TIGHT + LOOSE)
    passed = passes()[0]
    assert follow(case, Verdict.LOOSEN).healthy == (passed, 0, 8 - passed)
    assert 0 < passed < 8


def test_a_bug_that_slips_through_on_some_seeds_is_caught_by_a_tighter_tolerance(sampled):
    faulty = KERNEL.format("y[0, 0] *= 1.0001 + 0.003 * x[0, 0] ** 2")
    case, passes = sampled(faulty, script=START + "np.testing.assert_allclose(actual, expected, rtol=1e-3)")
    assert 0 < passes()[1] < 8
    assert "even after a real one, the issue could close only as tolerance accepted" in advice_for(case).closing
    assert follow(case, Verdict.TIGHTEN).bug.passes == 0
    assert passes() == [8, 0]


def test_no_tolerance_is_advised_for_a_statement_that_keeps_its_own(sampled):
    test = f"{START}def test_it():\n    assert np.isclose(actual, expected, rtol=8.7e-7).all()"
    case, passes = sampled(test=test, command="python -m pytest -q test_it.py")
    assert passes()[0] < 8
    assert advice_for(case).summary.startswith("The case's tolerance has no say here")
