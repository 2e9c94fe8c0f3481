import csv
import io
import math
import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from tests.web.world import CRASH, NO_EVIDENCE, PASS, World, filled_in, wrong
from tracker.issues import actions, triage
from tracker.issues.listing import IssueQuery
from tracker.models import Event, Issue, Person, Reproducer, Revision
from tracker.review.summaries import Need


def titles(visitor, **query):
    return [row.issue.title for row in visitor.get("/issues/", query).context["rows"]]


def test_filters_narrow_each_other_and_sorting_puts_the_unknown_last(db, triager):
    world = World(environments=("cpu", "gpu"))
    dense, conv = world.case("dense", wrong(10, 9.0)), world.case("conv", wrong(80, math.inf), command="conv")
    pool, done = world.case("pool"), World("other").case("done", wrong())
    world.record(pool, CRASH, environment=1)
    world.case("test_gemm_fp16", issue=dense.issue.number)
    Reproducer.objects.filter(command="conv").update(operators=" Conv ConvTranspose ")
    triage.assign(dense.issue, triager.person, "tests")
    triage.label(conv.issue, "FP16", "tests")
    triage.prioritise(conv.issue, Issue.Priority.HIGH, "tests")
    actions.close(done.issue, "obsolete", "tests")

    expected = {
        "": "conv pool dense",
        "state=closed": "done",
        "state=all&project=other": "done",
        "q=GEMM": "dense",
        "q=%232": "conv",
        "q=%25": "",
        "outcome=crash": "pool",
        "outcome=crash&environment=cpu": "",
        "operator=conv": "conv",
        "operator=Transpose": "",
        "label=fp16": "conv",
        "assignee=@me": "dense",
        "assignee=@nobody&sort=number&order=asc": "conv pool",
        "sort=mismatch": "conv dense pool",
        "sort=diff&order=asc": "dense conv pool",
        "sort=updated": "conv dense pool",
    }
    found = {query: [row.issue.title for row in triager.get(f"/issues/?{query}").context["rows"]] for query in expected}
    assert {query: " ".join(names) for query, names in found.items()} == expected


def test_each_need_finds_its_issue_and_no_other(world, viewer):
    regressed = world.never_failing("regressed")
    worse, upstream = world.case("worse", *[wrong(10)] * 6), world.case("closed_upstream", wrong())
    world.release()
    world.record(regressed, wrong(), times=20)
    world.record(worse, wrong(90))
    Issue.objects.filter(pk=upstream.issue_id).update(upstream_state="closed")
    world.case("approval", approved=False)
    world.case("reproducer", command=None)
    world.never_failing("never_reproduced")
    ready = world.never_failing("ready")
    actions.hold(ready.issue, "tests")
    world.record(ready)
    world.case("stale", NO_EVIDENCE)
    Issue.objects.update(priority=Issue.Priority.LOW)
    world.case("new")

    found = {need: [issue.title for issue in IssueQuery(needs=need).issues()] for need in Need}
    assert found == {need: [need] for need in Need}
    assert [section.total for section in viewer.get("/").context["sections"]] == [1] * len(Need)


def test_old_evidence_is_stale_only_when_there_is_a_newer_revision(world, viewer):
    world.case("dense", wrong())
    Issue.objects.update(evidence_at=timezone.now() - timedelta(days=30))
    Revision.objects.update(seen_at=timezone.now() - timedelta(days=31))
    assert titles(viewer, needs="stale") == []
    world.release()
    assert titles(viewer, needs="stale") == ["dense"]


def test_a_row_shows_the_worst_case_and_leaves_a_gap_for_no_evidence(world, viewer):
    world.case("dense", PASS, wrong(10), NO_EVIDENCE, wrong(40, 0.25), issue=1)
    world.case("conv", PASS, issue=1)
    [row] = viewer.get("/issues/").context["rows"]
    assert (row.summary.passing, row.summary.cases, row.summary.mismatch_percent) == (1, 2, 40)
    bars = re.findall(r'class="(\w+)" x="(\d+)".*?height="(\d+)"', row.sparkline)
    assert bars == [("good", "60", "2"), ("bad", "65", "7"), ("bad", "75", "14")]


