"""Looking for a revision that fails a newer test, when none fails its own."""

from collections.abc import Callable

from tracker.policy import bisection, probing
from tracker.policy.assessment import judge
from tracker.policy.evidence import Evidence, Seen
from tracker.policy.terms import Purpose, Setting, Test, Want

ByTest = Callable[[Test], Evidence | None]


def search(own: Evidence, of: ByTest, setting: Setting, probes: int) -> Want | None:
    """With the head's tests. Once the probes are spent, each change to them is tried on the code before it."""
    head, known_bad = own.head or 0, setting.known_bad
    if (evidence := of(Test(head))) is None or not setting.search_probes:
        return None
    if known_bad is not None and known_bad not in own.tallies and known_bad not in setting.unbuildable:
        return None
    if own.below(head) and not evidence.below(head):
        return Want(Purpose.SEARCH, own.below(head)[-1], test=Test(head))
    return _with(Test(head), own, of, setting) if probes < setting.search_probes else None


def _with(test: Test, own: Evidence, of: ByTest, setting: Setting) -> Want | None:
    if (evidence := of(test)) is None:
        return None
    wall = _newest_unfit(evidence, test.revision)
    if wall is not None and (want := _past(wall, test, evidence, own, of, setting)):
        return want
    want = judge(evidence, setting, head=test.revision).wanted
    return want._replace(test=test) if want and want.purpose is Purpose.SEARCH else None


def _past(wall: int, test: Test, evidence: Evidence, own: Evidence, of: ByTest, setting: Setting) -> Want | None:
    """The test does not run on code as old as the wall, but an older version of it may."""
    if wall not in own.tallies:
        return Want(Purpose.SEARCH, wall)
    has_its_own = own.tallies[wall].latest is Seen.PASS
    # Find where this version stops fitting, or else where the test first came.
    seen = evidence if has_its_own else own
    low = max(wall, _newest_unfit(seen, test.revision) or 0)
    high = next((at for at in seen.above(low) if seen.tallies[at].passes), test.revision)
    if (position := probing.between(low, high, bisection.unusable(seen, setting), setting.built)) is not None:
        return Want(Purpose.SEARCH, position, test=test if has_its_own else None)
    if has_its_own:
        return _with(Test(wall), own, of, setting)
    first = of(Test(high))
    return Want(Purpose.SEARCH, low, test=Test(high)) if first and low not in first.tallies else None


def _newest_unfit(evidence: Evidence, before: int) -> int | None:
    unfit = (at for at in evidence.below(before) if evidence.tallies[at].latest in (Seen.OTHER_FAILURE, Seen.NOT_RUN))
    return max(unfit, default=None)
