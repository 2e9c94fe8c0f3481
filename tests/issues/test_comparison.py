"""One query sorts the cases by how they changed, and must agree with reading every run."""

import math
import random
import re
from collections import Counter

import pytest
from django.utils.html import strip_tags

from tests.web.world import CRASH, NO_EVIDENCE, PASS, Visitor, World, wrong
from tracker.issues.comparison import Pair, since_last_tried
from tracker.models import Case, Environment, Issue, Revision, Run
from tracker.policy.trend import CHANGES, change
from tracker.review.points import evidence, evidence_on, points_of
from workers.harness.summary import NON_FINITE

DIFFS = (None, 0.0, 5e-324, 0.5, 0.99, 1.0, 1.7e308, math.inf, math.nan)
PERCENTS = (None, 0.0, 9.9, 10.0, 19.9, math.nan)


def any_result(chance):
    figures = {"max_abs_diff": chance.choice(DIFFS), "mismatch_percent": chance.choice(PERCENTS)}
    figures |= {"snr_db": chance.choice([None, 10.0, 16.0, 16.1]), "diagnosis": chance.choice(["", "", NON_FINITE])}
    usual = [PASS, PASS | figures, CRASH, NO_EVIDENCE, {"outcome": "skipped"}, {"outcome": "shape", **figures}]
    return chance.choice([*usual, *[wrong()] * 3, wrong() | {"snr_db": figures["snr_db"]}, *[wrong() | figures] * 6])


@pytest.fixture
def revisions(db):
    chance, world = random.Random(0), World(revisions=4, environments=("cpu", "gpu", "gone"))
    issue = world.case().issue
    cases = Case.objects.bulk_create(Case(issue=issue, name=str(at), epoch=at % 7 == 0) for at in range(120))
    Run.objects.bulk_create(
        Run(
            **{"case": case, "environment": environment, "revision": revision, **any_result(chance)},
            purpose=chance.choice(["reported", *["head"] * 9]),
            epoch=chance.randint(0, case.epoch),
            voided=chance.random() < 0.1,
        )
        for case in cases
        for environment in world.environments
        for revision in world.revisions
        for _ in range(chance.choice([0, 1, 1, 1, 2, 3]))
    )
    Environment.objects.filter(name="gone").update(retired=True)
    return world.revisions


def by_place(points):
    return {(point.case, point.environment): point for point in points}


def assert_pairs(comparison, before, after):
    def told(pair):
        return pair.change, pair.case, pair.environment, pair.before and pair.before.run, pair.after and pair.after.run

    pairs = [Pair(change(before.get(at), after.get(at)), *at, before.get(at), after.get(at)) for at in before | after]
    pairs.sort(key=lambda pair: (CHANGES.index(pair.change), pair.case, pair.environment))
    assert list(comparison.tally.items()) == list(Counter(pair.change for pair in pairs).items())
    assert comparison.tally.keys() == set(CHANGES) - {"flaky"}
    pages = [pair for start in range(0, len(comparison), 50) for pair in comparison[start : start + 50]]
    assert list(map(told, pages)) == list(map(told, comparison[:])) == list(map(told, pairs))
    assert list(map(told, comparison[::-1])) == list(map(told, pairs[::-1]))
    assert list(map(told, [comparison[-1], *comparison[90:3:-7]])) == list(map(told, [pairs[-1], *pairs[90:3:-7]]))


def test_a_revision_against_wherever_each_case_last_gave_evidence(revisions):
    here = by_place(points_of(evidence().filter(revision=revisions[3])))
    earlier = points_of(evidence().filter(revision__in=revisions[:3]))
    before = by_place(point for point in earlier if point.is_evidence and (point.case, point.environment) in here)
    assert_pairs(since_last_tried(revisions[3]), before, here)


def test_a_revision_with_nothing_to_compare(revisions):
    assert since_last_tried(revisions[0]).tally.keys() == {"not compared"}
    Revision.objects.filter(pk=revisions[3].pk).update(position=None)
    dropped = Revision.objects.get(position=None)
    assert len(since_last_tried(dropped)) == 0


@pytest.mark.parametrize("is_pull_request", [False, True])
def test_the_quick_ways_to_the_evidence_find_the_same_runs(revisions, is_pull_request):
    Issue.objects.update(is_pull_request=is_pull_request)
    Revision.objects.filter(pk=revisions[3].pk).update(position=None)
    for revision in Revision.objects.all():
        assert set(evidence_on(revision)) == set(evidence().filter(revision=revision))


def test_a_row_shows_the_change_and_the_worst_run_of_each_side(db):
    world, viewer = World(), Visitor("viewer")
    case = world.case("dense", PASS, wrong(12.5, diff=3.0))
    worst = case.runs.last()
    world.record(case, wrong(diff=1.0), times=2)
    world.record(case, PASS)
    world.case("new", wrong())
    page = viewer.read("/projects/kernels/revisions/1.5/")
    broke, new = (re.findall("<td.*?</td>", row) for row in re.findall("<tr data-row>.*?</tr>", page, re.DOTALL))
    assert list(map(strip_tags, broke)) == ["broke", "dense#1local", "pass", "0%", "0", "mismatch flaky", "12.5%", "3"]
    assert ("tag bad" in broke[0], f'href="/runs/{worst.pk}/"' in broke[5]) == (True, True)
    assert ["muted" in cell for cell in broke[3:5] + broke[6:]] == [True, True, False, False]
    assert list(map(strip_tags, new)) == ["not compared", "new#2local", "not run", "mismatch", "25%", "0.5"]


def test_a_point_counts_every_run_and_stands_for_the_newest_of_the_worst(db):
    world = World()
    case = world.case("dense")
    tied = [wrong(), wrong() | {"max_rel_diff": 9.0}]
    for result in (*tied, PASS, NO_EVIDENCE, tied[0], wrong(diff=0.1)):
        world.record(case, result)
    [point] = points_of(evidence())
    assert (point.run, point.passes, point.failures) == (case.runs.filter(max_abs_diff=0.5).latest("pk").pk, 2, 8)


def test_a_redundant_run_needs_no_search_for_the_one_before(db):
    world = World(revisions=3)
    world.case("elsewhere", wrong(), None)
    case = world.case("steady", wrong(), None, None)
    world.record(case, wrong(), times=1)
    tip = world.revisions[-1]
    tip.runs.update(redundant=True)
    [pair] = since_last_tried(tip)
    assert (pair.change, pair.before.revision) == ("same", world.revisions[0].pk)
    world.record(case, CRASH | {"max_abs_diff": 9.0}, times=1, purpose="requested")
    tip.runs.filter(outcome="mismatch").update(redundant=True)
    assert since_last_tried(tip).tally == {"changed": 1}
