"""The look that all charts share. charts.js turns each var(--name) into the theme's colour."""

from html import escape
from typing import Any

Json = dict[str, Any]

TEXT, MUTED, LINE, SURFACE = "var(--text)", "var(--muted)", "var(--line)", "var(--surface)"
GOOD, BAD, ACCENT = "var(--good)", "var(--bad)", "var(--accent)"
SERIES = [ACCENT, *(f"var(--series-{number})" for number in range(2, 6))]
DASHES = ["solid", "dash", "dot", "dashdot", "longdash", "longdashdot"]
AXIS: Json = {"gridcolor": LINE, "linecolor": LINE, "zeroline": False, "automargin": True, "ticklabelstandoff": 4}


def as_text(text: object) -> str:
    """Plotly reads some HTML in labels."""
    return escape(str(text), quote=False)


def titled_axis(title: str) -> Json:
    return {**AXIS, "title": {"text": title, "standoff": 6}, "fixedrange": True, "ticks": "", "exponentformat": "e"}


def layout(height: int, view: str, **more: Any) -> Json:
    """Zoom outlives new data for as long as `view` stays the same."""
    return {
        "height": height,
        "uirevision": view,
        "font": {"family": "Inter, system-ui, sans-serif", "size": 11, "color": MUTED},
        "paper_bgcolor": SURFACE,
        "plot_bgcolor": SURFACE,
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": SURFACE, "bordercolor": MUTED, "font": {"color": TEXT, "size": 12}, "align": "left"},
        "modebar": {"bgcolor": SURFACE, "color": MUTED, "activecolor": TEXT},
        "showlegend": False,
        **more,
    }
