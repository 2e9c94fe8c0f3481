"""Each Python that a command starts is seeded, measured and held to the pinned tolerance, as a script is."""

import pytest

SUITE = """
import random, unittest
import numpy as np, pytest

def test_allclose():
    np.testing.assert_allclose([1, 2.001], [1, 2], rtol=0.01)

def test_approx():
    assert [1, 2.001] == pytest.approx([1, 2], rel=0.01)

def test_asserted():
    assert np.allclose([1, 2.001], [1, 2], rtol=0.01)

class Cases(unittest.TestCase):
    def test_almost(self):
        self.assertAlmostEqual(2.001, 2, places=1)

def test_questions():
    assert 1 != pytest.approx(2)
    assert not np.allclose(1, 2)
    assert 1 == pytest.approx(2) or 1 == pytest.approx(1)
    with pytest.raises(AssertionError):
        np.testing.assert_allclose(1, 2)

@pytest.mark.xfail
def test_known():
    np.testing.assert_allclose(1, 2)

def test_draws():
    print("drew", random.random(), np.random.rand(), np.random.default_rng().random())

def test_transposed():
    x = np.arange(64.0).reshape(8, 8)
    np.testing.assert_allclose(x.T, x)
"""
PYTEST = "python -m pytest -q -k 'not transposed'"


@pytest.fixture
def run(bench, repository, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    source = repository.commit({"test_suite.py": SUITE})
    return lambda line, **job: bench.run(bench.job("command", line, **job), source=source)[0]


@pytest.mark.parametrize(
    ("line", "assertions"),
    [
        (PYTEST, 4),
        (f"{PYTEST} -p xdist -n 2", 4),
        ("PYTHONPATH=src pytest -k 'not transposed'", 4),
        ("python -m unittest test_suite", 1),
    ],
)
@pytest.mark.slow
def test_a_passing_suite_has_figures(run, line, assertions):
    result = run(line)
    assert (result.outcome, result.assertions) == ("pass", assertions), result.log
    assert result.figures.max_abs_diff == pytest.approx(0.001)


def test_a_failure_is_diagnosed_and_named_by_its_test(run):
    result = run("python -m pytest -k transposed")
    [output] = result.outputs
    assert (result.outcome, result.figures.mismatched, output.diagnosis.label) == ("mismatch", 56, "reordered")
    assert output.name == "assert_allclose at test_suite.py:34 in test_transposed"


def test_the_pinned_tolerance_decides_every_kind_of_assertion(run):
    result = run(PYTEST, rtol=1e-6, atol=0)
    assert [output.outcome for output in result.outputs] == ["mismatch"] * 4
    assert "4 failed, 2 passed" in result.log


@pytest.mark.slow
def test_the_seed_decides_what_a_test_draws(run):
    logs = [run("python -m pytest -qs -k draws", seed=seed).log for seed in (1, 1, 2)]
    first, again, other = (log.splitlines()[0].split()[1:] for log in logs)
    assert first == again
    assert len({*first, *other}) == 6


def test_the_users_own_sitecustomize_still_runs(bench, repository):
    source = repository.commit({"sitecustomize.py": "print('mine')"})
    assert bench.command("PYTHONPATH=. python -c pass", source=source).log == "mine\n"


def test_python_is_found_when_the_path_names_our_folder_twice(bench):
    line = 'PATH="$(dirname "$(command -v python)")/.:$PATH" python -c "print(1)"'
    assert bench.run(bench.job("command", line, timeout=20))[0].log == "1\n"


def test_a_failure_outside_any_test_is_left_to_the_suite(bench, repository):
    suite = """import subprocess
def test_the_tool_refuses():
    assert subprocess.call(["python", "-c", "import numpy.testing as t; t.assert_allclose(1, 2)"]) == 1"""
    assert bench.command("python -m pytest", source=repository.commit({"test_tool.py": suite})).outcome == "pass"


def test_forked_workers_draw_different_numbers_that_follow_the_seed(bench):
    code = """import os, numpy.random
for _ in range(2):
    if not os.fork(): print(numpy.random.default_rng().random(), flush=True); os._exit(0)
    os.wait()"""
    first, again = (bench.command(f"python -c '{code}'").log.split() for _ in range(2))
    assert (len(set(first)), again) == (2, first)
