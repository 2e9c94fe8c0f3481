"""Two schedulers share the work, here as threads with a connection each."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import connection, transaction

from tests.review.branch_history import Commit, History
from tracker.issues.projects import update_project
from tracker.jobs import polling
from tracker.jobs.turns import in_turn
from tracker.models import Issue, Job, Problem, Project, Run
from tracker.review.issue import review_due, review_issue

pytestmark = pytest.mark.django_db(transaction=True)


def at_once(*steps):
    barrier = threading.Barrier(len(steps))

    def take(step):
        with closing(connection):
            barrier.wait()
            return step()

    with ThreadPoolExecutor(len(steps)) as threads:
        return list(threads.map(take, steps))


def review():
    review_due(Issue.objects.all())


def history_of(issues):
    history = History(Commit((1.0,) * issues))
    for issue in range(issues):
        history.add(issue + 1)
    return history


def test_each_mark_gets_one_review(reviewed):
    history_of(6)
    at_once(review, review)
    assert (sorted(reviewed), Job.objects.count()) == ([1, 2, 3, 4, 5, 6], 6)


@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has one writer at a time.")
def test_an_issue_that_is_held_is_passed_over_and_keeps_its_mark(reviewed):
    history_of(3)
    with transaction.atomic():
        Issue.objects.filter(number=1).mark_for_review()
        at_once(review)
    assert reviewed == [2, 3]
    review()
    assert reviewed == [2, 3, 1]


@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has one writer at a time.")
def test_a_review_that_waits_for_a_change_of_settings_follows_them():
    history = History(Commit((1.0,)), base_streak=1)
    issue = history.add(1, model=True)
    history.finish()
    history.push(Commit((0,)))
    history.finish()
    issue.refresh_from_db()
    assert not issue.is_open

    with ThreadPoolExecutor(1) as thread, transaction.atomic(), connection.cursor() as cursor:
        update_project(history.project, base_streak=50)
        reviewing = thread.submit(at_once, lambda: review_issue(issue.pk))
        while not (reviewing.done() or cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone()):
            time.sleep(0.01)
    reviewing.result()
    assert Job.objects.filter(purpose="streak").exists()


@pytest.mark.slow
def test_pushes_results_and_two_schedulers_at_once_test_each_tip_once(monkeypatch, caplog):
    monkeypatch.setattr("tracker.review.issue.SETTLED_AT_ONCE", 3)
    history, pushed = history_of(12), threading.Event()
    history.finish()

    def push():
        try:
            for _ in range(15):
                history.push(history.commits[-1])
                pushed.wait(0.15)
        finally:
            pushed.set()

    def until_pushed(step):
        def repeat():
            while not pushed.wait(0.01):
                step()

        return repeat

    def run():
        if batch := history.claim(history.environments[0]):
            history.answer(batch)

    at_once(push, *map(until_pushed, (review, review, run, run)))
    history.finish()
    tested = list(Run.objects.filter(purpose="head").values_list("case", "revision__position"))
    assert len(tested) == len(set(tested)) > 2 * 12
    assert sum(position == 15 for _, position in tested) == 12
    assert (Problem.objects.count(), caplog.text) == (0, "")


def test_a_poll_that_is_due_is_made_once(monkeypatch):
    history_of(1)
    polled = []
    monkeypatch.setattr(polling, "poll", polled.append)
    as_both_read_it = list(Project.objects.all())
    monkeypatch.setattr(Project.objects, "all", lambda: as_both_read_it)
    for _ in range(2):
        with closing(polling.Poller()) as poller:
            poller.step()
    assert len(polled) == 1


def test_a_step_is_skipped_while_another_scheduler_takes_it():
    taken = []
    second = in_turn("pruning", lambda: taken.append("second"))
    other_work = in_turn("sweeps", lambda: taken.append("other work"))
    in_turn("pruning", lambda: at_once(second, other_work))()
    assert taken == ["other work"]
    at_once(second)
    assert taken == ["other work", "second"]
