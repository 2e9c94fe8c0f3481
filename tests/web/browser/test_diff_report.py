import pytest

from tests.cli.diff.support import diff, network
from tests.web.browser.support import serious_findings

pytestmark = pytest.mark.slow
PREFIX = "</script><img src=x onerror=alert(1)>"


def test_the_report_draws_its_charts_by_itself_and_shows_names_as_text(page, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    good, wrong = network(tmp_path / "good.onnx", prefix=PREFIX), f"{PREFIX}.1/act"
    bad, report = network(tmp_path / "bad.onnx", wrong=wrong, prefix=PREFIX), tmp_path / "report.html"
    assert diff(bad, "--against", good, "--report", report).status == 0
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report.as_uri())
    page.locator("#depth .point").last.wait_for()
    page.locator("#values .point").last.wait_for()
    assert wrong in page.inner_text("#verdict") and wrong in page.inner_text("table.layers")
    assert f"allclose diff {bad} --against {good}" in page.inner_text("#commands")
    assert "onnxruntime" in page.inner_text("#versions")
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert serious_findings(page) == []
