"""How the figures, criteria and layers of a whole model are shown. The runs are judged by the real harness."""

import csv
import json
import re

import numpy as np
import pytest

from tests.web.test_charts import chart_of, is_within, valid
from tests.web.world import CRASH, MARKUP, Visitor, wrong
from tracker.base.text import to_json
from tracker.models import AdhocRun, Case, Environment, Experiment
from tracker.policy.causes import label_for
from tracker.review.comments import compose, figures_text
from tracker.review.findings import diagnosis_of, failure_key
from tracker.review.issue import review_issue
from tracker.review.summaries import summarise
from tracker.security.redaction import without_quotes
from tracker.web.charts.layers import depth_figure, worst_layers
from tracker.web.charts.scales import cosine_scale, snr_scale
from workers.harness.judging import judge
from workers.protocol import Findings, Layer, Result

INF, NAN = float("inf"), float("nan")
BY_COSINE = {"min_cosine": 0.9999, "elementwise": False, "mask": "mask"}
EXPECTED, NOISE = np.random.default_rng(0).normal(size=(2, 4, 8, 16))
MASK = np.arange(8) < np.array([[3], [8], [5], [7]])


def judged(largest, criteria=BY_COSINE):
    """The fields of a run with this max diff."""
    actual = EXPECTED + NOISE / abs(NOISE[MASK]).max() * largest
    result = Result(job=1, **judge({"y": actual}, {"y": EXPECTED}, {"mask": MASK}, 1e-3, 1e-5, criteria))
    outputs = to_json([output.model_dump() for output in result.outputs])
    fields = {"outcome": result.outcome, "reason": result.reason, "criteria": criteria, "outputs": outputs}
    if result.diagnosis:
        fields |= {"diagnosis": result.diagnosis.label, "diagnosis_text": result.diagnosis.evidence}
    return fields | result.figures.model_dump()


def model_case(world, *history, criteria=BY_COSINE):
    case = world.case("minilm")
    Case.objects.update(criteria=criteria)
    world.record(case, *history)
    return Case.objects.get()


def layer(index, own=1e-4, **more):
    fields = {"node": f"/n{index}", "op_type": "Add", "tensor": "t", "dtype": "float16", "error": 1e-3}
    return Layer(**{"index": index, "own_error": own, "explained": 2e-3, **fields, **more})


def study(run, **found):
    findings = Findings(nodes=772, **found)
    adhoc = AdhocRun.objects.create(revision=run.revision, environment=run.environment, reproducer=run.reproducer)
    stored = {"label": label_for(findings), "findings": to_json(findings.model_dump())}
    Experiment.objects.create(case=run.case, run=run, failure=failure_key(run), adhoc_run=adhoc, **stored)
    review_issue(run.case.issue_id, schedule=False)


def test_a_pass_by_cosine_is_no_mismatch_anywhere(world, viewer):
    case = model_case(world, judged(0.0139))
    run = case.runs.last()
    assert run.mismatched > 200
    assert run.summary == "pass: cosine 0.9999903, SNR 47.1 dB, max diff 0.0139"
    assert re.fullmatch(r"pass at `1.5`, max abs 0.0139, max rel \S+, cosine 0.9999903, SNR 47.1 dB", figures_text(run))
    assert without_quotes(run.summary) == run.summary
    [row] = csv.DictReader(viewer.read("/issues.csv").splitlines())
    assert [float(row[name]) for name in ("mismatch_percent", "cosine", "snr_db")] == [0, run.cosine, run.snr_db]
    page = viewer.read(f"/runs/{run.pk}/")
    assert all(
        words in page for words in ("0.9999903", "at least 0.9999", "144 elements of padding", "ALLCLOSE_CRITERIA=")
    )
    assert not re.search("Mismatched|Worst elements", page)


def test_a_failure_names_its_criterion_to_every_reader(world, settings):
    settings.PUBLIC = True
    run = model_case(world, judged(0.5)).runs.last()
    assert run.summary == "mismatch: cosine 0.988 is below 0.9999, max diff 0.5"
    assert "mismatch at `1.5`, cosine 0.988 is below 0.9999, max abs 0.5" in figures_text(run)
    assert without_quotes(f"It fails: {run.summary}.") == f"It fails: {run.summary}."
    assert "Cosine 0.988 is below 0.9999." in Visitor().read(f"/runs/{run.pk}/")
    answer = Visitor().get(f"/api/v1/runs/{run.pk}").json()
    assert (answer["cosine"], answer["snr_db"], answer["criteria"]) == (run.cosine, run.snr_db, BY_COSINE)
    run.reason = "cosine 0.988 is below 0.9999, @team"
    assert "@" not in figures_text(run)
    assert without_quotes(f"It fails: mismatch: {run.reason}.") == "It fails: mismatch."