@pytest.mark.parametrize(
    "path",
    ["/", "/issues/", "/issues.csv", "/projects/kernels/issues/1/", "/projects/kernels/revisions/1.5/"],
)
@pytest.mark.slow
def test_more_issues_and_cases_take_no_more_queries(world, triager, path):
    def grow_and_count(names):
        for name in names:
            triage.assign(world.case(name, PASS, wrong()).issue, triager.person, "tests")
            triage.label(world.case(f"{name} too", PASS, wrong(), issue=1).issue, name, "tests")
        with CaptureQueriesContext(connection) as queries:
            triager.read(path)
        return len(queries)

    assert grow_and_count("ab") == grow_and_count("cdefgh")


@pytest.mark.parametrize("title", ["=1+1", "+1", "-1", "@SUM(A1)", "a;=1+1", 'a;"=1', "\t=1", "a\n=1", "\uff1d1"])
def test_no_cell_of_the_export_can_become_a_formula(world, viewer, title):
    world.case("dense", wrong(10, math.inf))
    Issue.objects.update(title=title)
    text = viewer.read("/issues.csv")
    [row] = csv.DictReader(io.StringIO(text))
    assert (row["title"].replace("'", ""), row["max_abs_diff"]) == (title, "inf")
    for separator in ",;\t":
        cells = [cell for cells in csv.reader(io.StringIO(text), delimiter=separator) for cell in cells]
        assert not [cell for cell in cells if re.match(r"\s*[-=+@\uff1d]", cell)]


def test_a_saved_view_keeps_the_query_for_its_owner_alone(world, viewer, triager):
    viewer.does("/views/", name="Crashes", query="outcome=crash&page=3&sort=diff")
    assert "/issues/?outcome=crash&amp;sort=diff" in viewer.read("/")
    assert "Crashes" not in triager.read("/")
    assert triager.send(f"/views/{viewer.person.saved_views.get().pk}/delete/").status_code == 404


def test_a_used_name_replaces_a_view_only_when_asked(viewer):
    viewer.does("/views/", name="Crashes", query="outcome=crash")
    viewer.does("/views/", name="Crashes", query="outcome=crash")
    assert "already have a view" in viewer.is_refused("/views/", name=" Crashes", query="outcome=error")
    assert viewer.person.saved_views.get().query == "outcome=crash"
    viewer.does("/views/", name="Crashes", query="outcome=error", replace="on")
    assert viewer.person.saved_views.get().query == "outcome=error"


def undo_path(response):
    return re.search(r'action="([^"]*undo/)"', response.text)[1]


def test_undo_spares_what_someone_changed_since_and_works_once(world, triager):
    first, second = (world.case(name).issue for name in "ab")
    triage.prioritise(first, Issue.Priority.LOW, "tests")
    undo = undo_path(triager.does("/issues/change/", issue=[first.pk, second.pk], change="prioritise", value="high"))
    triage.prioritise(second, Issue.Priority.URGENT, "someone")
    assert "Restored 1 issue. Left 1" in triager.does(undo).text
    assert list(Issue.objects.order_by("pk").values_list("priority", flat=True)) == [1, 4]
    assert "no longer" in triager.is_refused(undo)


def test_undoing_a_close_brings_back_every_mark(world, triager):
    regressed, worse = world.never_failing("regressed"), world.case("worse", *[wrong(10)] * 6)
    disarmed = world.case("disarmed", wrong())
    actions.close(disarmed.issue, "obsolete", "tests")
    actions.reopen(disarmed.issue, "tests")
    world.release()
    world.record(regressed, wrong(), times=20)
    world.record(worse, wrong(90))

    def marks():
        for case in (regressed, worse, disarmed):
            world.record(case)
        found = Issue.objects.order_by("pk")
        return [(each.summary.needs, each.reopened_by_person, list(map(str, each.blockers.all()))) for each in found]

    before = marks()
    for resolution in ("obsolete", "not_reproducible"):
        undo = undo_path(triager.does("/issues/change/", everything="on", change="close", value=resolution))
        marks()
        triager.does(undo)
        assert (titles(triager, needs="regressed"), titles(triager, needs="worse")) == (["regressed"], ["worse"])
        assert marks() == before
    actions.close(regressed.issue, "obsolete", "tests")
    actions.reopen(regressed.issue, "tests")
    assert titles(triager, needs="regressed") == []


