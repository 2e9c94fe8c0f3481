"""Which revision to try next: between a bad and a good one, before the first bad one, or anywhere."""

from bisect import bisect_left
from collections.abc import Sequence, Set
from itertools import pairwise

MOST_SKIPS = 32  # past this many untestable revisions, a range is answer enough
LOOKS_PAST_A_SKIP = (2, 4, 8)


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
    wall = max((position for position in unusable if position < first_bad), default=None)
    if wall is None:
        return _back_from(first_bad, max(1, 2 * (last_bad - first_bad)), built)
    if first_bad - wall > 1:
        return between(wall, first_bad, unusable, built)
    beyond = (first_bad - distance for distance in LOOKS_PAST_A_SKIP)
    return next((position for position in beyond if position >= 0 and position not in unusable), None)


def anywhere(start: int, tried: Sequence[int], unusable: Set[int], built: Sequence[int]) -> int | None:
    """A revision that may be bad: `start`, then ever further back, then in the widest gaps. `tried` ascends."""
    if start not in tried:
        return start
    oldest = _oldest_of_gallop(start, tried)
    if oldest > 0:
        return _back_from(oldest, max(1, start - oldest), built)
    gaps = [(low, high) for low, high in pairwise(tried) if high - low > 1 and not {low, high} <= unusable]
    if not gaps:
        return None
    low, high = max(reversed(gaps), key=_width)
    return _nearest_built((low + high) // 2, low, high, built)


def _oldest_of_gallop(start: int, tried: Sequence[int]) -> int:
    """How far back the steps from `start` have got. A lone old run is not one of them."""
    oldest = start
    for position in reversed(tried[: bisect_left(tried, start)]):
        if oldest - position > 2 * max(1, start - oldest):
            break
        oldest = position
    return oldest


def _back_from(position: int, distance: int, built: Sequence[int]) -> int:
    target = max(0, position - distance)
    slack = (distance + 1) // 2
    return _nearest_built(target, target - slack, min(target + slack, position), built)


def _nearest_built(target: int, low: int, high: int, built: Sequence[int]) -> int:
    """The built revision nearest to the target and strictly between the bounds, or else the target."""
    index = bisect_left(built, target)
    near = [position for position in built[max(index - 1, 0) : index + 1] if low < position < high]
    return min(near, key=lambda position: abs(position - target), default=target)


def _width(gap: tuple[int, int]) -> int:
    return gap[1] - gap[0]