@pytest.mark.parametrize("least", [0.9999, 0.9999999])
def test_a_jump_in_max_diff_is_plain_whether_the_runs_pass_or_fail(world, least):
    criteria = BY_COSINE | {"min_cosine": least}
    history = [judged(largest, criteria) for largest in (0.0139, 0.0242, 0.0140, 0.0106)]
    figure = valid(chart_of(model_case(world, CRASH, *history, criteria=criteria)))
    _, diffs, cosines, snrs, _ = figure["data"]
    start, end = figure["layout"]["yaxis2"]["range"]
    assert (diffs["y"][2] - diffs["y"][1]) / (end - start) > 0.24
    assert "0.0242" in [label["text"] for label in figure["layout"]["annotations"]]
    assert all(trace["y"][0] < trace["y"][2] < trace["y"][1] for trace in (cosines, snrs))
    [limit] = [shape["y0"] for shape in figure["layout"]["shapes"] if shape["yref"] == "y3"]
    assert is_within(figure["layout"]["yaxis3"], limit)
    assert (limit < cosines["y"][1]) == (history[0]["outcome"] == "pass")


def test_a_tolerance_far_above_the_differences_does_not_flatten_them(world):
    case = world.case("dense", wrong(diff=1e-8), wrong(diff=2e-8))
    axis = chart_of(case)["layout"]["yaxis2"]
    assert axis["ticktext"] == ["0", "1e-08", "2e-08", "1e-5"]


@pytest.mark.parametrize(
    ("scale_of", "rising"),
    [
        (cosine_scale, [-INF, -1.0, 0.0, 0.923, 1 - 1e-16, 1.0]),
        (cosine_scale, [-INF, 0.9999, 0.99999]),
        (cosine_scale, [-INF, 1.0]),
        (snr_scale, [-INF, -6000.0, 0.0, 8.0, 6000.0, INF]),
        (snr_scale, [-INF, 40.0]),
    ],
)
def test_any_similarity_fits_on_its_axis(scale_of, rising):
    scale = scale_of(rising, "crash")
    places = list(map(scale.place, rising))
    assert places == sorted(set(places)) and scale.place(NAN) == places[0]
    assert all(is_within(scale.axis, place) for place in places)
    assert len(scale.axis["tickvals"]) <= 6


def test_the_blamed_layer_leads_and_a_harmless_one_comes_last():
    blamed = layer(3, 0.01, bad=True, node=MARKUP)
    layers = [layer(0, 0.0, error=0.0), layer(1, 1.0, note="clipped"), layer(2), blamed, layer(4, NAN, bad=True)]
    layers += [layer(5, 1e-3, error=1e-38), layer(6, None, error=None)]
    assert [each.index for each in worst_layers(layers, blamed)] == [3, 4, 5, 2, 1]
    figure = valid(depth_figure(layers, blamed))
    assert all(is_within(figure["layout"]["yaxis"], y) for trace in figure["data"] for y in trace["y"])
    assert figure["layout"]["yaxis"]["ticktext"] == ["0", "1e-4", "0.001", "0.01", "0.1", "1", "off scale"]
    assert figure["layout"]["shapes"][0]["x0"] == 4
    assert "<script" not in json.dumps(figure)


def test_a_runs_page_has_its_layers_for_those_who_may_see_the_model(world, viewer, settings):
    settings.PUBLIC = True
    Environment.objects.update(secrets={"KEY": "made-up-secret"})
    run = model_case(world, judged(0.5)).runs.last()
    blamed = layer(2, 0.3, bad=True, node=MARKUP)
    study(run, layers=[layer(0, node="/made-up-secret"), layer(1), blamed], first_bad=blamed)
    page, public = (reader.read(f"/runs/{run.pk}/") for reader in (viewer, Visitor()))
    assert 'id="depth-figure"' in page and "/n1" in page
    assert "made-up-secret" not in page and "<img src=x" not in page
    assert "/n1" not in public
    assert "The first to go wrong is node 3 of 772, Add" in public
    assert "whose own error is 0.3 where `float16` explains 0.002" in compose(run.case.issue, "comment", "")


@pytest.mark.parametrize(
    ("symptom", "found", "label"),
    [
        ("localized", {"rounding": True, "optimizer": True}, "rounding"),
        ("rounding", {"first_bad": layer(2, 0.3, bad=True)}, "faulty-node"),
        ("rounding", {"first_bad": layer(2, 0.3, bad=True), "optimizer": True}, "optimizer"),
        ("non-finite", {"rounding": True}, "non-finite"),
        ("localized", {"first_bad": layer(2, 0.3, bad=True)}, "localized"),
    ],
)
def test_the_layers_have_the_last_word_on_rounding(world, viewer, symptom, found, label):
    case = model_case(world, wrong(diff=1e-4) | {"diagnosis": symptom, "diagnosis_text": "By the tensors."})
    run = case.runs.last()
    study(run, **found)
    assert diagnosis_of(vars(run), case.experiments.all())["diagnosis"] == label
    assert summarise([Case.objects.get().issue])[0].diagnosis == label
    texts = [viewer.read(path) for path in (f"/runs/{run.pk}/", f"/cases/{case.pk}/")]
    for text in [*texts, compose(case.issue, "comment", "")]:
        assert ("By the tensors." in text) == (label == symptom)
        assert ("o node is to blame" in text) == ("rounding" in found)
