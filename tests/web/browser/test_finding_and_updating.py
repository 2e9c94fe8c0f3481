"""Tags, search, signing in and the inbox, and pages that keep up without getting in the way."""

import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.investigations.sweeps.support import plant_draft
from tests.issues.uploads.support import UNKNOWN, mismatch, pytest_log, upload
from tests.support import BAD, GOOD
from tests.web.browser.support import press, serious_findings, settle
from tests.web.world import CRASH, World, wrong
from tracker.issues import cases, deleting, people, projects
from tracker.issues.uploads import inbox
from tracker.jobs.revisions import poll
from tracker.models import Build, Issue, Person

pytestmark = pytest.mark.slow

FAILING_TESTS = """
def test_lookup():
    {}["<w> & b"]

class TestGemm:
    def test_half(self):
        import pytest
        assert 1.0 == pytest.approx(2.0)
"""


@pytest.fixture
def world(page, stopped_minute):
    return World()


def test_tags_are_shown_whole_and_can_be_compared(page, visit, track, repository):
    old = repository.commit(BAD)
    repository.commit(GOOD)
    project = track().project
    visit("/projects/kernels/revisions/")
    tags = [f"release/rocm-6.{minor}.0-candidate" for minor in range(8)]
    for tag in tags:
        repository.git("tag", "-a", "-m", "A release", tag, old)
    repository.git("tag", "v2")
    poll(project)
    cell = page.get_by_role("row").filter(has_text=old[:10]).locator(".fill")
    expect(cell.locator(".tag")).to_have_text(tags)
    assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    assert serious_findings(page) == []
    page.get_by_label("Before").fill(tags[0])
    page.get_by_label("After").fill("v2")
    press(page, "Compare")
    expect(page.locator("#comparison")).to_contain_text(f"{old[:10]} and {project.tip}")
    visit(f"/projects/kernels/revisions/{tags[0]}/")
    expect(page.get_by_title(f"Tag {tags[1]}")).to_be_visible()


def test_search_finds_an_error_as_it_is_typed(page, visit, world):
    world.case("dense", wrong())
    world.case("pool", CRASH)
    visit("/issues/")
    page.get_by_label("Search").fill("sigsegv")
    expect(page.locator("[data-row] .subject a")).to_have_text(["pool"])


def test_a_name_signs_in_as_a_phone_would_capitalise_it(page, visit):
    people.add_person("ada", Person.Role.VIEWER, "a long enough password")
    page.context.clear_cookies()
    expect(page.get_by_text("Not updating")).to_be_visible()
    visit("/sign-in/")
    page.get_by_label("Name").fill("Ada")
    page.get_by_label("Password").fill("a long enough password")
    press(page, "Sign in")
    expect(page.get_by_role("navigation", name="Main")).to_contain_text("ada")


def test_the_inbox_reads_well_and_keeps_up(page, visit, world, tmp_path):
    (tmp_path / "test_ops.py").write_text(FAILING_TESTS)
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "--junitxml=junit.xml"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    visit("/inbox/")
    upload(world.project, (tmp_path / "junit.xml").read_bytes())
    upload(world.project, mismatch())
    titles = page.locator("#inbox header h2")
    expected = [
        "An unnamed test gives wrong values: 3 of 100 elements, max diff 0.5",
        "test_lookup raises KeyError",
        "test_half gives wrong values",
    ]
    expect(titles).to_have_text(expected)
    expect(page.locator("#inbox .log").nth(1)).to_have_text("KeyError: '<w> & b'")
    world.case("test_lookup")
    expect(titles).to_have_text(expected[::2])


def test_a_change_that_leaves_every_count_alone_still_shows(page, visit, world):
    upload(world.project, UNKNOWN)
    group = world.project.inbox.get()
    plant_draft(world.project)
    inbox.dismiss(group, "ada")
    build = {"revision": world.revisions[0], "environment": world.environments[0], "finished_at": group.last_seen}
    changes = {
        "/inbox/?show=dismissed": ("dismissed by bob", lambda: inbox.dismiss(group, "bob")),
        "/projects/kernels/conformance/": ("Abs crashes", lambda: world.project.drafts.update(title="Abs crashes")),
        "/projects/kernels/revisions/": (
            "failed on",
            lambda: Build.objects.create(succeeded=False, seconds=1, **build),
        ),
    }
    run = world.case("dense", wrong()).runs.first()
    changes[f"/runs/{run.pk}/"] = (
        "A person voided this run",
        lambda: cases.void_run(run, "The disk was full", "ada"),
    )
    changes["/settings/people/"] = ("grace", lambda: people.add_person("grace", Person.Role.VIEWER))
    for path, (news, change) in changes.items():
        visit(path)
        settle(page)
        change()
        expect(page.get_by_role("main")).to_contain_text(news)


