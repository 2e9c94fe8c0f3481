"""Finding the revision that fixed a case, and the one that broke it.

One failure proves a revision bad. Passes are provisional: a few steer the search, and the last candidate gets many.
Should it fail after all, it is simply bad from then on, and the search goes on from there.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence, Set
from itertools import pairwise

from tracker.policy import luck
from tracker.policy.evidence import Evidence, Meaning
from tracker.policy.types import Context, Purpose, Span, Want

MOST_SKIPS = 32  # past this many untestable revisions, a range is answer enough
STEPS_PAST_A_SKIP = (2, 4, 8)  # how far back to try, when the revision before a failure cannot be tested


def find_fix(evidence: Evidence, context: Context, head: int) -> Span | Want:
    """Where a case that has failed before began to pass, or the next runs that would tell."""
    last_bad, enough = evidence.bad[-1], luck.passes_to_probe(evidence)
    good = next((at for at in evidence.above(last_bad) if is_good(evidence, at, enough)), head)
    return _narrow(evidence, context, bad=last_bad, good=good) or Span(last_bad + 1, good)


def probe_reverts(evidence: Evidence, suspects: Sequence[int]) -> Want | None:
    """Between two revisions that pass, the fix may have been reverted and landed again. Newest first."""
    enough = luck.passes_to_probe(evidence)
    for position in sorted(suspects, reverse=True):
        tally = evidence.at(position)
        if position not in evidence.tallies or (tally.latest is Meaning.PASS and tally.passes < enough):
            return _probe(evidence, position)
    return None


def find_break(evidence: Evidence, context: Context) -> Span | Want | None:
    """Where the latest stretch of failures began. None when no earlier revision is found to pass."""
    good, first_bad = latest_stretch(evidence)
    if want := _above_known_bad(evidence, context, first_bad):
        return want
    if good is None:
        position = before(first_bad, evidence.bad[-1], unusable(evidence, context), context.built)
        if position is None and first_bad - 1 in context.withdrawn:
            position = past_the_withdrawn(range(first_bad), evidence, context)
        return None if position is None else _probe(evidence, position)
    if want := _narrow(evidence, context, bad=first_bad, good=good):
        return want
    # How much those passes are worth depends on how often the case fails.
    missing = luck.FAILURES_TO_MEASURE + 1 - evidence.failures
    tally = evidence.tallies[first_bad]
    if missing > 0 and tally.latest is not Meaning.INCONCLUSIVE:
        tries = luck.tries_for_failures(evidence, tally, missing, luck.misses_allowed(evidence))
        return Want(Purpose.BISECT, first_bad, tries) if tries > 0 else None
    return Span(good + 1, first_bad)


def latest_stretch(evidence: Evidence) -> tuple[int | None, int]:
    """The newest good revision that a bad one follows, if any, and the first bad revision after it."""
    enough = luck.passes_to_probe(evidence)
    good = next((at for at in reversed(evidence.below(evidence.bad[-1])) if is_good(evidence, at, enough)), None)
    return good, evidence.bad[0 if good is None else bisect_right(evidence.bad, good)]


def unusable(evidence: Evidence, context: Context) -> set[int]:
    """Revisions to step round: they do not build, do not run the case, or fail in another way."""
    tried = {at for at, tally in evidence.tallies.items() if not tally.failures and tally.latest is not Meaning.PASS}
    return tried | {at for at in context.unbuildable if at not in evidence.tallies}


def past_the_withdrawn(suspects: range, evidence: Evidence, context: Context) -> int | None:
    """Months of deleted nightlies end any search, but unlike failed builds they say nothing of their neighbours."""
    if not any(at in suspects for at in context.withdrawn):
        return None
    untried = [at for at in suspects if at not in evidence.tallies and at not in context.unbuildable]
    return untried[len(untried) // 2] if untried else None


def _above_known_bad(evidence: Evidence, context: Context, first_bad: int) -> Want | None:
    """The bug may have been fixed after the reported revision and then returned, so step back towards that one."""
    known_bad = context.known_bad
    if known_bad is None or not first_bad <= known_bad < evidence.bad[-1]:
        return None
    frontier = evidence.bad[bisect_right(evidence.bad, known_bad)]
    position = frontier - max(1, 2 * (evidence.bad[-1] - frontier))
    return _probe(evidence, position) if position > known_bad and position not in unusable(evidence, context) else None


def _narrow(evidence: Evidence, context: Context, bad: int, good: int) -> Want | None:
    """The next runs between a bad and a good revision, or None once the change can be named."""
    low, high = sorted((bad, good))
    if high - low > 1:
        position = between(low, high, unusable(evidence, context), context.built)
        if position is None:
            position = past_the_withdrawn(range(low + 1, high), evidence, context)
        if position is not None:
            return _probe(evidence, position)
    missing = luck.passes_to_name(evidence) - evidence.tallies[good].passes
    return Want(Purpose.BISECT, good, min(missing, 4 * evidence.tallies[good].passes)) if missing > 0 else None


def _probe(evidence: Evidence, position: int) -> Want:
    return Want(Purpose.BISECT, position, luck.passes_to_probe(evidence) - evidence.at(position).passes)


def is_good(evidence: Evidence, position: int, passes: int) -> bool:
    tally = evidence.tallies[position]
    return tally.latest is Meaning.PASS and not tally.failures and tally.passes >= passes


def between(low: int, high: int, unusable: Set[int], built: Sequence[int]) -> int | None:
    """A revision strictly between two, or None when none is left to try."""
    skipped = sorted(position for position in unusable if low < position < high)
    gaps = [(start, end) for start, end in pairwise([low, *skipped, high]) if end - start > 1]
    if not gaps or len(skipped) >= MOST_SKIPS:
        return None
    # What lies between two untestable revisions is probably untestable too.
    outer = [(start, end) for start, end in gaps if start == low or end == high]
    start, end = max(outer or gaps, key=_width)
    return _nearest_built((start + end) // 2, start, end, built)


def before(first_bad: int, last_bad: int, unusable: Set[int], built: Sequence[int]) -> int | None:
    """An older revision that may be good, ever further back, until history ends or no longer runs."""
    if first_bad == 0:
        return None
    last_unusable = max((position for position in unusable if position < first_bad), default=None)
    if last_unusable is None:
        return _back_from(first_bad, max(1, 2 * (last_bad - first_bad)), built)
    if first_bad - last_unusable > 1:
        return between(last_unusable, first_bad, unusable, built)
    beyond = (first_bad - distance for distance in STEPS_PAST_A_SKIP)
    return next((position for position in beyond if position >= 0 and position not in unusable), None)


def anywhere(start: int, tried: Sequence[int], unusable: Set[int], built: Sequence[int]) -> int | None:
    """A revision that may be bad: `start`, then ever further back, then in the widest gaps. `tried` ascends."""
    if start not in tried:
        return start
    oldest = _oldest_step(start, tried)
    if oldest > 0:
        return _back_from(oldest, max(1, start - oldest), built)
    gaps = [(low, high) for low, high in pairwise(tried) if high - low > 1 and not {low, high} <= unusable]
    if not gaps:
        return None
    low, high = max(reversed(gaps), key=_width)
    return _nearest_built((low + high) // 2, low, high, built)


def _oldest_step(start: int, tried: Sequence[int]) -> int:
    """How far back the steps from `start` have got. A lone old run is not one of them."""
    oldest = start
    for position in reversed(tried[: bisect_left(tried, start)]):
        if oldest - position > 2 * max(1, start - oldest):
            break
        oldest = position
    return oldest


def _back_from(position: int, distance: int, built: Sequence[int]) -> int:
    """Any built revision from half as far back to twice as far will do, so that searches fall into step."""
    target = max(0, position - distance)
    return _nearest_built(target, position - 2 * distance - 1, min(target + (distance + 1) // 2, position), built)


def _nearest_built(target: int, low: int, high: int, built: Sequence[int]) -> int:
    """The built revision nearest to the target and strictly between the bounds, or else the target."""
    index = bisect_left(built, target)
    near = [position for position in built[max(index - 1, 0) : index + 1] if low < position < high]
    return min(near, key=lambda position: abs(position - target), default=target)


def _width(gap: tuple[int, int]) -> int:
    return gap[1] - gap[0]
