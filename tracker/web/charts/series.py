"""One environment's points on the error chart. What its four panels share is worked out once."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import attrgetter

from tracker.listing.history import Point
from tracker.web.charts import style
from tracker.web.charts.scales import Scale
from tracker.web.charts.style import Json, as_text
from tracker.web.charts.thinning import MEASURES
from tracker.web.links import link_by_id
from tracker.web.tags import figure

NO_FIGURES = (None,) * len(MEASURES)
figures_of = attrgetter(*MEASURES)


class Series:
    def __init__(self, name: str, points: Sequence[Point], names: Mapping[int, str], places: Mapping[int, str]) -> None:
        """`names` and `places` on the horizontal axis are by revision."""
        self.name, self.points = name, points
        self._x = [places[point.revision] for point in points]
        self._links = [link_by_id("run", point.run) for point in points]
        self._failed = [point.failed for point in points]
        self._unmeasured = [point.failed and figures_of(point) == NO_FIGURES for point in points]
        self._symbols = list(map(_symbol, points, self._unmeasured))
        where = as_text(name)
        self._hovers = [f"<b>{names[point.revision]}</b> on {where}<br>{_told(point)}<br>" for point in points]
        self.values = {measure: self._values(measure) for measure in MEASURES}

    def off_scale(self, measure: str) -> set[str]:
        """The words for what has no place on the axis."""
        return {
            point.outcome if unmeasured else figure(value)
            for point, unmeasured, value in zip(self.points, self._unmeasured, self.values[measure], strict=True)
            if value is not None and not math.isfinite(value)
        }

    def trace(self, measure: str, scale: Scale, colour: str, words_for: Callable[[float | None], str]) -> Json:
        figures, words_for = list(map(attrgetter(measure), self.points)), cache(words_for)
        return {
            "type": "scatter",
            "name": as_text(self.name),
            "legendgroup": self.name,
            "x": self._x,
            "y": [None if value is None else scale.place(value) for value in self.values[measure]],
            "text": [hover + words_for(value) for hover, value in zip(self._hovers, figures, strict=True)],
            "hoverinfo": "text",
            "customdata": self._links,
            "marker": {
                "symbol": [
                    symbol if value is None or math.isfinite(value) else "star" if math.isnan(value) else "triangle-up"
                    for symbol, value in zip(self._symbols, figures, strict=True)
                ],
                "size": 8 if len(figures) < 25 else 6 if len(figures) < 80 else 4,
                "color": [colour if failed else style.SURFACE for failed in self._failed],
                "line": {"color": colour, "width": [0.5 if failed else 1.5 for failed in self._failed]},
            },
        }

    def _values(self, measure: str) -> list[float | None]:
        """None makes a gap. A failure that measured nothing goes off the top of the scale, never to zero."""
        of_a_silent_pass = 0.0 if measure == "mismatch_percent" else None
        values: list[float | None] = []
        for point, failed, unmeasured in zip(self.points, self._failed, self._unmeasured, strict=True):
            value = getattr(point, measure)
            if failed:
                values.append(math.inf if unmeasured else value)
            elif point.is_evidence:
                values.append(of_a_silent_pass if value is None else value)
            else:
                values.append(None)
        return values


def _symbol(point: Point, unmeasured: bool) -> str:
    if not point.failed:
        return "circle"
    return "diamond" if point.outcome == "mismatch" and not unmeasured else "x"


def _told(point: Point) -> str:
    outcome = f"{point.outcome} with another revision's tests" if point.crossed else point.outcome
    return f"{outcome}, {point.failures} of {point.failures + point.passes} runs" if point.is_flaky else outcome
