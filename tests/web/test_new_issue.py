import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from tests.github.conftest import github  # noqa: F401
from tests.github.support import log
from tests.web.world import filled_in
from tracker.models import Case, Issue

SAVE = "/new/save/"
THREE = "\n\n".join(log(name) for name in ("test_dense", "test_pool", "test_noise"))


def preview(visitor, **fields):
    return visitor.does("/new/preview/", project="kernels", **fields).text


def test_what_was_read_is_corrected_before_anything_is_saved(world, maintainer):
    page = preview(maintainer, file=SimpleUploadedFile("ci.log", THREE.encode("utf-16")))
    assert ("Read 3 failures" in page, Issue.objects.count()) == (True, 0)
    typed = {"case0-test": "dense", "case0-rtol": "0.01", "case0-max_abs_diff": "inf", "case2-keep": None}
    typed |= {"case0-command": "pytest -k dense", "case0-approve": "on"}
    typed |= {"case1-file": SimpleUploadedFile("pool.py", b"print(1)")}
    saved = maintainer.does(SAVE, **filled_in(page, SAVE, title="Wrong sums", known_bad="1.2", **typed))

    issue = Issue.objects.get()
    assert (saved["HX-Redirect"], issue.title) == (issue.get_absolute_url(), "Wrong sums")
    dense, pool = issue.cases.all()
    assert (dense.name, dense.rtol, dense.reported["max_abs_diff"], dense.known_bad.name) == (
        "dense",
        0.01,
        "inf",
        "1.2",
    )
    assert (dense.reproducer.command, dense.approved) == ("pytest -k dense", True)
    assert (pool.reproducer.kind, pool.approved, pool.reported["mismatch_percent"]) == ("script", False, 75)
    assert issue.reports.get().source == "ci.log"


def test_a_triager_cannot_approve_by_posting_the_box(world, triager):
    typed = {"case0-command": "anything", "case0-approve": "on"}
    triager.does(SAVE, **filled_in(preview(triager, text=log()), SAVE, **typed))
    assert [(case.reproducer.command, case.approved) for case in Case.objects.all()] == [("anything", False)]


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ({"case1-rtol": "tight"}, "rtol: Enter a number."),
        ({"case0-test": "twin", "case1-test": "twin"}, "same name"),
        ({"case2-file": SimpleUploadedFile("case.zip", b"PK junk")}, "zip"),
        ({"number": "first"}, "whole number"),
        ({"source": "forged"}, "Read the report again"),
    ],
)
def test_a_mistake_gets_one_line_and_saves_nothing(world, triager, typed, complaint):
    assert complaint in triager.is_refused(SAVE, **filled_in(preview(triager, text=THREE), SAVE, **typed))
    assert not Issue.objects.exists()


def test_saving_twice_makes_one_issue(world, triager):
    fields = filled_in(preview(triager, text=THREE), SAVE)
    assert triager.does(SAVE, **fields)["HX-Redirect"] == triager.does(SAVE, **fields)["HX-Redirect"]
    assert Case.objects.count() == 3


def test_a_report_with_no_failure_in_it_can_still_be_kept(world, triager):
    page = preview(triager, text="The numbers look off.")
    assert "No failure was recognised" in page
    saved = triager.does(SAVE, **filled_in(page, SAVE, title="Numbers look off"))
    assert "The numbers look off." in triager.read(saved["HX-Redirect"])


@pytest.mark.django_db(transaction=True)
def test_a_github_issue_comes_in_by_its_url_and_shows_what_would_be_posted(github, world, maintainer):  # noqa: F811
    upstream = github.add(77, log())
    typed = {"case0-command": "pytest", "case0-approve": "on"}
    path = maintainer.does(SAVE, **filled_in(preview(maintainer, text=upstream.url), SAVE, **typed))["HX-Redirect"]
    case = Case.objects.get()
    assert (case.issue.upstream_url, case.rtol, case.approved) == (upstream.url, 1e-5, True)

    world.fix(case)
    page = maintainer.read(path)
    assert "Fixed by 1.5, confirmed on local" in page
    assert all(words in page for words in ("on acme/kernels#77", "dry run"))
    assert (case.issue.outgoing.get().marker[5:-4] in page, github.writes()) == (False, [])
