"""A case's newest revisions, in miniature."""

import math

from tracker.listing.history import Point, evidence, points_of

REVISIONS = 16
NEWEST_RUNS = 120


def trend_of(case: int) -> list[float | None]:
    """Oldest first: None for no evidence, -1 for a pass, and for a failure its mismatch as a share of the largest."""
    worst: dict[int, Point] = {}
    for point in points_of(evidence(with_crossings=True).filter(case=case), most_runs=NEWEST_RUNS):
        worst[point.revision] = max(point, worst.get(point.revision, point), key=Point.severity)
    points = list(worst.values())[-REVISIONS:]
    sizes = [point.mismatch_percent or math.inf for point in points]
    largest = max(filter(math.isfinite, sizes), default=1.0)
    shares = [round(size / largest, 2) if math.isfinite(size) else 1.0 for size in sizes]
    return [
        share if point.failed else -1 if point.is_evidence else None
        for point, share in zip(points, shares, strict=True)
    ]
