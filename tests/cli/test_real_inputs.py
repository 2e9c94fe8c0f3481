"""Real reports and real histories with known answers, where they lie beside the checkout."""

import json

import pytest

from tests.support import SHARED

HISTORIES = SHARED / "histories/onnxruntime"

pytestmark = pytest.mark.skipif(not SHARED.is_dir(), reason="The real reports and histories are not here.")


def status(allclose):
    return json.loads(allclose("status", "p", "--json"))["issues"]


@pytest.fixture
def truth(allclose):
    truth = json.loads((HISTORIES / "truth.json").read_text())
    allclose("project", "add", "p", "--pypi", "onnxruntime")
    for number, name in enumerate(truth, 1):
        allclose("case", "add", "p", "--issue", number, "--onnx", HISTORIES / name)
    return truth


@pytest.mark.releases
def test_the_real_reports_give_fifteen_cases_once(allclose, repository):
    repository.commit()
    allclose("project", "add", "p", "--git", repository.path, "--onnx-version", "1.14.1")
    for report in 2 * sorted((SHARED / "reports").glob("real_*.txt")):
        allclose("import", "p", report)
    cases = [case for issue in status(allclose) for case in issue["cases"]]
    assert (len(status(allclose)), len(cases)) == (5, 15)
    assert [(case["rtol"], case["atol"]) for case in cases if case["reproducer"] == "onnx"] == 7 * [(1e-3, 1e-5)]
    assert sum(case["approved"] for case in cases) == 7


@pytest.mark.releases
def test_every_release_gives_the_known_outcome_and_figures(allclose, truth):
    releases = [release for span in next(iter(truth.values()))["spans"] for release in span["releases"]]
    allclose("verify", "p", *(f"--revision={release}" for release in releases), timeout=1200)
    for issue in status(allclose):
        [case] = issue["cases"]
        runs = {run["revision"]: run for run in case["runs"]}
        assert len(case["runs"]) == len(releases)
        for span in truth[case["name"]]["spans"]:
            known = {key: value for key, value in span["result"].items() if key != "nonfinite_mismatched"}
            for release in span["releases"]:
                assert {key: runs[release][key] for key in known} == pytest.approx(known), (case["name"], release)


@pytest.mark.releases
def test_with_no_hint_the_true_releases_are_named(allclose, truth):
    allclose("verify", "p", timeout=1200)
    for issue in status(allclose):
        name = issue["cases"][0]["name"]
        spans = [span for span in truth[name]["spans"] if span["result"]["outcome"] != "unsupported"]
        [bad] = [index for index, span in enumerate(spans) if span["result"]["outcome"] != "pass"]
        broken_by = spans[bad]["releases"][0] if bad else None
        fixed_by = spans[bad + 1]["releases"][0] if spans[bad + 1 :] else None
        state = "closed" if fixed_by else "open"
        assert (issue["state"], issue["broken_by"], issue["fixed_by"]) == (state, broken_by, fixed_by), name


@pytest.mark.releases
def test_the_openvino_release_that_fixed_two_conformance_tests_is_named(allclose):
    allclose("project", "add", "p", "--pypi", "openvino", "--backend", "openvino", "--onnx-version", "1.17.0")
    for number, test in enumerate(["gather_elements_negative_indices", "averagepool_2d_dilations", "tile"], 1):
        allclose("case", "add", "p", "--issue", number, "--conformance", f"test_{test}")
    allclose("verify", "p", timeout=1200)
    ends = [(issue["state"], issue["fixed_by"]) for issue in status(allclose)]
    assert ends == [("closed", "2025.3.0"), ("closed", "2025.3.0"), ("open", None)]
