"""A case's error over revisions, as charted on the case's page and on its issue's.

The chart has a panel for each figure on one horizontal axis, with a line for each environment.
"""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import Any, NamedTuple

from django.http import HttpRequest

from tracker.models import Case, CaseStatus, Revision, Run
from tracker.models.fields import across
from tracker.policy.types import Status
from tracker.review.findings import concluded, shown_diagnosis
from tracker.review.points import Point, date_of, evidence, points_of, reported_runs, revisions_of
from tracker.web.charts import style
from tracker.web.charts.scales import Scale, cosine_scale, linear_scale, log_scale, percent_scale, snr_scale
from tracker.web.charts.series import SIMILARITIES, Series, thin
from tracker.web.charts.style import Json, as_text
from tracker.web.tags import cosine, decibels, figure, percent
from workers.harness.summary import COSINE, SNR, figure_text
from workers.protocol import Criteria

MOST_RUNS_WITH_THE_PAGE = 200
FROM_CI = ", reported by CI"
HEIGHT = 490  # with the panels that every case has
FURTHER_PANEL = 120
MOST_JUMPS = 4  # that get a label; any more are mere noise
LABEL_WIDTH = 0.35  # of the axis; a label that would cover another goes a line higher
LINE_HEIGHT = 16
HEADING = 0.26  # of each panel's height
LINEAR_SPAN = 100  # differences that are within this factor of each other get a linear axis, where a doubling shows
NEAR = 2  # times the largest of them; a line any higher would flatten them, so it goes off the scale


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


TOLERANCE, REPORTED = Line("2px,3px", "····"), Line("9px,4px", "\N{EN DASH} \N{EN DASH}")
PANELS = (
    Panel("mismatch_percent", "Mismatched elements"),
    Panel("max_abs_diff", "Max absolute difference", "atol"),
    Panel(COSINE, "Cosine similarity", "min_cosine"),
    Panel(SNR, "Signal-to-noise ratio", "min_snr"),
    Panel("max_rel_diff", "Max relative difference", "rtol"),
    Panel("tolerance_used", "Tolerance used"),
)


def chart_for_a_page(request: HttpRequest, case: Case) -> dict[str, Any]:
    """The chart takes longer as a history grows, so a long one follows its page in a request of its own."""
    if Run.with_reported.filter(case=case)[MOST_RUNS_WITH_THE_PAGE:].exists():
        return {"charted": case, "by_date": _is_by_date(request), "chart_follows": True}
    return chart_context(request, case)


def chart_context(request: HttpRequest, case: Case) -> dict[str, Any]:
    by_date = _is_by_date(request)
    points = points_of(evidence(with_crossings=True).filter(case=case))
    failures = Run.objects.select_related("revision").filter(
        pk__in=[point.run for point in points if point.failed][-1:]
    )
    diagnosed = failures.exclude(diagnosis="").defer(*Run.BULKY, *across(["revision"], Revision.BULKY)).first()
    from_ci = points_of(reported_runs().filter(case=case))
    return {
        "charted": case,
        "by_date": by_date,
        "chart": ErrorChart(case, {"": points, FROM_CI: from_ci}, by_date).figure() if points or from_ci else None,
        "diagnosed": diagnosed,
        "diagnosis": diagnosed and shown_diagnosis(diagnosed, concluded().filter(case=case)),
    }


def _is_by_date(request: HttpRequest) -> bool:
    return request.GET.get("by") == "date"


