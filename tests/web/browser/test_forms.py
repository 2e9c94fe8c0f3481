"""What a person typed or dropped is neither lost nor misapplied, and is sent once."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.integrations.support import log
from tests.servers import wait_until
from tests.web.browser.support import press, serious_findings
from tests.web.world import World, wrong
from tests.workers.support import floats, write_case
from tracker.issues import reproducers
from tracker.issues.cases import CaseOptions, edit_case
from tracker.models import Case, Event, Issue, Token

pytestmark = pytest.mark.slow

ISSUE = "/projects/kernels/issues/1/"


def a_file(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def read(page, text=None):
    if text is not None:
        page.get_by_label("A failing log").fill(text)
    page.evaluate("document.querySelector('#preview form')?.classList.add('old')")
    press(page, "Read it")
    expect(page.locator("#preview form:not(.old)")).to_be_visible()


def saved(page, button="Save issue"):
    press(page, button)
    page.wait_for_url("**/issues/*/")


def refused(page, words):
    expect(page.get_by_role("alert").filter(has_text=words)).to_be_visible()
    assert "400" in page.complaints.pop()  # Chromium logs each refusal


def drop(page, target, *paths):
    """As from a file manager: the browser itself makes the events, and folders stay folders."""
    target.scroll_into_view_if_needed()
    box, session = target.bounding_box(), page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": data})


def wait_for_one(page, held):
    """Playwright calls a route's handler only while it waits."""
    wait_until(lambda: page.wait_for_timeout(10) or held, 60)


@pytest.fixture
def model(tmp_path):
    return write_case(tmp_path / "sub_bug", "Sub", [floats(5, 6), floats(1, 1)], [floats(4, 5)])


def has_model(case, folder):
    return bytes(case.reproducer.blob.content) == reproducers.from_onnx(folder).content


def test_reading_again_keeps_each_correction_with_its_own_case(page, visit):
    World()
    visit("/new/")
    read(page, log("test_dense") + log("test_pool"))
    dense, pool = page.get_by_role("group", name="Case 1"), page.get_by_role("group", name="Case 2")
    page.get_by_label("Title").fill("Wrong sums")
    dense.get_by_label("rtol").fill("0.25")
    dense.locator("[type=file]").set_input_files(a_file("dense.py", b"print(1)"))
    dense.get_by_label("let it run").check()
    pool.get_by_label("Max abs diff").fill("7")

    read(page, log("test_noise") + log("test_dense"))
    expect(page.get_by_role("group", name="Case 2").get_by_label("rtol")).to_have_value("0.25")
    expect(page.get_by_text("no place for your changes to test_pool")).to_be_visible()
    assert serious_findings(page) == []
    read(page, log("test_pool") + log("test_noise") + log("test_dense"))
    saved(page)
    pool, noise, dense = Case.objects.all()
    assert (dense.issue.title, dense.rtol, dense.reproducer.kind, dense.approved) == (
        "Wrong sums",
        0.25,
        "script",
        True,
    )
    assert (pool.reported["max_abs_diff"], noise.rtol, noise.reproducer) == (7, 1e-5, None)


def test_a_tick_does_not_approve_the_command_of_a_later_reading(page, visit):
    World()
    visit("/new/")
    read(page, f"$ python -m unittest first\n{log()}")
    expect(page.get_by_label("Command that reproduces it")).to_have_value("python -m unittest first")
    page.get_by_label("let it run").check()
    read(page)
    expect(page.get_by_label("let it run")).to_be_checked()
    read(page, f"$ python -m unittest second\n{log()}")
    expect(page.get_by_label("let it run")).not_to_be_checked()


def test_a_report_that_was_saved_before_takes_the_reproducer_and_the_corrections(page, visit):
    World()
    for is_second in (False, True):
        visit("/new/")
        read(page, log())
        if is_second:
            page.get_by_label("Title").fill("Wrong sums")
            page.get_by_label("rtol").fill("0.25")
            page.get_by_label("Max abs diff").fill("7")
            page.locator("#preview [type=file]").set_input_files(a_file("dense.py", b"print(1)"))
        saved(page)
    case = Case.objects.get()
    assert (case.issue.title, case.rtol, case.reported["max_abs_diff"]) == ("Wrong sums", 0.25, 7)
    assert (case.reproducer.kind, case.first_tolerance[0]) == ("script", 1e-5)


