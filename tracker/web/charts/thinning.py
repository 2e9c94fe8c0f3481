"""Fewer points for a long history, with every change and spike kept."""

import math
from collections.abc import Sequence, Set
from itertools import pairwise

from tracker.listing.history import Point, badness

MOST_POINTS = 300
STRETCHES = 60
JUMP = 1.5  # between neighbours; a smaller step still shows, through the extremes of its stretch
MEASURES = ("mismatch_percent", "max_abs_diff", "max_rel_diff", "tolerance_used")


def thin(points: Sequence[Point], marked: Set[int] = frozenset()) -> list[Point]:
    """`marked` are revisions to keep whatever they show."""
    if len(points) <= MOST_POINTS:
        return list(points)
    kept = {0, len(points) - 1} | {index for index, point in enumerate(points) if point.revision in marked}
    columns = [[badness(getattr(point, measure)) for point in points] for measure in MEASURES]
    changes = {at for at, (before, after) in enumerate(pairwise(points)) if before.outcome != after.outcome}
    for column in columns:
        changes |= {at for at, (one, other) in enumerate(pairwise(column)) if one != other and _is_jump(one, other)}
    kept |= changes | {at + 1 for at in changes}
    length = math.ceil(len(points) / STRETCHES)
    for start in range(0, len(points), length):
        stretch = range(start, min(start + length, len(points)))
        kept |= {extreme(stretch, key=column.__getitem__) for column in columns for extreme in (min, max)}
    return [points[index] for index in sorted(kept)]


def _is_jump(before: float, after: float) -> bool:
    return before <= 0 or after <= 0 or before >= JUMP * after or after >= JUMP * before