class ErrorChart:
    def __init__(self, case: Case, points: dict[str, list[Point]], by_date: bool) -> None:
        """`points` are by what to add to the name of their environment."""
        self.case, self.by_date = case, by_date
        self.changes = _changes(case)
        marked = {revision for revision, _ in self.changes}
        environments = list(case.issue.project.environments.all())
        thinned = {
            environment.name + suffix: thin([point for point in some if point.environment == environment.pk], marked)
            for suffix, some in points.items()
            for environment in environments
        }
        self.series = {name: kept for name, kept in thinned.items() if kept}
        self.points = [point for kept in self.series.values() for point in kept]
        shown = marked | {point.revision for point in self.points}
        self.revisions = {each.pk: each for each in revisions_of(shown)}
        self.names = {pk: as_text(revision) for pk, revision in self.revisions.items()}
        self.places = {pk: f"{date_of(each):%F %T}" for pk, each in self.revisions.items()} if by_date else self.names
        self.criteria = Criteria.model_validate(case.criteria or {})
        self.panels = list(self._panels())
        self.layout = style.layout(
            HEIGHT + FURTHER_PANEL * max(len(self.panels) - 4, 0),
            f"{case.pk} {by_date}",
            margin={"l": 56, "r": 16, "t": 8, "b": 28},
            xaxis=self._horizontal_axis(),
            showlegend=len(self.series) > 1 or bool(points[FROM_CI]),
            legend={"orientation": "h", "y": 0, "yref": "container", "yanchor": "bottom"},
            shapes=[],
            annotations=[],
        )

    def figure(self) -> Json:
        lines = [Series(name, self._in_order(points), self.names, self.places) for name, points in self.series.items()]
        traces = [trace for row, panel in enumerate(self.panels, 1) for trace in self._panel(panel, row, lines)]
        self._mark_changes()
        return {"data": traces, "layout": self.layout}

    def _panels(self) -> Iterator[Panel]:
        has_similarity = any(point.snr_db is not None for point in self.points)
        for panel in PANELS:
            if panel.measure in SIMILARITIES:
                yield from [panel] * has_similarity
            elif self.criteria.elementwise or not has_similarity:
                yield panel
            elif panel.measure == "mismatch_percent":
                yield panel._replace(title="Elements beyond rtol and atol")
            elif panel.measure != "max_rel_diff":
                yield panel._replace(bound="")

    def _in_order(self, points: list[Point]) -> list[Point]:
        return sorted(points, key=lambda point: date_of(self.revisions[point.revision])) if self.by_date else points

    def _horizontal_axis(self) -> Json:
        axis = {
            **style.AXIS,
            "anchor": f"y{len(self.panels)}",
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

    def _panel(self, panel: Panel, row: int, lines: list[Series]) -> Iterator[Json]:
        levels = self._levels(panel)
        scale = _scale(panel, lines, [level.value for level in levels])
        axis = f"y{row}" if row > 1 else "y"
        top = 1 - (row - 1 + HEADING) / len(self.panels)
        domain = [1 - row / len(self.panels), top]
        self.layout[axis.replace("y", "yaxis")] = {**style.AXIS, **scale.axis, "domain": domain, "fixedrange": True}
        heading = "   ".join([f"<b>{panel.title}</b>", *(f"{level.line.key} {level.words}" for level in levels)])
        self._annotate(heading, style.MUTED, x=0, y=top, xref="paper", yref="paper", xanchor="left")
        for level in levels:
            self._mark_level(axis, scale.place(level.value), level.line)
        if panel.measure == "max_abs_diff":
            self._label_jumps(axis, scale, lines)
        for series, colour, dash in zip(lines, cycle(style.SERIES), cycle(style.DASHES)):
            yield series.trace(panel.measure, scale, colour, lambda value: f"{panel.title}: {_shown(value, panel)}") | {
                "mode": "markers" if series.name.endswith(FROM_CI) else "lines+markers",
                "line": {"color": colour, "width": 1.5, "shape": "hv", "dash": dash},
                "yaxis": axis,
                "showlegend": row == 1,
            }

    def _levels(self, panel: Panel) -> list[Level]:
        levels = []
        if panel.measure == "tolerance_used":
            levels.append(Level("the limit", 1.0, TOLERANCE))
        elif panel.measure in SIMILARITIES:
            limits = {getattr(each, panel.bound) for each in (self.criteria, *self.criteria.outputs.values())} - {None}
            levels += [Level(f"min {figure_text(panel.bound, each)}", each, TOLERANCE) for each in sorted(limits)]
        elif panel.bound and (bound := getattr(self.case, panel.bound)):
            levels.append(Level(f"{panel.bound} {figure(bound)}", bound, TOLERANCE))
        if (first := self.case.reported.get(panel.measure)) is not None:
            levels.append(Level(f"reported {_shown(first, panel)}", float(first), REPORTED))
        return levels

    def _mark_level(self, axis: str, height: float, line: Line) -> None:
        self.layout["shapes"].append(
            {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "yref": axis, "y0": height, "y1": height}
            | {"line": {"color": style.MUTED, "width": 2, "dash": line.dash}, "layer": "between"}
        )

    def _label_jumps(self, axis: str, scale: Scale, lines: list[Series]) -> None:
        """Beside one far larger difference, a doubling would be lost on any axis."""
        jumps = [(point.revision, size) for series in lines for point, size in series.jumps()]
        for revision, size in jumps if len(jumps) <= MOST_JUMPS else ():
            y = math.log10(scale.place(size)) if scale.axis["type"] == "log" else scale.place(size)
            where = {"x": self._x(revision), "y": y, "yref": axis, "yanchor": "middle"}
            self._annotate(figure(size), style.TEXT, **where, xanchor="right", xshift=-6)

    def _x(self, revision: int) -> str | int:
        """For a shape or a label. Plotly would take a name such as 1.20 for an index."""
        return self.places[revision] if self.by_date else list(self.revisions).index(revision)

    def _mark_changes(self) -> None:
        order = list(self.revisions)
        taken_until = -math.inf
        for index, verb in sorted((order.index(revision), verb) for revision, verb in self.changes):
            revision, share = self.revisions[order[index]], index / len(order)
            x = self._x(revision.pk)
            colour = style.GOOD if verb == "fixed" else style.BAD
            line = {"color": colour, "width": 1, "dash": "4px,3px"}
            self.layout["shapes"].append(
                {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "layer": "below", "line": line}
            )
            leans_left = share > 1 - LABEL_WIDTH
            start = share - LABEL_WIDTH * leans_left
            lines_below = 1  # the heading, in pixels since slanting names squeeze the panels
            if start < taken_until:
                lines_below += 1
            else:
                taken_until = start + LABEL_WIDTH
            self.layout["margin"]["t"] = max(self.layout["margin"]["t"], lines_below * LINE_HEIGHT)
            where = {"x": x, "y": 1 - HEADING / len(self.panels), "yref": "paper", "yshift": lines_below * LINE_HEIGHT}
            side = {"xanchor": "right", "xshift": -3} if leans_left else {"xanchor": "left", "xshift": 3}
            self._annotate(f"{verb} by {as_text(revision)}", colour, **where, **side)

    def _annotate(self, text: str, colour: str, **where: object) -> None:
        look = {"showarrow": False, "yanchor": "bottom", "bgcolor": style.SURFACE}
        self.layout["annotations"].append({"text": text, "font": {"color": colour}, **look, **where})


def _changes(case: Case) -> set[tuple[int, str]]:
    """The revisions that broke and fixed it, each with that verb."""
    rows = CaseStatus.objects.filter(case=case).values_list("broken_by", "fixed_by", "status")
    pairs = [(broken, fixed if status == Status.FIXED else None) for broken, fixed, status in rows]
    return {(at, verb) for pair in pairs for at, verb in zip(pair, ("broken", "fixed"), strict=True) if at}


def _scale(panel: Panel, lines: list[Series], levels: list[float]) -> Scale:
    values = {value for series in lines for value in series.values[panel.measure] if value is not None}
    sizes = [value for value in values if 0 < value < math.inf]
    is_linear = panel.measure == "max_abs_diff" and len(sizes) > 1 and max(sizes) <= LINEAR_SPAN * min(sizes)
    reach = NEAR * max(sizes) if is_linear else math.inf
    beyond = {words for series in lines for words in series.off_scale(panel.measure)}
    beyond |= {figure(level) for level in levels if not level < reach}
    label = " ".join(sorted(beyond)) if len(beyond) < 2 or beyond == {"NaN", "∞"} else "off scale"
    special = {"mismatch_percent": percent_scale, COSINE: cosine_scale, SNR: snr_scale}
    scale_of = linear_scale if is_linear else special.get(panel.measure, log_scale)
    return scale_of([*values, *(level for level in levels if level < reach)], label)


def _shown(value: float | str | None, panel: Panel) -> str:
    return {"mismatch_percent": percent, COSINE: cosine, SNR: decibels}.get(panel.measure, figure)(value)
