"""`changes` across real releases of ONNX Runtime, against their known results."""

import json
from itertools import combinations

import pytest

from tests.server.test_demo_bugs import HISTORIES, MEASURED_AS
from tracker.investigations.changes import running
from tracker.investigations.changes.answer import Answer
from tracker.investigations.changes.ends import end_at
from tracker.investigations.changes.notes import as_json
from tracker.policy.types import Purpose
from tracker.server.demo import set_up_demo
from tracker.server.foreground import run_until_done, verify

pytestmark = [pytest.mark.releases, pytest.mark.skipif(not HISTORIES.is_dir(), reason="needs the measured histories")]


@pytest.fixture
def results():
    """By case and release."""
    truth = json.loads((HISTORIES / "truth.json").read_text())
    return {
        name: {release: span["result"] for span in case["spans"] for release in span["releases"]}
        for name, case in truth.items()
    }


def assert_agrees(answer, results, *, measured):
    for line in answer["cases"]:
        known = results[MEASURED_AS.get(line["name"], line["name"])]
        before, after = (known[answer[end]] for end in ("from", "to"))
        if before["outcome"] == after["outcome"]:
            change = "same"
        elif before["outcome"] == "unsupported":
            change = "now runs"
        else:
            change = "fixed" if after["outcome"] == "pass" else "broke"
        where = line["name"], answer["from"], answer["to"]
        assert line["change"] == change, where
        assert line["basis"] == ("measured" if measured or (line["before"] and line["after"]) else "implied"), where
        for side, result in (("before", before), ("after", after)):
            shown = line[side] or {"outcome": line[f"implied_{side}"], "mismatched": result.get("mismatched")}
            assert (shown["outcome"], shown["mismatched"]) == (result["outcome"], result.get("mismatched")), where
        if cause := {"fixed": line["fixed_by"], "broke": line["broken_by"]}.get(change):
            releases = list(known)
            between = releases[releases.index(answer["from"]) : releases.index(answer["to"]) + 1]
            assert cause["first"] == cause["last"] == next(each for each in between if known[each] == after), where


def test_every_pair_of_the_demos_releases(transactional_db, results):
    project = set_up_demo()
    project.flake_seconds = 0
    project.save()
    verify(project, lambda: None)
    releases = project.revisions.filter(name__in=results["min_nan_scalar"]).order_by("position")
    pairs = list(combinations(map(end_at, releases), 2))
    assert len(pairs) > 100
    for pair in pairs:
        assert_agrees(answer := as_json(Answer(*pair)), results, measured=False)
        assert len(answer["cases"]) == project.issues.count()
    for pair in pairs:
        comparison = running.ask(*pair)
        while running.advance(comparison):
            run_until_done(project, running.jobs_of(comparison), Purpose.COMPARE, lambda: None)
        assert_agrees(as_json(Answer(*pair)), results, measured=True)


def test_with_no_history_and_across_a_bug_of_one_release(allclose, results):
    allclose("project", "add", "p", "--pypi", "onnxruntime")
    for number, name in enumerate(results, 1):
        allclose("case", "add", "p", "--issue", number, "--onnx", HISTORIES / name)
    for pair in (("1.28.0", "1.30.0"), ("1.28.0", "1.29.0"), ("1.15.0", "1.29.0")):
        answer = json.loads(allclose.start("changes", "p", *pair, "--json").communicate(timeout=600)[0])
        assert len(answer["cases"]) == len(results)
        assert_agrees(answer, results, measured=True)