def test_what_is_saved_is_the_project_and_the_text_on_show(page, visit):
    World(), World("runtime")
    visit("/new/")
    read(page, log("test_dense"))
    page.get_by_label("Project", exact=True).select_option("runtime")
    expect(page.locator("#preview")).to_contain_text("for runtime")
    page.get_by_label("A failing log").fill(log("test_pool"))
    press(page, "Save issue")
    expect(page.locator("#preview").get_by_role("alert")).to_contain_text("read again")
    assert not Issue.objects.exists()
    saved(page)
    assert [(case.issue.project.name, case.name) for case in Case.objects.all()] == [("runtime", "test_pool")]


def test_a_file_does_not_override_pasted_text(page, visit):
    World()
    visit("/new/")
    page.get_by_label("A failing log").fill(log("test_pasted"))
    page.locator("[type=file]").set_input_files(a_file("ci.log", log("test_filed").encode()))
    refused(page, "the pasted text and ci.log")
    press(page, "Remove ci.log")
    expect(page.get_by_label("Name", exact=True)).to_have_value("test_pasted")


def test_a_mistyped_issue_number_is_refused_and_all_else_stays(page, visit):
    World().case("old")
    visit("/new/")
    read(page, log())
    page.locator("#preview [type=file]").set_input_files(a_file("dense.py", b"print(1)"))
    page.get_by_label("Add to issue").fill("11")
    press(page, "Save issue")
    refused(page, "has no issue 11")
    page.get_by_label("Add to issue").fill("1")
    saved(page)
    assert [case.reproducer.kind for case in Issue.objects.get().cases.all()] == ["command", "script"]


# Events bear the time that the test sets, so that a slow machine cannot pull two presses apart.
STOPPED_CLOCK = """
window.clock = window.answersShown = 0;
Object.defineProperty(Event.prototype, "timeStamp", { get: () => clock });
addEventListener("htmx:afterRequest", () => {
  document.addEventListener("refreshed", () => answersShown++, { once: true });
});
"""


@pytest.mark.parametrize("second_press", ["before the answer", "after the answer"])
def test_a_double_press_sends_once(page, visit, second_press):
    World().case("dense", wrong())
    posts, held = [], []
    page.add_init_script(STOPPED_CLOCK)
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url.split("/")[-2]))
    page.route("**/", lambda route: held.append(route) if route.request.method == "POST" else route.continue_())

    def answer():
        shown = page.evaluate("answersShown")
        wait_for_one(page, held)
        held.pop().continue_()
        page.wait_for_function("shown => answersShown > shown", arg=shown)

    def twice(act):
        page.evaluate("clock += 1000")
        act(1)
        if second_press == "after the answer":
            answer()
        page.evaluate("clock += 100")
        act(2)
        if second_press == "before the answer":
            answer()
        page.wait_for_timeout(300)  # for a second post to show, if there is one

    def click(count):
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)

    visit(ISSUE)
    page.get_by_label("Note", exact=True).fill("by mouse")
    page.get_by_role("button", name="Add note").hover()
    twice(click)
    expect(page.get_by_label("Note", exact=True)).to_have_value("")
    page.get_by_label("Note", exact=True).fill("by keyboard")
    twice(lambda _: page.keyboard.press("Control+Enter"))
    visit(f"/cases/{Case.objects.get().pk}/")
    page.get_by_role("button", name="Waive").hover()
    twice(click)
    for key in ("Enter", "Space"):
        page.get_by_role("button", name="Run again").focus()
        twice(lambda _, key=key: page.keyboard.press(key))
    visit("/settings/tokens/")
    page.get_by_role("button", name="API token").first.click()
    page.locator("dialog[open] [name=name]").fill("ci")
    twice(lambda _: page.keyboard.press("Enter"))
    expect(page.get_by_text("shown only this once")).to_be_visible()
    assert posts == ["note", "note", "waive", "recheck", "recheck", "api"]
    assert (Event.objects.filter(kind="note").count(), Token.objects.filter(name="ci").count()) == (2, 1)
    assert Case.objects.get().waived


