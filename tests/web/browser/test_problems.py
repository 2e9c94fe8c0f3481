import pytest
from playwright.sync_api import expect

from tests.web.browser.support import serious_findings
from tests.web.world import LONG, MARKUP, World, wrong
from tracker.jobs.problems import Work
from tracker.models import Issue, Problem, Project, Revision, Thread

pytestmark = pytest.mark.slow


def test_problems_and_waiting_tries_fit_the_overview_and_lead_to_their_pages(page, visit):
    world = World()
    issue, project = world.case("dense", wrong()).issue, world.project
    Project.objects.update(poll_error=f"Cannot read {LONG}: {MARKUP}")
    Issue.objects.update(upstream_repository="acme/kernels", upstream_number=7)
    Thread.objects.create(issue=issue, repository="acme/kernels", number=7, error="GitHub answered 404, Not Found.")
    Work.webhook(project).failed("It answered 404.")
    Work(Problem.Kind.DELIVERY, project.pk, project.pk).failed("The signature does not match.")
    unmerged = Revision.objects.create(project=project, name="f" * 40)
    for ref in (LONG[:200], "fix"):
        issue.trials.create(project=issue.project, ref=ref, revision=unmerged, asked_by="ana")
    visit("/")
    expect(page.locator("#problems li")).to_have_count(4)
    expect(page.locator("#problems")).to_contain_text(MARKUP)
    assert page.evaluate("[...document.querySelectorAll('#sections li')].every(li => li.scrollWidth <= li.clientWidth)")
    assert serious_findings(page) == []
    page.get_by_role("link", name="GitHub sync fails for #1").click()
    page.wait_for_url("**/projects/kernels/issues/1/")
    visit("/")
    page.locator("#tries").get_by_role("link", name="fix at").click()
    page.wait_for_url("**/trials/*/")
