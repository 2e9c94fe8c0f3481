from concurrent.futures import wait
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from tests.investigations.runtimes.support import RIGHT, WRONG, answer, lease_of, model_case
from tests.store.test_collecting import in_a_thread
from tracker.investigations.runtimes import planning
from tracker.investigations.runtimes.following import unfollow
from tracker.investigations.runtimes.results import lines_of
from tracker.issues import actions, cases, deleting
from tracker.issues.projects import update_environment
from tracker.issues.reproducers import NewReproducer
from tracker.jobs import leases
from tracker.models import AdhocRun, Following, Job, Reproducer
from tracker.review.issue import review_issue
from workers.protocol import Progress, Result

NO_WHEEL = {"outcome": "inconclusive", "reason": "No wheel"}
NEWEST = ["1.5", "1.4", "1.3"]


def queued():
    """The revisions of the runs that wait after another step."""
    planning.advance_runtimes()
    return list(
        Job.objects.filter(adhoc_run__case__isnull=False).order_by("pk").values_list("revision__name", flat=True)
    )


def shown(case):
    return [result.outcome for result in lines_of(case.issue.project, [case])[case.pk][1].results]


@pytest.fixture
def answered(case, other):
    queued()
    answer(other.project, WRONG, WRONG, RIGHT)
    return case


def test_each_model_runs_once_on_the_newest_revisions_and_on_each_new_one(world, other, case):
    world.case("command")
    model_case(world.project, "stranger's", approved=False)
    actions.close(model_case(world.project, "old", issue=9).issue, "obsolete", "tests")
    assert queued() == queued() == NEWEST
    answer(other.project, None, WRONG, RIGHT)
    other.release()
    assert queued() == ["1.6"]  # 1.3 is too old by now
    model_case(world.project, "new")
    assert queued() == ["1.6", "1.6", "1.5", "1.4"]
    assert shown(case) == ["mismatch", "pass"]


def test_the_queue_and_the_history_are_bounded(case, other, monkeypatch):
    monkeypatch.setattr(planning, "MOST_QUEUED", 2)
    monkeypatch.setattr(planning, "LONGEST_HISTORY", 3)
    assert queued() == ["1.5", "1.4"]
    answer(other.project, RIGHT, RIGHT)
    assert queued() == ["1.3"]
    answer(other.project, WRONG, None, None)
    other.release()
    assert (queued(), shown(case)) == (["1.6"], ["pass", "pass"])


@pytest.mark.parametrize(
    "change",
    [
        lambda case, _: cases.change_tolerance(case, 1, 1, "float16", "tests"),
        lambda case, _: cases.edit_case(case, NewReproducer("onnx", b"another"), cases.CaseOptions(), "tests"),
        lambda case, _: cases.edit_case(case, None, cases.CaseOptions(timeout=5), "tests"),
        lambda _, environment: update_environment(environment, options={"optimization": "none"}),
    ],
    ids=["tolerance", "reproducer", "timeout", "option"],
)
def test_a_changed_test_hides_old_results_at_once_and_runs_again(answered, other, change):
    change(answered, other.environments[0])
    assert shown(answered) == []
    assert queued() == NEWEST
    test = ("rtol", "reproducer_id", "timeout")
    assert set(AdhocRun.objects.values_list(*test)) == {tuple(getattr(answered, name) for name in test)}


def test_a_renamed_environment_keeps_its_results(answered, other):
    update_environment(other.environments[0], name="cpu", backend="onnxruntime")
    assert (queued(), len(shown(answered))) == ([], 3)


def test_a_run_that_began_before_a_change_is_left_to_end_and_is_never_shown(case, other):
    queued()
    lease_of(Job.objects.filter(revision=other.revisions[-1]))
    update_environment(other.environments[0], device="gpu")
    assert queued() == NEWEST
    answer(other.project, WRONG, WRONG, RIGHT)
    assert (shown(case), queued()) == (["mismatch", "mismatch"], ["1.5"])


def test_what_said_nothing_is_tried_again_later_on_the_tip_and_on_request_anywhere(case, other):
    queued()
    answer(other.project, NO_WHEEL, WRONG, NO_WHEEL)
    assert queued() == []
    AdhocRun.objects.update(queued_at=timezone.now() - timedelta(hours=2))
    assert queued() == ["1.5"]
    answer(other.project, RIGHT)
    cases.recheck(case.issue, "tests")
    assert queued() == ["1.5", "1.3"]


def test_a_retired_environment_runs_nothing_until_it_is_restored(case, other):
    queued()
    update_environment(other.environments[0], retired=True)
    assert queued() == []
    update_environment(other.environments[0], retired=False)
    assert queued() == NEWEST


def test_another_runtime_neither_holds_up_nor_reopens_an_issue(world, other, case):
    queued()
    answer(other.project, WRONG, None)
    world.fix(case)
    assert case.issue.resolution == "fixed"
    answer(other.project, WRONG)
    review_issue(case.issue_id)
    case.issue.refresh_from_db()
    assert (case.issue.resolution, shown(case)) == ("fixed", ["mismatch", "mismatch"])


def test_leaving_deletes_the_results_and_keeps_the_runtime(answered, other, following):
    other.release()
    queued()
    unfollow(following)
    assert (queued(), AdhocRun.objects.count(), other.project.revisions.count()) == ([], 0, 7)


@pytest.mark.parametrize(("deleted", "reproducers"), [("world", 0), ("other", 1)])
def test_deleting_either_project_leaves_nothing_between_them(answered, request, deleted, reproducers):
    project = request.getfixturevalue(deleted).project
    deleting.delete(project, project.name, "tests")
    assert (Following.objects.count(), AdhocRun.objects.count(), Reproducer.objects.count()) == (0, 0, reproducers)


@pytest.mark.slow
@pytest.mark.skipif(connection.vendor == "sqlite", reason="It has one writer at a time.")
def test_a_report_that_comes_while_the_runtime_is_being_left_is_taken(transactional_db, case, following):
    queued()
    jobs = Job.objects.filter(revision__name="1.5", adhoc_run__case=case)
    progress = Progress(results=[Result(job=jobs.get().pk, **RIGHT)])
    lease = lease_of(jobs)
    with transaction.atomic():
        unfollow(following)
        wait([report := in_a_thread(leases.report, lease.pk, progress)], timeout=2)
    assert report.result() and not AdhocRun.objects.exists()
