"""Settled issues follow the branch without a review, and must come to what a whole review would."""

import random
from collections import Counter

import pytest
from django.db import transaction
from django.utils.timezone import now

from tests.review.branch_history import Commit, History
from tracker.issues.actions import hold
from tracker.issues.cases import change_tolerance
from tracker.models import (
    Bisection,
    Blocker,
    Build,
    Case,
    CaseStatus,
    Event,
    Issue,
    Job,
    Problem,
    Run,
    Summary,
)
from tracker.review.issue import review_due
from workers.protocol import Outcome, Output

pytestmark = pytest.mark.django_db

FAILS, PASSES = Commit((1.0,)), Commit((0,))


def stored():
    """All that a review writes, but for the ids and seeds of its new rows."""

    def rows(model, *ignored):
        names = [field.attname for field in model._meta.fields if field.name not in ("id", *ignored)]
        return model.objects.values(*names)

    return {
        "issues": list(rows(Issue, "closed_at", "settled_under", "settled_at_run").order_by("pk")),
        "statuses": list(rows(CaseStatus).order_by("case", "environment")),
        "blockers": list(rows(Blocker).order_by("issue", "pk")),
        "events": list(rows(Event, "created_at").order_by("issue", "pk")),
        "bisections": list(rows(Bisection).order_by("issue", "pk")),
        "summaries": list(rows(Summary).order_by("issue")),
        "redundant": list(Run.objects.filter(redundant=True).order_by("pk").values_list("pk", flat=True)),
        "jobs": Counter(Job.objects.values_list("case", "environment", "revision", "tests_from", "purpose", "lease")),
    }


@pytest.fixture(autouse=True)
def no_fault(caplog, db):
    yield
    assert not caplog.get_records("call")
    assert not Problem.objects.values("cause")


def compare_with_whole_reviews(history, reviewed):
    """From now on, each settled issue that is marked first gets a whole review that is undone. Counts those spared."""
    spared = Counter()

    def review():
        marked = Issue.objects.filter(needs_review=True, needs_whole_review=False).exclude(settled_under="")
        settled = Issue.objects.filter(pk__in=list(marked.values_list("pk", flat=True)))
        review_due(Issue.objects.exclude(pk__in=settled))
        if not settled:
            return
        with transaction.atomic():
            settled.mark_for_review()
            review_due(settled)
            whole = stored()
            transaction.set_rollback(True)
        reviewed.clear()
        review_due(settled)
        for table, rows in stored().items():
            assert rows == whole[table], table
        spared.update(settled.exclude(number__in=reviewed).values_list("state", flat=True))

    history.review = review
    return spared


def next_commit(last, chance):
    def next_error(error):
        if chance.random() < 0.025:
            return 0 if error else 1.0
        return error * chance.choices([1, 1.3, 3], [40, 8, 1])[0]

    tests = last.tests + (chance.random() < 0.03) * chance.choice([1, 2])
    return Commit(tuple(map(next_error, last.errors)), tests, builds=chance.random() > 0.03)


def random_history(seed, reviewed, pushes):
    chance = random.Random(seed)
    commits = [Commit(tuple(chance.choice([0, 1.0]) for _ in range(4))), *[Commit((1.0,) * 4)] * 3]
    settings = chance.choice([{}, {"build_command": "make", "builds_per_day": chance.choice([4, 100])}])
    history = History(*commits, environments=("gpu", "cpu")[: chance.choice([1, 2])], **settings)
    for issue in (1, 2, 2, 3):
        known_bad = chance.choice([None, *history.project.revisions.filter(position__gt=0)])
        history.add(issue, model=chance.random() < 0.5, known_bad=known_bad)
    spared = compare_with_whole_reviews(history, reviewed)
    history.finish()
    history.push(Commit((1.0, 0, 1.0, 0)))
    for _ in range(pushes):
        commits = [history.commits[-1]]
        for _ in range(chance.choice([1, 1, 1, 2, 4])):
            commits.append(next_commit(commits[-1], chance))
        history.push(*commits[1:], dropping=chance.random() < 0.02)
        if chance.random() < 0.03:
            issue = chance.choice(Issue.objects.order_by("pk"))
            hold(issue, "ana", not issue.held)
        history.review()
        if chance.random() < 0.7:
            history.finish()
        else:  # the next push finds some jobs queued, some leased, and some results not yet read
            history.claim(chance.choice(history.environments))
            if history.leased and chance.random() < 0.5:
                history.answer(chance.choice(history.leased))
    history.finish()
    return spared


def test_a_push_and_its_repeats_review_no_settled_issue(reviewed):
    history = History(Commit((1.0, 1.0, 1.0)))
    for issue in (1, 2, 3):
        history.add(issue, model=issue == 1)
    history.finish()
    history.push(Commit((1.0, 0, 1.0)))
    history.finish()
    history.push_more()
    assert list(Issue.objects.filter(state="closed").values_list("number", flat=True)) == [2]

    reviewed.clear()
    history.push(Commit((1.0, 0, 1.0)))
    history.review()
    assert list(Job.objects.exclude(case=None).values_list("purpose", "revision__name")) == [("head", "c3")] * 3
    history.finish()
    assert reviewed == []
    assert Blocker.objects.first().text.startswith("case0 fails on c3 (gpu)")

    history.push(Commit((1.0, 1.0, 5.0)))
    history.finish()
    assert set(reviewed) == {2, 3}
    assert list(Event.objects.filter(kind__in=["reopened", "worse"]).values_list("issue__number", "kind")) == [
        (3, "worse"),
        (2, "reopened"),
    ]


