"""What is shown of a bisection is what its jobs are doing."""

import pytest

from tests.review.branch_history import Commit, History
from tracker.models import Bisection, Issue, Job
from tracker.review.issue import review_issue

pytestmark = pytest.mark.django_db

FAILS, PASSES = Commit((1.0,)), Commit((0,))


def until_queued(history, purpose):
    history.review()
    while not (job := Job.objects.filter(purpose=purpose).first()):
        history.answer(history.claim(history.environments[0]))
        history.review()
    return job


def shown():
    return list(map(str, Bisection.objects.to_show()))


def test_it_stays_while_a_new_tip_goes_first():
    history = History(*[FAILS] * 5, *[PASSES] * 12, build_command="make")
    history.add(1, model=True, known_bad=history.project.revisions.get(position=0))
    assert until_queued(history, "bisect").revision.name == "c8"
    told = ["Looking for the fix among the 16 revisions from c1 to c16: now at c8, with up to 3 builds after it."]
    assert shown() == told

    history.push(PASSES)
    Issue.objects.mark_for_review()
    history.review()
    assert shown() == told


def test_it_is_not_shown_before_its_job_is_queued():
    history = History(PASSES, PASSES)
    issue = history.add(1, model=True)
    history.review()
    history.answer(history.claim(history.environments[0]))
    review_issue(issue.pk, schedule=False)
    assert shown() == []
    history.review()
    assert shown() == ["Looking for a revision that fails: now at c0."]


def test_a_case_that_fails_is_not_said_to_look_for_a_failure():
    history = History(FAILS, FAILS, FAILS)
    history.add(1, model=True, known_bad=history.project.revisions.get(position=0))
    until_queued(history, "search")
    assert shown() == []


def test_a_search_needs_no_more_builds_than_there_are_revisions():
    history = History(*[PASSES] * 6, build_command="make")
    history.add(1, model=True)
    until_queued(history, "search")
    assert shown() == ["Looking for a revision that fails: now at c4, with up to 4 builds after it."]
