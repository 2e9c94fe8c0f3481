"""Naming revisions in histories that are broken, rewritten and merged."""

import pytest

from tests.support import BAD, GOOD, reasons
from tracker.issues import cases
from tracker.jobs.revisions import find_revision, poll
from tracker.models import Bisection, Build, Job
from tracker.ops.status import project_status
from tracker.review.issue import review_issue
from tracker.server.foreground import verify

BUILD = "test ! -e BROKEN"

pytestmark = pytest.mark.slow


def test_revisions_that_do_not_build_are_stepped_round(repository, track):
    repository.commit(BAD)
    tracked = track(build_command=BUILD)
    tracked.add()
    tracked.verify()
    repository.commit(files={"BROKEN": ""})
    repository.commit()
    repository.commit()
    repository.commit(files={"BROKEN": None})
    fix = repository.commit(GOOD)
    repository.commit()
    issue = tracked.verify()
    assert (issue.fixed_from.name, issue.fixed_by.name) == (fix, fix)
    assert tracked.runs(outcome="inconclusive").exists()


def test_a_fix_hidden_by_a_broken_build_gets_a_range(repository, track):
    repository.commit(BAD)
    hidden = repository.commit(GOOD, {"BROKEN": ""})
    mended = repository.commit(files={"BROKEN": None})
    tracked = track(build_command=BUILD)
    tracked.add()
    assert tracked.verify().state == "closed"
    [issue] = project_status(tracked.project)["issues"]
    assert (issue["fixed_by"], issue["fixed_range"]) == (None, [hidden, mended])


def test_when_the_tip_does_not_build_the_head_is_the_newest_that_does(repository, track):
    repository.commit(BAD)
    fix = repository.commit(GOOD)
    repository.commit(files={"BROKEN": ""})
    tracked = track(build_command=BUILD)
    tracked.add()
    assert tracked.verify().fixed_by.name == fix


def test_a_control_that_no_longer_builds_falls_to_an_older_one(repository, track, tmp_path, settings):
    older = repository.commit(BAD)
    newer = repository.commit(files={"NEEDS_TOOL": ""})
    tracked = track()
    tracked.add()
    tracked.verify(older, newer)
    fix = repository.commit(GOOD, {"NEEDS_TOOL": None})
    tracked.project.__class__.objects.update(build_command="test ! -e NEEDS_TOOL")
    issue = tracked.verify()
    assert (issue.state, issue.fixed_by.name) == ("closed", fix)
    assert tracked.runs(purpose="control", outcome="mismatch").last().revision.name == older


def test_a_merge_is_named_rather_than_its_branch(repository, track):
    repository.commit(BAD)
    repository.git("switch", "-qc", "topic")
    repository.commit(GOOD)
    repository.git("switch", "-q", "main")
    repository.commit()
    repository.git("merge", "-q", "--no-ff", "--no-edit", "topic")
    merge = repository.git("rev-parse", "HEAD")
    repository.commit()
    tracked = track()
    tracked.add()
    assert tracked.verify().fixed_by.name == merge


def test_force_pushes_move_the_fix_and_then_take_it_away(repository, track):
    bad = repository.commit(BAD)
    repository.commit(GOOD)
    tracked = track()
    tracked.add()
    tracked.verify()

    repository.git("reset", "-q", "--hard", bad)
    repository.commit()
    rebased = repository.commit(GOOD)
    issue = tracked.verify()
    assert (issue.state, issue.fixed_by.name) == ("closed", rebased)

    repository.git("reset", "-q", "--hard", bad)
    assert tracked.verify().state == "open"


def test_a_late_failure_from_before_the_fix_reopens_nothing(repository, track):
    old = repository.commit(BAD)
    repository.commit()
    fix = repository.commit(GOOD)
    tracked = track()
    tracked.add()
    tracked.verify()
    tracked.verify(old)
    tracked.verify(old)
    issue = tracked.verify()
    assert (issue.state, issue.fixed_by.name, issue.events.filter(kind="reopened").count()) == ("closed", fix, 0)


def test_a_voided_run_counts_for_nothing(repository, track, tmp_path):
    repository.commit(BAD)
    head = repository.commit(f"mkdir {tmp_path}/once 2>/dev/null || exit 0; {BAD}")
    tracked = track()
    tracked.add()
    assert reasons(tracked.verify(head)) == ["failing"]
    cases.void_run(tracked.runs().get(), "the GPU was overheating", "ana")
    assert tracked.verify().fixed_by.name == head


def test_bisections_share_builds(repository, track, tmp_path):
    repository.commit(BAD)
    for number in range(15):
        repository.commit(GOOD if number == 9 else None)
    tracked = track(build_command=f"echo $ALLCLOSE_REVISION >> {tmp_path}/builds")
    for issue in (1, 2, 3):
        tracked.add(issue=issue)
    tracked.verify()
    built = (tmp_path / "builds").read_text().split()
    assert tracked.project.issues.filter(state="closed").count() == 3
    assert len(built) == len(set(built)) <= 10


def test_bisection_waits_when_the_days_builds_are_spent(repository, track):
    repository.commit(BAD)
    tracked = track(build_command="true", builds_per_day=1)
    tracked.add()
    tracked.verify()
    for number in range(8):
        repository.commit(GOOD if number == 0 else None)
    assert reasons(tracked.verify()) == ["awaiting_builds"]
    assert Build.objects.filter(for_probe=True).count() == 1
    Build.objects.update(finished_at="2020-01-01T00:00Z")
    tracked.verify()
    assert Build.objects.filter(for_probe=True).count() == 2


def test_a_waiting_head_run_skips_to_the_newest_push(repository, track):
    repository.commit(BAD)
    tracked = track()
    issue = tracked.add().issue
    for _ in range(3):
        newest = repository.commit()
        poll(tracked.project)
        review_issue(issue.pk)
    assert [(job.purpose, job.revision.name) for job in Job.objects.all()] == [("head", newest)]


def test_a_branch_name_means_its_tip_now(repository, track):
    repository.commit(GOOD)
    tracked = track()
    assert repository.commit(BAD) == find_revision(tracked.project, "HEAD").name


def test_the_latest_break_is_named_though_an_older_bad_revision_is_known(repository, track):
    old = repository.commit(BAD)
    for _ in range(4):
        repository.commit(GOOD)
    again = repository.commit(BAD)
    tracked = track()
    tracked.add(known_bad=old)
    assert tracked.verify().broken_by.name == again


def test_a_bisection_shows_its_range_until_it_is_over(repository, track):
    first = repository.commit(BAD)
    commits = [repository.commit(BAD if number < 5 else GOOD) for number in range(8)]
    tracked = track(build_command=BUILD)
    tracked.add(known_bad=first)
    told = []
    verify(tracked.project, lambda: told.extend(map(str, Bisection.objects.to_show())))
    assert tracked.issue().fixed_by.name == commits[5]
    span = f"the 8 revisions from {commits[0][:10]} to {commits[7][:10]}"
    assert f"Looking for the fix among {span}: now at {commits[3][:10]}, with up to 2 builds after it." in told
    assert not Bisection.objects.exists()
