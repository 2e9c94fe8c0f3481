"""Steady cases that search one branch side by side, as the issues of a project do."""

import random

import pytest

from tracker.policy.bisection import anywhere
from tracker.policy.crossing import EvidenceByTest, assess
from tracker.policy.evidence import Evidence, Meaning, Observation
from tracker.policy.progress import Progress, Sought, progress
from tracker.policy.types import PROBES, ROUTINE, Context, Purpose, Span


class Search:
    def __init__(self, broken, fixed):
        self.broken, self.fixed, self.evidence = broken, fixed, Evidence()
        self.told = []  # each with how many revisions were built or queued by then

    def review(self, tip, built):
        context = Context(tip, built=sorted(built))
        self.assessment = assessment = assess(EvidenceByTest(self.evidence), context)
        self.want = assessment.tip_run or assessment.wanted or assessment.closing_run
        if self.want:
            built.add(self.want.position)
        if found := progress(self.evidence, context, self.want):
            self.told.append((found, len(built)))
        return self.want

    def run(self):
        purpose, at, runs, _ = self.want
        meaning = Meaning.BUG if self.broken <= at < self.fixed else Meaning.PASS
        for _ in range(runs):
            seen = Observation(at, meaning, purpose not in ROUTINE, purpose in PROBES)
            self.evidence.record(seen._replace(control=purpose is Purpose.CONTROL))


def builds_for(searches, tip):
    """One runner takes the most urgent revision, with every search that waits for it."""
    built = set()
    queue = [search for search in searches if search.review(tip, built)]
    while queue:
        at = min(queue, key=lambda search: search.want.purpose is Purpose.SEARCH).want.position
        for search in [search for search in queue if search.want.position == at]:
            queue.remove(search)
            search.run()
            queue += [search] if search.review(tip, built) else []
    return len(built)


def test_a_search_tells_its_range_and_the_builds_that_are_left():
    builds_for([search := Search(0, 1)], tip=57)
    told = [found for found, _ in search.told]
    assert told[0] == Progress(Sought.FAILURE, 56, None, 11)
    assert [found for found in told if found.sought is Sought.FIX] == [
        Progress(Sought.FIX, 12, Span(1, 25), 4),
        Progress(Sought.FIX, 6, Span(1, 12), 3),
        Progress(Sought.FIX, 3, Span(1, 6), 2),
        Progress(Sought.FIX, 1, Span(1, 3), 1),
    ]


@pytest.mark.parametrize("seed", range(20))
def test_the_range_holds_the_answer_and_no_more_builds_follow_than_were_told(seed):
    chance = random.Random(seed)
    search = Search(chance.randrange(1, 20), chance.randrange(100, 200))
    builds_for([search], tip=200)
    for sought, answer in ((Sought.FIX, search.fixed), (Sought.BREAK, search.broken)):
        told = [(found, built) for found, built in search.told if found.sought is sought and found.suspects]
        assert told or answer == 200
        for found, built in told:
            assert found.suspects.first <= answer <= found.suspects.last
            assert told[-1][1] <= built + found.builds_left


def test_issues_that_bisect_the_same_range_share_builds():
    fixes = random.Random(0).sample(range(1, 200), 10)
    together = [Search(0, fix) for fix in fixes]
    apart = sum(builds_for([Search(0, fix)], tip=200) for fix in fixes)
    shared = builds_for(together, tip=200)
    assert [search.assessment.fixed for search in together] == [Span(fix, fix) for fix in fixes]
    assert shared < 0.45 * apart
    assert builds_for([Search(0, 77) for _ in range(10)], tip=200) == builds_for([Search(0, 77)], tip=200)


@pytest.mark.parametrize(("built", "chosen"), [(44, 49), (45, 45), (47, 47), (50, 50), (51, 49)])
def test_a_step_back_takes_a_build_from_half_to_twice_as_far(built, chosen):
    assert anywhere(57, [53, 55, 56, 57], set(), [built]) == chosen
