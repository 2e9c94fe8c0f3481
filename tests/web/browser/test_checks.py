import pytest
from playwright.sync_api import expect

from tests.cli.checks.support import from_a_fork
from tests.repository import BAD, GOOD
from tests.web.browser.support import press, serious_findings
from tracker.models import Trial
from tracker.server.foreground import run_trial

pytestmark = pytest.mark.slow


def test_a_check_is_asked_for_approved_and_followed_to_its_verdict(page, visit, repository, track):
    repository.commit(GOOD)
    track().add()
    commit = from_a_fork(repository, 7, BAD)
    visit("/projects/kernels/checks/")
    press(page, "Check a branch…")
    page.get_by_label("Branch, tag or commit").fill("refs/pull/7/head")
    press(page, "Check")
    expect(page.locator("#waiting")).to_contain_text(commit)
    press(page, "Approve and run")
    expect(page.locator("#verdict")).to_contain_text("running")
    run_trial(Trial.objects.get(), lambda: None)
    expect(page.locator("#verdict")).to_contain_text("Merging it breaks 1 case")
    expect(page.locator("pre.log")).to_contain_text("Mismatched elements: 3 / 4")
    assert serious_findings(page) == []
