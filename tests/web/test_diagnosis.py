import pytest

from tests.web.world import CRASH, PASS, Visitor, World, wrong
from tests.workers.support import Bench, Repository
from tracker.issues.editing import editing_case
from tracker.issues.listing import IssueQuery
from tracker.review.comments import compose
from tracker.review.summaries import summarise
from tracker.web.charts.diagnosis import pictures_of

SCRIPT = """
import contextlib
import numpy as np
x = np.random.rand(2, 3, 8, 8).astype("float32")
with contextlib.suppress(AssertionError):
    np.testing.assert_allclose(x.astype("float16").astype("float32"), x, rtol=1e-7)
y = x.copy()
y[:, 1] += x[:, 2]
np.testing.assert_allclose(y, x, rtol=1)
"""


@pytest.fixture
def world(db):
    return World()


def diagnosed(label, percent=25.0, text="Because."):
    return wrong(percent) | {"diagnosis": label, "diagnosis_text": text}


def test_a_scripts_gravest_failure_is_diagnosed_and_drawn(world, tmp_path):
    with Bench(tmp_path / "home", Repository(tmp_path / "repository").commit({})) as bench:
        [result] = bench.run(bench.job("script", SCRIPT))
    assert [output.diagnosis.label for output in result.outputs] == ["rounding", "localized"]
    assert "channel 1" in result.diagnosis.evidence
    assert [output.picture is None for output in result.outputs] == [True, False]

    outputs = [output.model_dump() for output in result.outputs]
    run = world.case("dense", diagnosed("localized") | {"outputs": outputs}).runs.last()
    heatmap, histogram, scatter = (chart.figure for chart in pictures_of(run.outputs))
    assert [any(row) for row in heatmap["data"][0]["z"]] == [False, True, False]
    mismatched = result.outputs[1].figures.mismatched
    assert [sum(filter(None, bars["y"])) for bars in histogram["data"]] == [384 - mismatched, mismatched]
    assert all(y > 2 * x for x, y in zip(scatter["data"][2]["x"], scatter["data"][2]["y"], strict=True))
    assert 'id="heatmap-figure"' in Visitor("viewer").get(f"/runs/{run.pk}/").text


def test_the_list_goes_by_severity_and_not_by_percent(world):
    def reported(name, **figures):
        with editing_case(world.case(name, command=None)) as case:
            case.reported = {"kind": "mismatch", **figures}

    world.case("crash", CRASH)
    world.case("one NaN", diagnosed("non-finite", 1))
    world.case("a border", diagnosed("localized", 10))
    reported("a wrong index", max_abs_diff=1.0, max_rel_diff=2e-4)
    reported("infinite", max_abs_diff=0.1, max_rel_diff="inf")
    reported("dense", mismatch_percent=55.7, max_rel_diff=5e-5)
    world.case("printed", wrong(90, 1e-4))
    world.case("TF32", diagnosed("rounding", 99))
    world.case("passing", PASS)
    for query in (IssueQuery(), IssueQuery(sort="severity")):
        summaries = summarise(list(query.issues()))
        assert [each.issue.number for each in summaries] == [1, 2, 3, 5, 4, 7, 6, 8, 9]
    cautious = ["looks like rounding"] * 2
    assert [each.diagnosis or None for each in summaries] == [
        None,
        "non-finite",
        "localized",
        None,
        None,
        *cautious,
        "rounding",
        None,
    ]
    viewer = Visitor("viewer")
    for path in ("/issues/", "/projects/kernels/issues/6/"):
        assert ">looks like rounding</span>" in viewer.get(path).text


def test_the_comment_says_what_was_wrong_and_keeps_it_as_code(world):
    case = world.case("dense", diagnosed("scaled", text="Times 2, @team."), PASS)
    case.issue.state = "closed"
    assert "- `dense` on `local`: `scaled`. `Times 2, @\u200bteam.`" in compose(case.issue, "comment", "")
