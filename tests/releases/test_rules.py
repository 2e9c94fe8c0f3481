"""The rules alone, on lines of releases among which most nightlies are gone."""

import pytest

from tracker.policy.crossing import EvidenceByTest, assess
from tracker.policy.evidence import Evidence, Meaning, Observation
from tracker.policy.types import PROBES, Context, Span

FINALS = range(0, 501, 100)
NIGHTLIES = frozenset(range(531)).difference(FINALS)
GONE = {at for at in NIGHTLIES if at < 510}
CONTEXT = Context(tip=530, finals=FINALS, nightlies=NIGHTLIES, withdrawn=GONE, unbuildable=GONE, search_probes=48)


def assessed(bad):
    evidence = Evidence()
    for _ in range(200):
        assessment = assess(EvidenceByTest(evidence), CONTEXT)
        if not (want := assessment.tip_run or assessment.wanted or assessment.closing_run):
            return assessment
        assert want.position not in GONE
        for _ in range(want.runs):
            meaning = Meaning.BUG if want.position in bad else Meaning.PASS
            probe, control = want.purpose in PROBES, want.purpose == "control"
            evidence.record(Observation(want.position, meaning, probe=probe, control=control))
    raise AssertionError(f"It still wants {want}")


@pytest.mark.parametrize(("first_bad", "last_bad"), [(0, 0), (0, 300), (100, 100), (200, 400)])
def test_a_new_case_finds_its_fix_among_the_releases(first_bad, last_bad):
    assert assessed(range(first_bad, last_bad + 1)).released == Span(last_bad + 100, last_bad + 100)


@pytest.mark.parametrize("first_bad", [100, 300, 500])
def test_a_new_case_finds_the_first_release_that_fails(first_bad):
    assert assessed(range(first_bad, 531)).broken == Span(first_bad - 99, first_bad)
