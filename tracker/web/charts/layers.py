"""A model's error against depth, and its worst layers. The report of `allclose diff` has both, so no Django is here."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tracker.base.text import clean, figure
from tracker.web.charts import style
from tracker.web.charts.scales import Scale, log_scale
from tracker.web.charts.style import Json, as_text
from workers.harness.summary import cosine_text
from workers.protocol import Layer

HEIGHT = 330
MOST_TICKS = 7
NEGLIGIBLE, NEGLIGIBLE_IN_FLOAT64, ENORMOUS = 1e-10, 1e-18, 1e4  # errors, as shares of the values
MOST_ROWS = 10
LONGEST_NAME = 70  # in the plot, which cannot wrap one
NONE = "\N{EN DASH}"


class Row(NamedTuple):
    """For `parts/layers.html`."""

    layer: Layer
    is_blamed: bool
    figures: list[str]


def worst_layers(layers: Sequence[Layer], first_bad: Layer | None) -> list[Layer]:
    """The blamed one, the other bad ones, and then those whose own error comes closest to what their type explains."""

    def badness(layer: Layer) -> tuple[float, ...]:
        own, error = (_size(each) for each in (layer.own_error, layer.error))
        share = own / layer.explained if layer.explained else 0.0
        return layer.bad, not _is_excused(layer), share, own, error

    others = [each for each in layers if (each.bad or each.own_error or each.error) and not _is(each, first_bad)]
    return [*filter(None, [first_bad]), *sorted(others, key=badness, reverse=True)][:MOST_ROWS]


def table_of(layers: Sequence[Layer], first_bad: Layer | None) -> list[Row]:
    return [Row(each, each is first_bad, list(_figures(each).values())) for each in worst_layers(layers, first_bad)]


def depth_figure(layers: Sequence[Layer], first_bad: Layer | None) -> Json:
    """Both errors are RMS, as shares of the reference's. A layer that is exact lies on the row for zero."""
    measured = [layer for layer in layers if layer.error is not None or layer.own_error is not None]
    inexact = [layer for layer in measured if layer.error or layer.own_error]
    errors = [_drawn(layer, measure) for layer in inexact for measure in ("error", "own_error", "explained")]
    scale = log_scale(errors, "" if all(map(math.isfinite, errors)) else "off scale", MOST_TICKS)
    excused = [layer for layer in measured if _is_excused(layer)]
    judged = [layer for layer in measured if not _is_excused(layer)]
    size = 4 if len(measured) > 150 else 7
    dash = {"symbol": "line-ew", "size": size + 1, "line": {"color": style.MUTED, "width": 1}, "opacity": 0.7}
    marks = [
        ("what the type explains", [layer for layer in inexact if layer.explained], "explained", dash),
        ("total error", judged, "error", {"color": style.ACCENT, "size": size}),
        ("own error", judged, "own_error", {"color": style.SERIES[1], "size": size, "symbol": "diamond"}),
        ("harmless", excused, "own_error", {"color": style.MUTED, "size": 7, "symbol": "circle-open"}),
        ("beyond its type", [layer for layer in layers if layer.bad], "own_error", {"color": style.BAD, "size": 9}),
    ]
    traces = [_trace(name, some, measure, scale) | {"marker": marker} for name, some, measure, marker in marks]
    last = max((layer.index + 1 for layer in [*layers, *filter(None, [first_bad])]), default=1)
    xaxis = style.titled_axis("node, in the order of evaluation") | {"showgrid": False, "tickformat": "d"}
    layout = style.layout(
        HEIGHT,
        "layers",
        margin={"l": 56, "r": 16, "t": 24, "b": 40},
        xaxis=xaxis | {"fixedrange": False} | ({"dtick": 1} if last < 12 else {}),
        yaxis=style.titled_axis("RMS error, as a share of the values") | scale.axis,
        showlegend=True,
        legend={"orientation": "h", "y": 0, "yref": "container", "yanchor": "bottom", "itemsizing": "constant"},
        **(_blame(first_bad, leans_left=first_bad.index > last / 2) if first_bad else {}),
    )
    return {"data": [trace for trace in traces if trace["x"]], "layout": layout}


def _is(layer: Layer, other: Layer | None) -> bool:
    """A layer with a NaN among its figures does not equal its copy."""
    return other is not None and (layer.index, layer.tensor) == (other.index, other.tensor)


def _is_excused(layer: Layer) -> bool:
    """The study has noted why its own error does no harm."""
    return bool(layer.note and layer.own_error) and not layer.bad


def _size(error: float | None) -> float:
    return math.inf if error != error else error or 0.0


def _drawn(layer: Layer, measure: str) -> float:
    """A masked score can be off by 1e-38 or 1e38 of its size. An axis that reached so far would flatten the rest."""
    error = _size(getattr(layer, measure))
    least = NEGLIGIBLE_IN_FLOAT64 if layer.dtype in ("float64", "complex128") else NEGLIGIBLE
    return 0.0 if error < least else math.inf if error > ENORMOUS else error


def _trace(name: str, layers: Sequence[Layer], measure: str, scale: Scale) -> Json:
    layers = [layer for layer in layers if getattr(layer, measure) is not None]
    return {
        "type": "scatter",
        "mode": "markers",
        "name": name,
        "x": [layer.index + 1 for layer in layers],
        "y": [scale.place(_drawn(layer, measure)) for layer in layers],
        **({"hoverinfo": "skip"} if measure == "explained" else {"hoverinfo": "text", "text": [*map(_hover, layers)]}),
    }


def _blame(layer: Layer, leans_left: bool) -> Json:
    x, line = layer.index + 1, {"color": style.BAD, "width": 1, "dash": "4px,3px"}
    label = {"text": _name(layer, LONGEST_NAME // 2), "font": {"color": style.BAD}, "showarrow": False}
    place = {"x": x, "y": 1, "yref": "paper", "yanchor": "bottom", "xanchor": "right" if leans_left else "left"}
    return {
        "shapes": [{"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}],
        "annotations": [label | place],
    }


def _hover(layer: Layer) -> str:
    figures = ", ".join(f"{name} {text}" for name, text in _figures(layer).items())
    note = f"<br>{as_text(clean(layer.note, 100))}" if layer.note else ""
    return f"<b>{_name(layer, LONGEST_NAME)}</b><br>{figures}{note}"


def _name(layer: Layer, longest: int) -> str:
    """The end of a path tells more than its start."""
    node = layer.node if len(layer.node) <= longest else f"…{layer.node[1 - longest :]}"
    return as_text(clean(f"{clean(layer.op_type, 30)} {node}"))


def _figures(layer: Layer) -> dict[str, str]:
    errors = {"own": layer.own_error, "explained": layer.explained, "total": layer.error}
    texts = {name: NONE if value is None else figure(value) for name, value in errors.items()}
    return texts | {"cosine": NONE if layer.cosine is None else cosine_text(layer.cosine)}