# Each is a row of pushes, and what the history must then say last. The bug is there from the start.
SURPRISES = {
    "a revert and a new fix in one push": ([[PASSES], [PASSES], [PASSES], [FAILS, PASSES]], "fixed", 6),
    "an error that creeps": ([[Commit((1.3**steps,))] for steps in (1, 2, 3)], "worse", 4),
    "a looser test that hides a relapse": ([[PASSES], [PASSES], [PASSES], [Commit((1.0,), 1)]], "reopened", 5),
    "a fix below a tip that does not build": ([[FAILS], [PASSES, Commit((0,), builds=False)]], "closed", 3),
}


@pytest.mark.slow
@pytest.mark.parametrize("surprise", SURPRISES)
def test_what_only_looks_like_a_repeat_is_reviewed(surprise, reviewed):
    pushes, kind, position = SURPRISES[surprise]
    history = History(FAILS, FAILS)
    history.add(1)
    spared = compare_with_whole_reviews(history, reviewed)
    for commits in [[], *pushes]:
        history.push(*commits)
        history.finish()
    assert spared
    if kind == "fixed":
        assert Issue.objects.get().fixed_by.position == position
    else:
        assert Event.objects.values_list("kind", "revision__position").last() == (kind, position)


def change_results(history, **changes):
    result = history.result
    history.result = lambda job: result(job).model_copy(update=changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("commit", "changes", "status"),
    [
        (FAILS, {"outcome": Outcome.CRASH}, "failing_differently"),
        (PASSES, {"outcome": Outcome.SKIPPED}, "no_evidence"),
        (PASSES, {"assertions": 1}, "no_evidence"),
    ],
)
def test_a_result_with_the_same_figures_may_be_no_repeat(commit, changes, status, reviewed):
    history = History(FAILS)
    change_results(history, assertions=3)
    history.add(1)
    spared = compare_with_whole_reviews(history, reviewed)
    history.finish()
    history.push(commit)
    history.finish()
    history.push_more(2)
    assert spared
    change_results(history, **changes)
    history.push_more()
    assert CaseStatus.objects.get().status == status


@pytest.mark.slow
def test_a_pass_that_comes_to_depend_on_a_changed_tolerance_is_told_of():
    history = History(FAILS)
    hold(history.add(1, model=True, rtol=0, atol=0.01), "ana")
    history.finish()
    change_tolerance(Case.objects.get(), 0, 0.5, "noise", "ana")
    history.finish()
    change_results(history, outputs=[Output(name="y", outcome=Outcome.PASS)])
    history.push(PASSES)
    history.finish()
    history.push_more()
    assert list(Blocker.objects.values_list("reason", flat=True)) == ["held"]
    change_results(history, outcome=Outcome.PASS)
    history.push(Commit((0.3,)))
    history.finish()
    assert list(Blocker.objects.values_list("reason", flat=True)) == ["held", "tolerance_changed"]


@pytest.mark.slow
def test_a_tip_that_is_known_not_to_build_is_stepped_round():
    history = History(FAILS)
    history.add(1)
    history.finish()
    history.push(FAILS, Commit((1.0,), builds=False))
    tip = history.project.revisions.get(position=2)
    Build.objects.create(
        revision=tip, environment=history.environments[0], succeeded=False, seconds=1, finished_at=now()
    )
    history.review()
    assert Job.objects.get().revision.position == 1


@pytest.mark.slow
def test_a_fix_and_a_relapse_just_after_the_known_bad_revision_are_found():
    history = History(FAILS)
    history.add(1, known_bad=history.project.revisions.get())
    history.finish()
    history.push(PASSES, FAILS)
    history.finish()
    assert Issue.objects.get().broken_text == "c2"


@pytest.mark.slow
def test_repeats_become_redundant_as_in_a_whole_review(reviewed):
    history = History(FAILS)
    history.add(1)
    compare_with_whole_reviews(history, reviewed)
    history.push_more(16)
    assert Run.objects.filter(redundant=True).exists()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 5])
def test_random_histories_leave_what_whole_reviews_would(seed, reviewed):
    spared = random_history(seed, reviewed, pushes=30)
    assert min(spared["open"], spared["closed"]) > 10
    assert Run.objects.filter(redundant=True).exists()


def test_what_was_settled_under_other_rules_is_reviewed(reviewed, monkeypatch):
    history = History(FAILS)
    history.add(1)
    history.finish()
    monkeypatch.setattr("tracker.review.issue.rules", lambda: "upgraded")
    reviewed.clear()
    history.push_more(2)
    assert reviewed == [1, 1]
