"""Ways in which a test goes green while the bug is still there."""

import pytest

from tests.support import BAD, GOOD, reasons
from tracker.base.errors import UserError
from tracker.issues import actions, cases


@pytest.fixture
def failing(repository, track):
    repository.commit(BAD)
    tracked = track()
    tracked.add()
    tracked.verify()
    return tracked


@pytest.mark.parametrize(
    ("kernel", "outcome"),
    [
        ("echo 'Ran 1 test in 0.001s'; echo; echo 'OK (skipped=1)'", "skipped"),
        ("echo 'Ran 0 tests in 0.000s'; echo; echo OK", "skipped"),
        ("echo '===== 1 xfailed in 0.10s ====='", "skipped"),
        ("echo 'No tests were found!!!'", "skipped"),
        ("exit 77", "skipped"),
        (BAD.replace("exit 1", "exit 0"), "mismatch"),
        ("sh -c 'kill -SEGV $$'; exit $?", "crash"),
    ],
)
def test_an_exit_status_alone_makes_no_pass(repository, failing, kernel, outcome):
    head = repository.commit(kernel)
    assert failing.verify().state == "open"
    assert {run.outcome for run in failing.runs(revision__name=head)} == {outcome}


@pytest.mark.slow
def test_a_pass_without_the_expected_pattern_is_none(repository, track):
    repository.commit(BAD)
    repository.commit("true")
    tracked = track()
    tracked.add(expect="all is w.ll")
    assert reasons(tracked.verify()) == ["no_evidence"]
    repository.commit(GOOD)
    assert tracked.verify().state == "closed"


def test_a_suite_that_now_skips_one_of_its_tests_has_not_passed(repository, track):
    repository.commit(BAD.replace("exit 1", "echo '===== 1 failed, 2 passed in 0.10s ====='; exit 1"))
    tracked = track()
    tracked.add()
    tracked.verify()
    repository.commit("echo '===== 2 passed, 1 skipped in 0.10s ====='")
    assert "it ran 2 tests, and 3 when it failed" in str(tracked.verify().blockers.get())


SCRIPT = """
import numpy as np, kernel
for size in kernel.SIZES:
    np.testing.assert_allclose(np.ones(size) + (size > 2) * 0.01, np.ones(size), rtol=kernel.RTOL)
"""


@pytest.mark.parametrize(
    ("kernel", "words"),
    [("SIZES, RTOL = [2], 1e-5", "made 1 closeness assertions, and 2"), ("SIZES, RTOL = [2, 3], 0.1", "looser")],
)
@pytest.mark.slow
def test_a_script_that_checks_less_has_not_passed(repository, track, kernel, words):
    repository.commit(files={"kernel.py": "SIZES, RTOL = [2, 3], 1e-5"})
    tracked = track()
    tracked.add(script=SCRIPT)
    tracked.verify()
    repository.commit(files={"kernel.py": kernel})
    assert words in str(tracked.verify().blockers.get())


@pytest.mark.slow
def test_another_error_that_hides_the_bug_closes_nothing_and_blurs_the_fix(repository, failing):
    hiding = repository.commit("no-such-program")
    assert reasons(failing.verify()) == ["failing_differently"]
    passing = repository.commit(GOOD)
    issue = failing.verify()
    assert (issue.state, issue.fixed_from.name, issue.fixed_by.name) == ("closed", hiding, passing)


@pytest.mark.slow
def test_an_import_error_is_not_the_bug_until_a_person_accepts_it(repository, track):
    bad = repository.commit(
        "printf 'Traceback (most recent call last):\\n  File \"a.py\", line 1\\nImportError: x\\n'; exit 1"
    )
    repository.commit(GOOD)
    tracked = track()
    tracked.add(known_bad=bad)
    assert reasons(tracked.verify()) == ["never_failed"]
    cases.accept_failure(tracked.runs(error_type="ImportError").get(), "ana")
    assert tracked.verify().state == "closed"


