"""The points of the error chart: which of a long history are drawn, and with what mark."""

import math
from collections.abc import Callable, Mapping, Sequence, Set
from itertools import pairwise

from tracker.review.points import Point, badness
from tracker.web.charts import style
from tracker.web.charts.scales import Scale
from tracker.web.charts.style import Json, as_text
from tracker.web.tags import figure, run_link
from workers.harness.summary import COSINE, SNR

MOST_POINTS = 300
STRETCHES = 60
JUMP = 1.5  # between neighbours; a smaller step still shows, through the extremes of its stretch
RISE = 1.25  # of the max diff, that is worth a label
MEASURES = ("mismatch_percent", "max_abs_diff", "max_rel_diff", "tolerance_used")
SIMILARITIES = (COSINE, SNR)  # of which more is better
LOWEST_SNR = -6000  # the noise of any lower would overflow a float


def thin(points: Sequence[Point], marked: Set[int] = frozenset()) -> list[Point]:
    """Fewer points for a long history, with every change and spike kept, and all of the `marked` revisions."""
    if len(points) <= MOST_POINTS:
        return list(points)
    kept = {0, len(points) - 1} | {index for index, point in enumerate(points) if point.revision in marked}
    columns = [[badness(getattr(point, measure)) for point in points] for measure in MEASURES]
    columns.append([-1 if each.snr_db is None else 10 ** (-max(each.snr_db, LOWEST_SNR) / 20) for each in points])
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


class Series:
    """One environment's points, which make a trace in each panel."""

    def __init__(self, name: str, points: Sequence[Point], names: Mapping[int, str], places: Mapping[int, str]) -> None:
        """`names` and `places` on the horizontal axis are by revision."""
        self.name, self.points, self.names, self.places = name, points, names, places
        self.values = {measure: [_value(point, measure) for point in points] for measure in MEASURES + SIMILARITIES}

    def off_scale(self, measure: str) -> set[str]:
        """The words for what has no place on the axis."""
        return {
            point.outcome if _is_unmeasured(point) else figure(value)
            for point, value in zip(self.points, self.values[measure], strict=True)
            if value is not None and _is_off_scale(value, measure)
        }

    def jumps(self) -> list[tuple[Point, float]]:
        """Where the max diff has grown by a quarter or more since it was last measured, and to what."""
        sizes = zip(self.points, self.values["max_abs_diff"], strict=True)
        measured = [(point, size) for point, size in sizes if size is not None and math.isfinite(size)]
        return [after for (_, before), after in pairwise(measured) if 0 < RISE * before <= after[1]]

    def trace(self, measure: str, scale: Scale, colour: str, words_for: Callable[[float | None], str]) -> Json:
        points, name = self.points, as_text(self.name)
        return {
            "type": "scatter",
            "name": name,
            "legendgroup": self.name,
            "x": [self.places[point.revision] for point in points],
            "y": [None if value is None else scale.place(value) for value in self.values[measure]],
            "text": [
                f"<b>{self.names[point.revision]}</b> on {name}<br>{_outcome(point)}<br>"
                + words_for(getattr(point, measure))
                for point in points
            ],
            "hoverinfo": "text",
            "customdata": [run_link(point.run) for point in points],
            "marker": {
                "symbol": [_symbol(point, measure) for point in points],
                "size": 8 if len(points) < 25 else 6 if len(points) < 80 else 4,
                "color": [colour if point.failed else style.SURFACE for point in points],
                "line": {"color": colour, "width": [0.5 if point.failed else 1.5 for point in points]},
            },
        }


def _is_unmeasured(point: Point) -> bool:
    return point.failed and all(getattr(point, measure) is None for measure in MEASURES)


def _is_off_scale(value: float, measure: str) -> bool:
    return not (math.isfinite(value) or (measure == SNR and value > 0))


def _value(point: Point, measure: str) -> float | None:
    """None makes a gap. A failure that measured nothing goes off the bad end of the scale."""
    if not point.is_evidence:
        return None
    if _is_unmeasured(point):
        return -math.inf if measure in SIMILARITIES else math.inf
    value: float | None = getattr(point, measure)
    if measure in SIMILARITIES and value is None and point.failed:
        # A cosine may be undefined, and a misplaced NaN leaves neither figure. A run may also have measured neither.
        return math.nan if point.snr_db is not None or point.max_abs_diff != point.max_abs_diff else None
    return 0.0 if value is None and not point.failed and measure == "mismatch_percent" else value


def _symbol(point: Point, measure: str) -> str:
    value = getattr(point, measure)
    if value is not None and _is_off_scale(value, measure):
        return "star" if math.isnan(value) else "triangle-up" if value > 0 else "triangle-down"
    if not point.failed:
        return "circle"
    return "diamond" if point.outcome == "mismatch" and not _is_unmeasured(point) else "x"


def _outcome(point: Point) -> str:
    outcome = f"{point.outcome} with another revision's tests" if point.crossed else point.outcome
    return f"{outcome}, {point.failures} of {point.failures + point.passes} runs" if point.is_flaky else outcome