@pytest.mark.parametrize(
    ("change", "value", "away"),
    [
        ("prioritise", "high", lambda issue: triage.prioritise(issue, Issue.Priority.LOW, "someone")),
        ("label", "gemm", lambda issue: triage.label(issue, "gemm", "someone", labelled=False)),
        ("close", "obsolete", lambda issue: actions.reopen(issue, "someone")),
    ],
)
def test_undo_spares_what_someone_changed_and_changed_back(world, triager, change, value, away):
    first, second = (world.case(name).issue for name in "ab")
    undo = undo_path(triager.does("/issues/change/", issue=[first.pk, second.pk], change=change, value=value))
    triage.retitle(first, "Another thing altogether", "someone")
    away(second)
    triage.change_many([second], triage.Change(change), value, "someone")
    last_word = second.events.last()
    assert "Restored 1 issue. Left 1" in triager.does(undo).text
    assert second.events.last() == last_word


def test_undo_puts_no_hold_on_an_issue_that_has_closed_since(world, triager):
    case = world.case("dense", wrong(), None)
    actions.hold(case.issue, "tests")
    undo = undo_path(triager.does("/issues/change/", issue=case.issue_id, change="release"))
    world.fix(case)
    assert "Restored 0 issues. Left 1" in triager.does(undo).text


def test_undo_brings_back_an_assignee_who_has_been_deactivated(world, triager, viewer):
    issue = world.case("dense").issue
    triage.assign(issue, viewer.person, "tests")
    Person.objects.filter(username="viewer").update(is_active=False)
    assert "nobody named" in triager.is_refused("/issues/change/", issue=issue.pk, change="assign", value="viewer")
    triager.does(undo_path(triager.does("/issues/change/", issue=issue.pk, change="assign", value="triager")))
    assert Issue.objects.get().assignee == viewer.person


def test_all_means_the_issues_that_the_page_counted(world, triager):
    world.case("seen")
    page = triager.read("/issues/")
    form = dict(re.findall(r'name="(query|listed)" value="(\w*)"', page))
    world.case("unseen")
    assert "nothing was changed" in triager.is_refused("/issues/change/", **form, everything="on", change="hold")
    assert not Issue.objects.filter(held=True).exists()


def test_all_that_was_never_reproduced_closes_at_once_and_comes_back_armed(world, triager):
    quiet, _ = world.never_failing("quiet").issue, world.case("failing", wrong())
    close = filled_in(triager.read("/"), "/issues/change/")
    undo = undo_path(triager.does("/issues/change/", **close))
    assert titles(triager, state="closed") == ["quiet"]
    triager.does(undo)
    quiet.refresh_from_db()
    assert (quiet.is_open, quiet.reopened_by_person) == (True, False)


def test_close_all_spares_an_issue_that_came_after_the_page_was_drawn(world, triager):
    world.never_failing("quiet")
    close = filled_in(triager.read("/"), "/issues/change/")
    world.never_failing("later")
    triager.is_refused("/issues/change/", **close)
    assert titles(triager, state="closed") == []


def test_a_bulk_change_that_one_issue_refuses_changes_none(world, triager):
    ids = [world.never_failing("quiet").issue_id, world.case("failing", wrong()).issue_id]
    assert "kernels #2" in triager.is_refused("/issues/change/", issue=ids, change="close", value="fixed")
    assert not Event.objects.filter(kind="closed").exists()


def test_the_spreadsheet_holds_a_thousand_issues_that_name_different_revisions(world, viewer):
    project, numbers = world.project, range(100, 1200)
    revisions = Revision.objects.bulk_create(Revision(project=project, name=f"2.{n}", position=n) for n in numbers)
    Issue.objects.bulk_create(
        Issue(project=project, number=each.position, title="wrong", broken_from=each, broken_by=each)
        for each in revisions
    )
    rows = csv.DictReader(io.StringIO(viewer.read("/issues.csv")))
    assert sorted(row["broken_by"] for row in rows) == sorted(each.name for each in revisions)
