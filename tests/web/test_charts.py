import json
import math
import random
import re
from html import unescape

import plotly.graph_objects as go
import pytest
from django.test import RequestFactory

from tests.web.world import CRASH, NO_EVIDENCE, PASS, World, wrong
from tracker.issues import actions, cases
from tracker.models import Case, CaseStatus
from tracker.web.charts.error import MOST_RUNS_WITH_THE_PAGE, chart_context
from tracker.web.charts.scales import log_scale, percent_scale
from tracker.web.tags import figure_script
from tracker.web.views.overview import backlog_chart


def chart_of(case, by_date=False):
    return chart_context(RequestFactory().get("/", {"by": "date"} if by_date else {}), case)["chart"]


def valid(figure):
    json.dumps(figure, allow_nan=False)
    go.Figure(figure)
    return figure


def is_within(axis, value):
    start, end = axis["range"]
    return start < (math.log10(value) if axis["type"] == "log" else value) < end


def test_zero_nan_infinity_and_a_crash_are_all_drawn_and_no_evidence_is_a_gap(world):
    case = world.case("dense", PASS, wrong(diff=math.nan), wrong(diff=math.inf), CRASH, NO_EVIDENCE, wrong(diff=0.5))
    figure = valid(chart_of(case))
    trace, axis = figure["data"][1], figure["layout"]["yaxis2"]
    zero, nan, infinite, crash, gap, half = trace["y"]
    ticks = dict(zip(axis["tickvals"], axis["ticktext"], strict=True))
    assert (axis["type"], ticks[zero], ticks[nan], gap, half) == ("log", "0", "off scale", None, 0.5)
    assert zero < half < nan == infinite == crash
    assert is_within(axis, zero) and is_within(axis, nan)
    assert len({trace["marker"]["symbol"][at] for at in (0, 1, 2, 3, 5)}) == 5
    assert [each["y"][4] for each in figure["data"]] == [None] * 4
    assert trace["customdata"][3] == f"/runs/{case.runs.filter(outcome='crash').last().pk}/"


@pytest.mark.parametrize(
    "values", [[], [0.0], [1.0], [5e-324, 1.7e308], [1e-40, 1e99], [1e-45, 3e38], [1e-7, 0.3], [99.99], [100.0]]
)
def test_any_figures_fit_on_their_axis_between_zero_and_the_top(values):
    scales = [log_scale(values, "∞")] + ([percent_scale(values, "crash")] if max(values, default=0) <= 100 else [])
    for scale in scales:
        assert all(is_within(scale.axis, scale.place(value)) for value in [0.0, *values, math.inf])
        assert all(scale.place(0.0) < scale.place(value) < scale.place(math.inf) for value in values if value)
        assert len(scale.axis["tickvals"]) <= 6


@pytest.mark.parametrize("by_date", [False, True])
def test_the_tolerance_the_report_and_the_turning_revisions_are_marked(db, by_date):
    world = World(environments=("cpu", "<b>gpu</b>"))
    case = world.case("dense", PASS, wrong(), wrong(), PASS)
    world.record(case, wrong(), environment=1)
    Case.objects.update(reported={"kind": "mismatch", "mismatch_percent": 42.0, "max_abs_diff": "inf"})
    CaseStatus.objects.update(status="fixed", broken_by=world.revisions[3], fixed_by=world.revisions[5])
    figure = valid(chart_of(Case.objects.get(), by_date))
    words = " ".join(note["text"] for note in figure["layout"]["annotations"])
    assert all(mark in words for mark in ("reported 42%", "reported ∞", "atol 1e-5", "broken by 1.3", "fixed by 1.5"))
    levels = {(shape["yref"], shape["y0"]) for shape in figure["layout"]["shapes"]}
    assert {("y", 42.0), ("y2", 1e-5), ("y3", 1e-3), ("y4", 1.0)} <= levels
    cpu, gpu = figure["data"][:2]
    assert (gpu["name"], "<b>gpu" in gpu["text"][0]) == ("&lt;b&gt;gpu&lt;/b&gt;", False)
    assert cpu["line"]["dash"] != gpu["line"]["dash"]
    assert not any("xaxis" in trace for trace in figure["data"])  # so all share the one