def test_a_slow_form_is_sent_once_and_works_again_after_a_failure_and_after_back(page, visit):
    World().case("dense")
    held = []
    visit(ISSUE + "cases/new/")
    page.get_by_label("Name").fill("first")
    page.route("**/cases/", lambda route: held.append(route))
    press(page, "Save case")
    wait_for_one(page, held)
    page.wait_for_timeout(600)  # so that the next is no double press
    press(page, "Save case")
    held[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.wait_for_timeout(300)
    assert len(held) == 1
    page.unroute_all()
    page.complaints.clear()
    saved(page, "Save case")
    page.go_back()
    page.get_by_label("Name").fill("second")
    saved(page, "Save case")
    assert [case.name for case in Case.objects.all()] == ["dense", "first", "second"]


def test_an_emptied_field_of_a_case_is_cleared_or_refused(page, visit):
    world = World()
    case = world.case("dense")
    edit_case(case, None, CaseOptions(timeout=5, expect="ok", known_bad=world.revisions[0]), "tests")
    visit(f"/cases/{case.pk}/edit/")
    for label in ("Command", "Known to fail at", "Time-out in seconds", "Expected pattern"):
        page.get_by_label(label).fill("")
    press(page, "Save case")
    refused(page, "The command is empty")
    page.get_by_label("Command").fill("true")
    saved(page, "Save case")
    case.refresh_from_db()
    assert (case.known_bad, case.timeout, case.expect, case.reproducer.command) == (None, 600, "", "true")


def test_a_model_s_folder_is_dropped_on_new_issue(page, visit, model):
    World()
    visit("/new/")
    drop(page, page.get_by_label("A failing log"), model)
    expect(page.locator("#preview")).to_contain_text("It has its inputs and expected outputs")
    assert serious_findings(page) == []
    saved(page)
    case = Case.objects.get()
    assert (case.name, case.issue.title, case.approved, has_model(case, model)) == ("sub_bug", "sub_bug", False, True)


def test_too_many_files_are_named_as_the_cause_and_a_zip_takes_their_place(page, visit, model):
    World()
    for number in range(1, 34):
        shutil.copytree(model / "test_data_set_0", model / f"test_data_set_{number}")
    visit("/new/")
    drop(page, page.get_by_label("A failing log"), model)
    refused(page, "more than 100 files")
    drop(page, page.get_by_label("A failing log"), shutil.make_archive(model, "zip", model))
    expect(page.locator("#preview")).to_contain_text("It has its inputs and expected outputs")
    saved(page)
    assert has_model(Case.objects.get(), model)


@pytest.mark.parametrize("place", ["with the log", "on its case"])
def test_a_model_s_loose_files_are_dropped_for_a_failure(page, visit, model, place):
    World()
    visit("/new/")
    read(page, log())
    target = page.get_by_label("A failing log" if place == "with the log" else "Command that reproduces it")
    drop(page, target, model / "model.onnx", *model.glob("*/*.pb"))
    approval = page.get_by_label("I have read it" if place == "with the log" else "I have read this code")
    expect(page.get_by_role("button", name="Remove output_0.pb")).to_be_visible()
    approval.check()
    saved(page)
    case = Case.objects.get()
    assert (case.name, case.approved, has_model(case, model)) == ("test_dense", True, True)


def test_a_case_takes_a_model_s_files_one_after_another(page, visit, model):
    case = World().case("dense")
    visit(ISSUE + "cases/new/")
    page.get_by_label("Name").fill("picked")
    page.locator("[name=file]").set_input_files(model / "model.onnx")
    page.locator("[name=file]").set_input_files(sorted(model.glob("*/input_*.pb"))[:1])
    press(page, "Save case")
    refused(page, "the model has 2 inputs, but came with 1")
    page.locator("[name=file]").set_input_files(list(model.glob("*/*.pb")))
    saved(page, "Save case")
    assert has_model(Case.objects.get(name="picked"), model)

    np.savez(model.parent / "inputs.npz", x1=floats(1, 1), x0=floats(5, 6))
    np.save(model.parent / "expected.npy", floats(4, 5))
    visit(f"/cases/{case.pk}/edit/")
    drop(page, page.locator("h1"), model / "model.onnx", *model.parent.glob("*.np?"))
    expect(page.get_by_role("button", name="Remove inputs.npz")).to_be_visible()
    saved(page, "Save case")
    case.refresh_from_db()
    assert (case.reproducer.operators, case.reproducer.needs_reference) == (" Sub ", False)
