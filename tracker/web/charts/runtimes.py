"""One case's error on several runtimes.

Each runtime has a row, with its own revisions along it. Each measure has a column, with one scale for all the rows.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import NamedTuple

from tracker.investigations.runtimes.results import Line, Result
from tracker.models import Case, Project
from tracker.web.charts import style
from tracker.web.charts.scales import Scale, cosine_scale, linear_scale, log_scale
from tracker.web.charts.style import Json, as_text
from tracker.web.tags import cosine, figure, run_link
from workers.protocol import Outcome

ROW_HEIGHT = 170
HEADING, LABELS = 24, 60  # pixels of a row, above and below its plots
GAP = 0.1  # of the width, between columns


class Measure(NamedTuple):
    field: str
    title: str
    text: Callable[[float | None], str]
    scale: Callable[[list[float], str], Scale]
    worst: float  # the end of the axis where a failure goes that measured nothing

    def of(self, result: Result) -> float | None:
        """None makes a gap."""
        value: float | None = getattr(result, self.field)
        return self.worst if result.failed and (value is None or math.isnan(value)) else value


def _difference_scale(values: list[float], top_label: str) -> Scale:
    """Logarithms would flatten an error that doubles."""
    sizes = [value for value in values if 0 < value < math.inf]
    return (linear_scale if sizes and max(sizes) <= 10 * min(sizes) else log_scale)(values, top_label)


MEASURES = (
    Measure("max_abs_diff", "max diff", figure, _difference_scale, math.inf),
    Measure("cosine", "cosine", cosine, cosine_scale, -math.inf),
)


class RuntimesChart:
    def __init__(self, case: Case, lines: list[Line]) -> None:
        drawn = [line for line in lines if line.results]
        self.rows: dict[Project, list[Line]] = defaultdict(list)
        for line in drawn:
            self.rows[line.runtime].append(line)
        self.colours = dict(zip((line.environment for line in drawn), cycle(style.SERIES)))
        self.results = [result for line in drawn for result in line.results]
        self.height = ROW_HEIGHT * len(self.rows)
        margin = {"l": 64, "r": 16, "t": 0, "b": 0, "autoexpand": False}
        self.layout = style.layout(self.height, str(case.pk), margin=margin, annotations=[])

    def figure(self) -> Json:
        traces: list[Json] = []
        for column, measure in enumerate(MEASURES):
            values = [value for result in self.results if (value := measure.of(result)) is not None]
            scale = measure.scale(values, "" if all(map(math.isfinite, values)) else "failed")
            for row, lines in enumerate(self.rows.values()):
                traces += self._plot(row, column, lines, scale)
        return {"data": traces, "layout": self.layout}

    def _plot(self, row: int, column: int, lines: list[Line], scale: Scale) -> Iterator[Json]:
        measure, index = MEASURES[column], row * len(MEASURES) + column
        suffix = str(index + 1) if index else ""
        width = (1 + GAP) / len(MEASURES)
        left, right = column * width, min(1, (column + 1) * width - GAP)
        top = 1 - (row * ROW_HEIGHT + HEADING) / self.height
        bottom = 1 - ((row + 1) * ROW_HEIGHT - LABELS) / self.height
        revisions = {result.revision for line in lines for result in line.results}
        names = [as_text(each) for each in sorted(revisions, key=lambda each: each.position or 0)]
        fixed = style.AXIS | {"fixedrange": True, "automargin": False}
        along: Json = {"type": "category", "categoryarray": names, "range": [-0.5, len(names) - 0.5]}
        along |= {"showgrid": False, "tickangle": -45, "domain": [left, right], "anchor": f"y{suffix}"}
        self.layout[f"xaxis{suffix}"] = fixed | along
        self.layout[f"yaxis{suffix}"] = fixed | scale.axis | {"domain": [bottom, top], "anchor": f"x{suffix}"}
        keys = [f'<b style="color:{self.colours[line.environment]}">{as_text(line)}</b>' for line in lines]
        where = {"x": left, "y": top, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
        self.layout["annotations"].append({"text": f"{', '.join(keys)}: {measure.title}", "showarrow": False, **where})
        for line in lines:
            yield self._trace(line, measure, scale) | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}

    def _trace(self, line: Line, measure: Measure, scale: Scale) -> Json:
        colour, results = self.colours[line.environment], line.results
        values = [measure.of(result) for result in results]
        return {
            "type": "scatter",
            "name": as_text(line),
            "mode": "lines+markers",
            "x": [as_text(result.revision) for result in results],
            "y": [None if value is None else scale.place(value) for value in values],
            "text": [
                f"<b>{as_text(each.revision)}</b> on {as_text(line)}<br>{each.outcome}<br>"
                f"{measure.title}: {measure.text(getattr(each, measure.field))}"
                for each in results
            ],
            "hoverinfo": "text",
            "customdata": [result.run and run_link(result.run) for result in results],
            "line": {"color": colour, "width": 1.5, "shape": "hv"},
            "marker": {
                "symbol": list(map(_symbol, results)),
                "size": 8 if len(results) < 25 else 5,
                "color": [colour if result.failed else style.SURFACE for result in results],
                "line": {"color": colour, "width": [0.5 if result.failed else 1.5 for result in results]},
            },
        }


def _symbol(result: Result) -> str:
    return "diamond" if result.outcome == Outcome.MISMATCH else "x" if result.failed else "circle"