def test_a_flaky_revision_shows_its_failure_until_that_run_is_voided(world):
    case = world.case("dense", PASS)
    world.record(case, wrong(), times=1)
    world.record(case, PASS)
    assert "mismatch, 1 of 5 runs" in chart_of(case)["data"][0]["text"][0]
    cases.void_run(case.runs.get(outcome="mismatch"), "", "tests")
    assert chart_of(case)["data"][0]["y"] == [0.0]
    Case.objects.update(epoch=9)
    assert chart_of(case) is None


def test_a_long_history_is_thinned_without_losing_a_change_or_a_spike(db):
    noise = random.Random(0)
    history = [wrong(diff=noise.uniform(1.0, 1.1)) for _ in range(2000)]
    history[700], history[901], history[1203] = wrong(diff=50.0), wrong(diff=1.3), NO_EVIDENCE
    history[1500:1503], history[1777] = [PASS] * 3, CRASH
    world = World(revisions=len(history))
    case = world.case("dense")
    world.record(case, *history, times=1)
    shown = {int(name[2:]) for name in valid(chart_of(case))["data"][0]["x"]}
    assert {0, 699, 700, 701, 901, 1203, 1499, 1500, 1502, 1503, 1777, 1999} <= shown
    assert len(shown) < 300


@pytest.mark.parametrize("page", ["/projects/kernels/issues/1/", "/cases/{}/"])
def test_a_long_historys_chart_follows_its_page_just_as_it_would_have_stood_in_it(world, viewer, monkeypatch, page):
    def card_of(html):
        return re.search(r'<section class="card" id="chart-card".*?</section>', html, re.DOTALL)[0]

    world.case("worst", wrong(99))
    case = world.case("dense", issue=1)
    world.record(case, wrong() | {"diagnosis": "rounding"}, times=MOST_RUNS_WITH_THE_PAGE)
    page, query = page.format(case.pk), {"chart": case.pk, "by": "date"}
    assert 'id="chart-figure"' in viewer.read(page, **query)

    world.record(case, wrong(diff=7.0) | {"diagnosis": "layout"}, times=1)
    waiting = card_of(viewer.read(page, **query))
    assert 'id="chart-figure"' not in waiting
    followed = card_of(viewer.get(page + unescape(re.search('data-follows="(.*?)"', waiting)[1])).text)
    assert "Layout" in followed
    monkeypatch.setattr("tracker.web.charts.error.MOST_RUNS_WITH_THE_PAGE", 1000)
    assert followed == card_of(viewer.read(page, **query))


def test_an_issue_with_no_case_has_no_chart(world, viewer):
    issue = actions.open_issue(world.project, None, "Nothing yet", "tests")
    assert viewer.get(f"{issue.get_absolute_url()}chart/").status_code == 404


def test_the_backlog_follows_opens_and_closes(world):
    first, second = (world.case(name).issue for name in "ab")
    actions.close(first, "obsolete", "tests")
    for days, events in enumerate(
        [first.events.filter(kind="closed"), second.events, first.events.filter(kind="opened")]
    ):
        events.update(created_at=world.revisions[-1 - days].dated)
    assert valid(backlog_chart(open_now=1))["data"][0]["y"] == [1, 2, 1, 1]


def test_plotly_is_compressed_cached_and_only_on_pages_with_a_chart(world, viewer):
    script = viewer.get("/assets/plotly.min.js", headers={"Accept-Encoding": "gzip"})
    assert (script["Content-Encoding"], "immutable" in script["Cache-Control"]) == ("gzip", True)
    assert ["plotly.min.js" in viewer.read(path) for path in ("/", "/issues/")] == [True, False]


def test_a_name_cannot_end_the_script_that_holds_a_figure():
    figure = {"name": "</script><!-- é \u2028", "y": [1e-75, None]}
    script = figure_script(figure, "chart")
    assert script.count("<") == 2
    assert json.loads(script.partition(">")[2].removesuffix("</script>")) == figure
