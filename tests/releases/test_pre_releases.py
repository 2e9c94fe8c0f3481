"""What pre-releases do to an issue."""

import pytest

from tests.releases.support import comments
from tests.support import BAD, reasons
from tracker.issues import actions
from tracker.issues.projects import update_project
from tracker.models import Run

pytestmark = pytest.mark.slow


@pytest.fixture
def closed(package):
    package.publish("1.0", kernel=BAD)
    package.publish("1.1", "2.0.dev1")
    package.follow()
    assert comments(package.work()) == ["**Fixed by** `1.1`."]
    return package


def test_a_real_runner_sees_a_fix_in_a_nightly_and_closes_with_the_release(package):
    package.publish("1.0", "2.0.dev1", kernel=BAD)
    package.publish("2.0.dev2", "2.0rc1")
    package.follow()
    issue = package.verify()
    assert issue.is_open and comments(issue) == []
    assert str(issue.blockers.get()) == (
        "dense passes on the pre-release 2.0rc1 (local), but still fails on the release 1.0. "
        "It is fixed by the pre-release 2.0.dev2. Wait for a release that holds the fix."
    )
    package.delete("2.0.dev1", "2.0.dev2")
    package.publish("2.0", "2.1.dev1")
    issue = package.verify()
    assert (issue.state, issue.fixed_text, comments(issue)) == ("closed", "2.0", ["**Fixed by** `2.0`."])


def test_a_release_that_was_cut_before_the_fix_is_not_named(package):
    package.publish("1.0", kernel=BAD)
    package.publish("2.0.dev1")
    package.follow()
    assert reasons(package.work()) == ["unreleased"]
    package.publish("2.0", kernel=BAD)
    package.publish("2.1.dev1", "2.1", "2.2", "2.3.dev1")
    assert comments(package.work()) == ["**Fixed by** `2.1`."]


def test_a_regression_that_no_release_had_closes_at_once_and_is_renamed_later(closed):
    closed.publish("2.0.dev2", "2.0.dev3", kernel=BAD)
    issue = closed.work()
    assert issue.events.last().text == "Reopened: broken by the pre-release 2.0.dev2"
    assert "fails on the pre-release 2.0.dev3" in issue.blockers.get().text
    closed.publish("2.0.dev4")
    told = ["**This fails again**, broken by the pre-release `2.0.dev2`.", "**Fixed by** the pre-release `2.0.dev4`."]
    assert comments(closed.work())[1:] == told
    closed.delete("2.0.dev1", "2.0.dev2", "2.0.dev3", "2.0.dev4")
    closed.publish("2.1.dev1", "2.0")
    issue = closed.work()
    assert (issue.state, issue.fixed_text, comments(issue)[1:]) == ("closed", "2.0", told)
    assert issue.events.last().text == "Fixed by 2.0"


@pytest.mark.parametrize("arrivals", [["1.2"], ["2.0", "2.1.dev1"]])
def test_a_regression_in_a_release_is_seen_behind_a_nightly_that_passes(closed, arrivals):
    closed.publish(arrivals[0], kernel=BAD)
    closed.publish(*arrivals[1:])
    issue = closed.work()
    assert comments(issue)[1:] == [f"**This fails again**, broken by `{arrivals[0]}`."]
    assert reasons(issue) == ["unreleased"]


def test_a_release_does_not_close_what_only_nightlies_had(closed):
    closed.publish("2.0.dev2", kernel=BAD)
    closed.work()
    closed.publish("2.0")
    assert reasons(closed.work()) == ["awaits_nightly"]
    closed.publish("2.0.dev3", kernel=BAD)  # the number has yet to be raised
    assert reasons(closed.work()) == ["failing"]
    closed.publish("2.1.dev1")
    assert comments(closed.work())[2:] == ["**Fixed by** the pre-release `2.1.dev1`."]


def test_a_withdrawn_candidate_fixes_nothing(closed):
    closed.publish("2.0rc1", kernel=BAD)
    closed.work()
    closed.delete("2.0rc1")
    issue = closed.work()
    assert (issue.broken_text, reasons(issue)) == ("the pre-release 2.0rc1", ["failing"])
    closed.publish("2.0")
    assert comments(closed.work())[2:] == ["**Fixed by** `2.0`."]


def test_a_person_decides_once_all_that_failed_is_gone(package):
    package.publish("1.0")
    package.publish("2.0rc1", kernel=BAD)
    package.follow()
    package.work()
    package.delete("2.0rc1")
    package.publish("2.0")
    assert "2.0rc1, where it failed, has left its index" in package.work().blockers.get().text


def test_a_person_may_close_before_the_release_until_one_comes_without_the_fix(package):
    package.publish("1.0", kernel=BAD)
    package.publish("2.0rc1")
    package.follow()
    actions.close(package.work(), "fixed", "ann")
    issue = package.work()
    assert (issue.state, issue.fixed_text) == ("closed", "the pre-release 2.0rc1")
    package.publish("1.1", kernel=BAD)
    assert package.work().is_open


def test_turning_them_off_and_on_loses_nothing(closed):
    closed.publish("2.0.dev2", "2.0.dev3", kernel=BAD)
    closed.work()
    closed.delete("2.0.dev1", "2.0.dev2")
    line, runs = closed.line(), set(Run.objects.all())
    update_project(closed.project, pre_releases=False, nightly_index="")
    assert closed.line() == "1.0 1.1"
    issue = closed.work()
    assert issue.is_open and len(comments(issue)) == 2
    assert "failed on the pre-release 2.0.dev3, which has left the history" in issue.blockers.get().text
    update_project(closed.project, nightly_index=closed.nightly_index)
    assert closed.line() == line and closed.work().broken_text == "the pre-release 2.0.dev2"
    assert runs <= set(Run.objects.all())


def test_a_patch_release_does_not_close_what_a_deleted_candidate_broke(closed):
    closed.publish("2.0rc1", kernel=BAD)
    closed.work()
    closed.delete("2.0rc1", "2.0.dev1")
    closed.publish("1.2")
    issue = closed.work()
    assert reasons(issue) == ["failure_dropped"] and len(comments(issue)) == 2
    closed.publish("2.0rc2", kernel=BAD)
    closed.work()
    closed.publish("2.0")
    assert comments(closed.work())[2:] == ["**Fixed by** `2.0`."]


def test_a_deleted_tip_stays_though_older_releases_are_ignored(package):
    package.publish("0.9", "1.0", "2.0rc1")
    package.follow(since="1.0")
    package.delete("2.0rc1")
    assert package.line() == "1.0 2.0rc1"
