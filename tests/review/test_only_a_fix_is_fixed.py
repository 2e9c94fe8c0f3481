"""What people do to a case, and what a history does to a fix, must not end in a false "Fixed"."""

import pytest

from tests.support import BAD, GOOD, reasons
from tracker.base.errors import UserError
from tracker.issues import actions, cases, reproducers

SCRIPT = "import numpy as np, kernel\nnp.testing.assert_allclose(1 + kernel.ERROR, 1)"


@pytest.mark.slow
def test_a_closed_issue_is_no_longer_fixed_if_only_a_looser_tolerance_passes(repository, track):
    repository.commit(files={"kernel.py": "ERROR = 0.5"})
    repository.commit(files={"kernel.py": "ERROR = 0"})
    tracked = track()
    case = tracked.add(script=SCRIPT, rtol=1e-5, atol=0)
    assert tracked.verify().resolution == "fixed"
    cases.change_tolerance(case, 0.01, 0, "TF32 is expected", "ana")
    assert tracked.verify().resolution == "fixed"
    repository.commit(files={"kernel.py": "ERROR = 0.001"})
    issue = tracked.verify()
    assert (issue.state, reasons(issue)) == ("open", ["reproducer_changed"])


@pytest.mark.slow
def test_a_script_loosened_in_edit_fixes_nothing(repository, track):
    script = "import kernel\nassert kernel.ERROR < {}"
    repository.commit(files={"kernel.py": "ERROR = 0.5"})
    repository.commit(files={"kernel.py": "ERROR = 0.001"})
    tracked = track()
    case = tracked.add(script=script.format(1e-5))
    tracked.verify()
    cases.edit_case(case, reproducers.from_script(script.format(0.01).encode()), cases.CaseOptions(), "ana")
    issue = tracked.verify()
    assert (issue.state, reasons(issue)) == ("open", ["reproducer_changed"])
    with pytest.raises(UserError, match="is no fix"):
        actions.close(issue, "fixed", "ana")
    fix = repository.commit(files={"kernel.py": "ERROR = 0"})
    issue = tracked.verify()
    assert (issue.resolution, issue.fixed_by.name) == ("fixed", fix)


@pytest.mark.parametrize("resolution", ["not_reproducible", "obsolete"])
@pytest.mark.slow
def test_a_failing_case_added_to_a_closed_issue_reopens_it(repository, track, resolution):
    repository.commit(BAD)
    tracked = track()
    actions.close(tracked.add().issue, resolution, "ana", "It went away")
    tracked.add(name="pool")
    issue = tracked.verify()
    assert (issue.state, issue.resolution) == ("open", "")


@pytest.mark.slow
def test_a_case_added_to_a_fixed_issue_reopens_it_only_if_it_fails(repository, track):
    repository.commit(BAD)
    repository.commit(GOOD)
    tracked = track()
    tracked.add()
    tracked.verify()
    tracked.add("true", name="passing")
    assert tracked.verify().resolution == "fixed"
    tracked.add(BAD, name="failing")
    assert tracked.verify().state == "open"


def test_a_test_that_was_not_found_cannot_be_the_bug(repository, track, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    head = repository.commit(files={"test_a.py": "def test_one(): pass"})
    tracked = track()
    tracked.add("python -m pytest test_a.py::test_two")
    issue, run = tracked.verify(head), tracked.runs().first()
    assert "accept" not in str(issue.blockers.get()).lower()
    with pytest.raises(UserError, match="the test was not found"):
        cases.accept_failure(run, "ana")


@pytest.mark.slow
@pytest.mark.parametrize("quiet", [0, 3, 7])
def test_after_a_fix_a_revert_and_a_second_landing_the_last_is_named(repository, track, quiet):
    repository.commit(BAD)
    tracked = track()
    tracked.add()
    tracked.verify()
    repository.commit(GOOD)
    for _ in range(quiet):
        repository.commit()
    repository.commit(BAD)
    landed = repository.commit(GOOD)
    repository.commit()
    assert tracked.verify().fixed_by.name == landed


def test_nans_in_the_wrong_places_lead_the_summary(repository, track):
    head = repository.commit()
    tracked = track()
    tracked.add(script="import numpy as np\nnp.testing.assert_allclose([1 + 1e-9, np.nan], [1, 2])")
    tracked.verify(head)
    summary = tracked.runs().get().summary
    assert "NaN" in summary
    assert "e-09" not in summary