def test_a_page_that_holds_still_keeps_its_navigation_up_to_date(page, visit, world):
    world.case("dense", command="echo first", approved=False)
    visit("/projects/kernels/issues/1/approval/")
    world.case("dense", issue=1, command="echo second", approved=False)
    upload(world.project, UNKNOWN)
    expect(page.get_by_role("link", name="Inbox")).to_contain_text("1")
    expect(page.locator("pre")).to_have_text("echo first")


def test_a_dialog_keeps_its_text_and_focus_while_its_group_moves_and_goes(page, visit, world):
    upload(world.project, UNKNOWN, "1.3")
    group = world.project.inbox.get()
    upload(world.project, pytest_log(["t.py::test_gemm"]), "1.3")
    visit("/inbox/")
    card, cards = page.locator(f"#group{group.pk}"), page.locator("#inbox > section")
    card.get_by_role("button", name="Add to an issue…").click()
    page.keyboard.type("1")
    upload(world.project, UNKNOWN, "1.4")
    expect(cards.first).to_have_id(f"group{group.pk}")
    assert card.locator("dialog").evaluate("dialog => dialog.matches(':modal')")
    page.keyboard.type("2")
    inbox.dismiss(group, "ada")
    expect(page.get_by_role("link", name="Inbox", include_hidden=True)).to_contain_text("1")
    page.keyboard.type("3")
    expect(card.get_by_label("Issue of kernels")).to_have_value("123")
    page.keyboard.press("Escape")
    expect(cards).to_have_count(1)


def test_a_search_of_open_issues_says_that_closed_ones_match(page, visit, world):
    world.case("dense_half", wrong())
    world.fix(world.case("dense"))
    visit("/issues/")
    titles, offer = page.locator("[data-row] .subject a"), page.get_by_role("link", name="1 closed issue")
    page.get_by_label("Search").fill("dense")
    expect(offer).to_be_visible()
    assert (titles.all_inner_texts(), serious_findings(page)) == (["dense_half"], [])
    page.get_by_label("Search").fill("half")
    expect(offer).to_be_hidden()
    page.get_by_label("Search").fill(Issue.objects.get(title="dense").fixed_by.name)
    expect(titles).to_have_count(0)
    offer.click()
    expect(titles).to_have_text(["dense"])
    expect(offer).to_be_hidden()


def test_saving_an_environment_keeps_what_is_typed_for_its_project(page, visit, world):
    visit("/settings/projects/kernels/")
    page.locator("[name=base_streak]").fill("7")
    dialog = page.get_by_role("dialog")
    press(page, "Add an environment")
    dialog.get_by_label("Name").fill("gpu")
    press(page, "Add environment")
    press(page, "Edit gpu")
    dialog.get_by_label("Device").fill("cuda")
    dialog.get_by_label("Secrets").fill("KEY=made-up-secret")
    press(page, "Save environment")
    expect(page.get_by_role("cell", name="cuda")).to_be_visible()
    expect(page.locator("[name=base_streak]")).to_have_value("7")
    press(page, "Edit gpu")
    expect(dialog.get_by_label("Device")).to_have_value("cuda")
    expect(dialog.get_by_label("Secrets")).to_have_value("")


def test_an_environment_s_dialog_outlasts_a_renaming_and_tells_of_a_deletion(page, visit):
    world = World(environments=("local", "gup"))
    visit("/settings/projects/kernels/")
    press(page, "Edit gup")
    device = page.get_by_role("dialog").get_by_label("Device")
    device.fill("cuda")
    projects.update_environment(world.environments[1], name="gpu")
    expect(page.get_by_role("cell", name="gpu", exact=True, include_hidden=True)).to_be_attached()
    expect(device).to_have_value("cuda")
    deleting.delete(world.project.environments.get(name="gpu"), "gpu", "ada")
    press(page, "Save environment")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("deleted or renamed")
    expect(device).to_have_value("cuda")
    assert "404" in page.complaints.pop()
