"""A case's error over revisions: four panels on one horizontal axis, with a line for each environment."""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

from django.urls import reverse

from tracker.listing.history import Point, date_of, points_of, reported, revisions_of
from tracker.models import Case, Standing
from tracker.web.charts import style
from tracker.web.charts.scales import Scale, log_scale, percent_scale
from tracker.web.charts.style import Json, as_text
from tracker.web.charts.thinning import thin
from tracker.web.tags import figure, percent

FROM_CI = ", reported by CI"
HEIGHT = 490
LABEL_WIDTH = 0.35  # of the axis; a label that would cover another goes a line higher
LINE_HEIGHT = 14
HEADING = 0.065  # of the height, above each panel


class Panel(NamedTuple):
    measure: str
    title: str
    bound: str = ""  # the case's tolerance that belongs on it


class Line(NamedTuple):
    dash: str
    key: str  # how it looks, in a heading


class Level(NamedTuple):
    words: str
    value: float
    line: Line


TOLERANCE, REPORTED = Line("1.5px,3px", "····"), Line("9px,4px", "\N{EN DASH} \N{EN DASH}")
PANELS = (
    Panel("mismatch_percent", "Mismatched elements"),
    Panel("max_abs_diff", "Max absolute difference", "atol"),
    Panel("max_rel_diff", "Max relative difference", "rtol"),
    Panel("tolerance_used", "Tolerance used"),
)


def error_chart(case: Case, points: list[Point], by_date: bool) -> Json | None:
    from_ci = points_of(reported().filter(case=case))
    return ErrorChart(case, {"": points, FROM_CI: from_ci}, by_date).figure() if points or from_ci else None


class ErrorChart:
    def __init__(self, case: Case, points: dict[str, list[Point]], by_date: bool) -> None:
        """`points` are by what to add to the name of their environment."""
        self.case, self.by_date = case, by_date
        self.turns = _turns(case)
        marked = {revision for revision, _ in self.turns}
        series = (
            (environment.name + suffix, thin([point for point in some if point.environment == environment.pk], marked))
            for suffix, some in points.items()
            for environment in case.issue.project.environments.all()
        )
        self.series = {name: kept for name, kept in series if kept}
        self.points = [point for kept in self.series.values() for point in kept]
        self.revisions = {each.pk: each for each in revisions_of(marked | {point.revision for point in self.points})}
        self.names = {pk: as_text(revision) for pk, revision in self.revisions.items()}
        self.places = {pk: f"{date_of(each):%F %T}" for pk, each in self.revisions.items()} if by_date else self.names
        self.layout = style.layout(
            HEIGHT,
            f"{case.pk} {by_date}",
            margin={"l": 56, "r": 16, "t": 8, "b": 28},
            xaxis=self._horizontal_axis(),
            showlegend=len(self.series) > 1 or bool(points[FROM_CI]),
            legend={"orientation": "h", "y": 0, "yref": "container", "yanchor": "bottom"},
            shapes=[],
            annotations=[],
        )

    def figure(self) -> Json:
        traces = [trace for row, panel in enumerate(PANELS, 1) for trace in self._panel(panel, row)]
        self._mark_turns()
        return {"data": traces, "layout": self.layout}

    def _horizontal_axis(self) -> Json:
        axis = {
            **style.AXIS,
            "anchor": f"y{len(PANELS)}",
            "showgrid": False,
            "ticks": "outside",
            "tickcolor": style.LINE,
        }
        axis |= {"showspikes": True, "spikemode": "across", "spikethickness": 1, "spikecolor": style.MUTED}
        if self.by_date:
            return axis | {"type": "date"}
        names = list(self.places.values())
        # With no range of its own: Plotly drops a person's zoom when the figure's range changes.
        return axis | {"type": "category", "categoryarray": names, "nticks": 14}

    def _panel(self, panel: Panel, row: int) -> Iterator[Json]:
        levels = self._levels(panel)
        values = [value for point in self.points if (value := _value(point, panel)) is not None]
        scale_of = percent_scale if panel.measure == "mismatch_percent" else log_scale
        scale = scale_of([*values, *(level.value for level in levels)], _top_label(self.points, panel, levels))
        axis = f"y{row}" if row > 1 else "y"
        top = 1 - (row - 1) / len(PANELS) - HEADING
        domain = [1 - row / len(PANELS), top]
        self.layout[axis.replace("y", "yaxis")] = {**style.AXIS, **scale.axis, "domain": domain, "fixedrange": True}
        heading = "   ".join([f"<b>{panel.title}</b>", *(f"{level.line.key} {level.words}" for level in levels)])
        self._annotate(heading, style.MUTED, x=0, y=top, xref="paper", yref="paper", xanchor="left")
        for level in levels:
            self._mark_level(axis, scale.place(level.value), level.line)
        for (name, points), colour, dash in zip(self.series.items(), cycle(style.SERIES), cycle(style.DASHES)):
            trace = self._trace(name, points, panel, scale, colour)
            yield trace | {"yaxis": axis, "showlegend": row == 1, "line": {**trace["line"], "dash": dash}}

    def _levels(self, panel: Panel) -> list[Level]:
        levels = []
        if panel.measure == "tolerance_used":
            levels.append(Level("the limit", 1.0, TOLERANCE))
        elif panel.bound and (bound := getattr(self.case, panel.bound)):
            levels.append(Level(f"{panel.bound} {figure(bound)}", bound, TOLERANCE))
        if (first := self.case.reported.get(panel.measure)) is not None:
            levels.append(Level(f"reported {_shown(first, panel)}", float(first), REPORTED))
        return levels

    def _trace(self, name: str, points: list[Point], panel: Panel, scale: Scale, colour: str) -> Json:
        if self.by_date:
            points = sorted(points, key=lambda point: date_of(self.revisions[point.revision]))
        values = [_value(point, panel) for point in points]
        symbols = [_symbol(point, panel) for point in points]
        name_as_text, run_link = as_text(name), reverse("run", args=[0]).replace("0", "{}")
        return {
            "type": "scatter",
            "mode": "markers" if name.endswith(FROM_CI) else "lines+markers",
            "name": name_as_text,
            "legendgroup": name,
            "x": [self.places[point.revision] for point in points],
            "y": [None if value is None else scale.place(value) for value in values],
            "text": [self._hover(name_as_text, point, panel) for point in points],
            "hoverinfo": "text",
            "customdata": [run_link.format(point.run) for point in points],
            "line": {"color": colour, "width": 1.5, "shape": "hv"},
            "marker": {
                "symbol": symbols,
                "size": 8 if len(points) < 25 else 6 if len(points) < 80 else 4,
                "color": [colour if point.failed else style.SURFACE for point in points],
                "line": {"color": colour, "width": [0.5 if point.failed else 1.5 for point in points]},
            },
        }

    def _hover(self, environment: str, point: Point, panel: Panel) -> str:
        tally = f", {point.failures} of {point.failures + point.passes} runs" if point.is_flaky else ""
        return (
            f"<b>{self.names[point.revision]}</b> on {environment}<br>{point.outcome}{tally}<br>"
            f"{panel.title}: {_shown(getattr(point, panel.measure), panel)}"
        )

    def _mark_level(self, axis: str, height: float, line: Line) -> None:
        self.layout["shapes"].append(
            {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "yref": axis, "y0": height, "y1": height}
            | {"line": {"color": style.MUTED, "width": 1.3, "dash": line.dash}, "layer": "between"}
        )

    def _mark_turns(self) -> None:
        order = list(self.revisions)
        taken_until = -math.inf
        for index, verb in sorted((order.index(revision), verb) for revision, verb in self.turns):
            revision, share = self.revisions[order[index]], index / len(order)
            # Plotly would take a name such as 1.20 for an index.
            x = self.places[revision.pk] if self.by_date else index
            colour = style.GOOD if verb == "fixed" else style.BAD
            line = {"color": colour, "width": 1, "dash": "4px,3px"}
            self.layout["shapes"].append(
                {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "line": line}
            )
            leans_left = share > 1 - LABEL_WIDTH
            start = share - LABEL_WIDTH * leans_left
            where = {"x": x, "y": 1 - HEADING / 2, "yref": "paper", "xanchor": "right" if leans_left else "left"}
            if start < taken_until:
                where["yshift"] = LINE_HEIGHT
                self.layout["margin"]["t"] = 2 * LINE_HEIGHT
            else:
                taken_until = start + LABEL_WIDTH
            self._annotate(f"{verb} by {as_text(revision)}", colour, xshift=-3 if leans_left else 3, **where)

    def _annotate(self, text: str, colour: str, **where: object) -> None:
        look = {"showarrow": False, "yanchor": "bottom", "bgcolor": style.SURFACE}
        self.layout["annotations"].append({"text": text, "font": {"color": colour}, **look, **where})