@pytest.mark.slow
def test_a_failure_unlike_the_reported_one_is_not_the_bug(repository, track):
    repository.commit("kill -SEGV $$")
    tracked = track()
    case = tracked.add()
    case.issue.cases.update(reported={"kind": "mismatch"})
    assert reasons(tracked.verify()) == ["failing_differently"]
    repository.commit(GOOD)
    assert reasons(tracked.verify()) == ["never_failed"]


@pytest.mark.slow
def test_a_changed_machine_is_no_fix_and_a_restored_one_is_tried_again(repository, track, tmp_path):
    driver = tmp_path / "new-driver"
    repository.commit(GOOD)
    repository.commit(f"test -e {driver} && exit 0; {BAD}")
    tracked = track()
    tracked.add()
    tracked.verify()
    driver.touch()
    repository.commit(GOOD)
    issue = tracked.verify()
    assert reasons(issue) == ["control_passed"]

    driver.unlink()
    cases.recheck(issue, "ana")
    assert tracked.verify().state == "closed"


@pytest.mark.slow
def test_the_control_is_built_again_so_that_a_changed_library_is_no_fix(repository, track, tmp_path):
    (library := tmp_path / "library.sh").write_text(BAD)
    repository.commit('. "$ALLCLOSE_PREFIX/library.sh"')
    tracked = track(build_command=f'cp {library} "$ALLCLOSE_PREFIX"')
    tracked.add()
    tracked.verify()
    library.write_text(GOOD)
    repository.commit()
    assert reasons(tracked.verify()) == ["control_passed"]


def test_a_loosened_test_cannot_be_closed_as_fixed(repository, failing):
    repository.commit(files={"tests/check.sh": "true", "src/more.c": ""})
    issue = failing.verify()
    assert (issue.state, reasons(issue)) == ("open", ["test_changed"])
    with pytest.raises(UserError, match="is no fix"):
        actions.close(issue, "fixed", "ana")


@pytest.mark.slow
def test_a_pass_that_depends_on_a_new_tolerance_is_never_a_fix(repository, track):
    script = "import numpy as np, kernel\nnp.testing.assert_allclose(1 + kernel.ERROR, 1)"
    repository.commit(files={"kernel.py": "ERROR = 0.5"})
    tracked = track()
    case = tracked.add(script=script, rtol=1e-5, atol=0)
    tracked.verify()
    repository.commit(files={"kernel.py": "ERROR = 0.001"})
    cases.change_tolerance(case, 0.01, 0, "TF32 is expected", "ana")
    issue = tracked.verify()
    assert reasons(issue) == ["tolerance_changed"]
    assert issue.events.filter(actor="ana", text__endswith="to rtol 0.01, atol 0: TF32 is expected").exists()
    with pytest.raises(UserError, match="is no fix"):
        actions.close(issue, "fixed", "ana")


@pytest.mark.slow
def test_the_failing_test_must_be_among_those_that_pass(repository, track):
    suite = """import sys, unittest
sys.path.insert(0, "src")
import kernel
class T(unittest.TestCase): pass
setattr(T, kernel.NAME, lambda self: self.assertTrue(kernel.RIGHT))
unittest.main(verbosity=2)"""
    tests = {"tests/suite.py": suite, "tests/check.sh": "python -S tests/suite.py"}
    repository.commit(files={"src/kernel.py": "NAME, RIGHT = 'test_x', False", **tests})
    tracked = track()
    tracked.add()
    tracked.verify()
    renamed = repository.commit(files={"src/kernel.py": "NAME, RIGHT = 'test_y', True"})
    assert "is not among the tests that passed" in str(tracked.verify(renamed).blockers.get())
    restored = repository.commit(files={"src/kernel.py": "NAME, RIGHT = 'test_x', True"})
    assert reasons(tracked.verify(restored)) == ["checking"]
