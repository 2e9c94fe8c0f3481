"""Three pictures of a wrong output: where its errors are, how large they are, and actual against expected."""

from collections.abc import Iterable
from typing import NamedTuple

from tracker.base.text import figure
from tracker.web.charts import style
from tracker.web.charts.style import Json, titled_axis
from workers.protocol import Picture

HEIGHT = 230
SHADES = 9
NON_FINITE = SHADES + 1
CELLS = {"-": None, "x": NON_FINITE} | {str(shade): shade for shade in range(SHADES + 1)}
COLOURS = [(0, "var(--hover)"), (0.1, "var(--bad-wash)"), (0.9, style.BAD), (1, style.TEXT)]
KINDS = (("within tolerance", style.ACCENT), ("mismatched", style.BAD))


class Chart(NamedTuple):
    id: str
    title: str
    key: str
    figure: Json

    @property
    def figure_id(self) -> str:
        return f"{self.id}-figure"


def pictures_of(outputs: Iterable[Json]) -> list[Chart]:
    output = next((output for output in outputs if output.get("picture")), None)
    if output is None:
        return []
    picture = Picture.model_validate(output["picture"])
    charts = [_heatmap(picture, len(output["expected_shape"] or ())), _histogram(picture), _scatter(picture)]
    return charts if picture.passing_points or picture.wrong_points else charts[:1]


def _heatmap(picture: Picture, rank: int) -> Chart:
    shades = [[CELLS[cell] for cell in row] for row in picture.cells]
    down, across = picture.steps
    if picture.axes:
        titles = [f"axis {axis}" for axis in picture.axes]
    else:
        titles, down = ["element", "offset" if len(shades) > 1 else "element"], down * picture.width
    trace = {
        "type": "heatmap",
        "z": shades,
        "x0": 0,
        "dx": across,
        "y0": 0,
        "dy": down,
        "zmin": 0,
        "zmax": NON_FINITE,
        "xgap": 1,
        "ygap": 1,
        "colorscale": COLOURS,
        "showscale": False,
        "text": [[_shade(shade, picture.peak) for shade in row] for row in shades],
        "hovertemplate": "[%{y}, %{x}]: %{text}<extra></extra>",
    }
    rows = _index_axis(titles[0], len(shades), down) | {"autorange": "reversed", "visible": len(shades) > 1}
    key = f"The strongest red is an error of {figure(picture.peak)}." if picture.peak else ""
    key += " The starkest cells hold NaN or infinity." if any("x" in row for row in picture.cells) else ""
    key += " Blank cells are padding." if any("-" in row for row in picture.cells) else ""
    key += " Each cell shows its largest error." if rank > 2 or picture.steps != (1, 1) else ""
    columns = _index_axis(titles[1], len(shades[0]), across)
    return Chart("heatmap", "Where the errors are", key, _figure([trace], columns, rows))


def _shade(shade: int | None, peak: float) -> str:
    if shade is None:
        return "padding"
    if shade == NON_FINITE:
        return "NaN or infinity"
    return f"error up to {figure(peak / 10 ** ((SHADES - shade) / 2))}" if shade else "no error"


def _index_axis(title: str, cells: int, step: int) -> Json:
    return titled_axis(title) | {"showgrid": False, "tick0": 0, "dtick": step * -(-cells // 6), "tickformat": ".3~s"}


def _histogram(picture: Picture) -> Chart:
    counts = (picture.passing_ulps, picture.wrong_ulps)
    names = ["0", *(f"≤{_power_of_four(power)}" for power in range(14)), "more"][: max(map(len, counts))]
    bars = [
        {"type": "bar", "name": name, "x": names[: len(each)], "y": [count or None for count in each]}
        | {"marker": {"color": colour}, "hovertemplate": f"%{{y:,}} {name}, at %{{x}}<extra></extra>"}
        for (name, colour), each in zip(KINDS, counts, strict=True)
    ]
    unit = f"ULPs of {style.as_text(picture.ulp_type)}" if picture.ulp_type else "difference"
    sizes = titled_axis(unit) | {"type": "category", "categoryarray": names, "nticks": 6, "tickangle": 0}
    tallest = len(str(max(count for each in counts for count in (1, *each))))
    elements = titled_axis("elements") | {"type": "log", "dtick": 1, "range": [-0.3, tallest], "tickformat": "~s"}
    key = "Blue is within tolerance, and red is not." + (" Estimated from a sample." if picture.sampled else "")
    return Chart("ulps", "How large they are", key, _figure(bars, sizes, elements))


def _power_of_four(power: int) -> str:
    return f"{4 ** (power % 5)}{('', 'Ki', 'Mi')[power // 5]}"


def _scatter(picture: Picture) -> Chart:
    groups = (picture.passing_points, picture.wrong_points)
    expected = [x for points in groups for x, _ in points] or [0.0]
    ends = [min(expected), max(expected)]
    line = {"color": style.MUTED, "width": 1, "dash": "dot"}
    traces: list[Json] = [{"type": "scatter", "mode": "lines", "x": ends, "y": ends, "line": line, "hoverinfo": "skip"}]
    traces += [
        {"type": "scatter", "mode": "markers", "name": name, "x": [x for x, _ in points], "y": [y for _, y in points]}
        | {"marker": {"color": colour, "size": 6, "opacity": 0.8, "symbol": symbol}}
        | {"hovertemplate": "%{y:.6g}, expected %{x:.6g}<extra></extra>"}
        for (name, colour), symbol, points in zip(KINDS, ("circle", "diamond"), groups, strict=True)
    ]
    key = "A selection, with the worst. Right values lie on the line."
    return Chart(
        "values", "Actual against expected", key, _figure(traces, titled_axis("expected"), titled_axis("actual"))
    )


def _figure(traces: list[Json], xaxis: Json, yaxis: Json) -> Json:
    margin = {"l": 48, "r": 14, "t": 6, "b": 40}
    return {"data": traces, "layout": style.layout(HEIGHT, "", margin=margin, bargap=0.05, xaxis=xaxis, yaxis=yaxis)}