def _turns(case: Case) -> set[tuple[int, str]]:
    """The revisions that broke and fixed it."""
    pairs = Standing.objects.filter(case=case).values_list("broken_by", "fixed_by")
    return {turn for pair in pairs for turn in zip(pair, ("broken", "fixed"), strict=True) if turn[0]}


def _value(point: Point, panel: Panel) -> float | None:
    """None makes a gap. A failure that measured nothing goes off the top of the scale, never to zero."""
    value: float | None = getattr(point, panel.measure) if point.is_evidence else None
    if _is_unmeasured(point):
        return math.inf
    if value is None and point.is_evidence and not point.failed and panel.measure == "mismatch_percent":
        return 0.0  # a pass has no mismatch, whether or not it printed figures
    return value


def _is_unmeasured(point: Point) -> bool:
    return point.failed and all(getattr(point, panel.measure) is None for panel in PANELS)


def _symbol(point: Point, panel: Panel) -> str:
    value = getattr(point, panel.measure)
    if value is not None and not math.isfinite(value):
        return "star" if math.isnan(value) else "triangle-up"
    if not point.failed:
        return "circle"
    return "diamond" if point.outcome == "mismatch" and not _is_unmeasured(point) else "x"


def _top_label(points: list[Point], panel: Panel, levels: list[Level]) -> str:
    above = {
        point.outcome if _is_unmeasured(point) else figure(value)
        for point in points
        if (value := _value(point, panel)) is not None and not math.isfinite(value)
    }
    above |= {figure(level.value) for level in levels if not math.isfinite(level.value)}
    return " ".join(sorted(above)) if len(above) < 2 or above == {"NaN", "∞"} else "off scale"


def _shown(value: float | str | None, panel: Panel) -> str:
    return percent(value) if panel.measure == "mismatch_percent" else figure(value)
