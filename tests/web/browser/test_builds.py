import pytest
from playwright.sync_api import expect

from tests.jobs.test_building import Site
from tests.web.browser.support import serious_findings
from tests.web.world import LONG, MARKUP

pytestmark = pytest.mark.slow


def test_a_growing_log_stays_at_its_end_and_goes_with_the_build(page, visit):
    site = Site()
    site.report(lines=1, log="first\n")
    page.set_viewport_size({"width": 380, "height": 720})
    visit("/projects/kernels/revisions/1.5/")
    site.report(lines=300, quiet_seconds=40, log=f"{LONG}\n" * 100 + f"{MARKUP}\n")
    log = page.get_by_label("The end of the build's log")
    expect(log).to_contain_text(MARKUP)
    hidden = "box => box.firstChild.getBoundingClientRect().bottom - box.getBoundingClientRect().bottom"
    assert log.evaluate("box => box.scrollHeight > box.clientHeight") and abs(log.evaluate(hidden)) < 2
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    assert serious_findings(page) == []
    site.report(ending="built")
    expect(log).to_have_count(0)
