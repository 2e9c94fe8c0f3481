import pytest

from tests.web.world import CRASH, PASS, filled_in, wrong
from tracker.issues import actions, reproducers
from tracker.issues.cases import CaseOptions, edit_case
from tracker.models import Blocker, Case, Issue, Revision
from tracker.policy.closing import Reason
from tracker.policy.types import Status
from tracker.web.views.verdict import ORDER, remedies_for

ISSUE = "/projects/kernels/issues/1/"


def verdict(visitor):
    return visitor.get(ISSUE).context["verdict"]


def test_every_blocker_has_words_and_unless_it_only_waits_a_button(world, maintainer):
    case = world.case("dense", wrong())
    case.issue.pull_head = world.revisions[0]
    for reason in {*Reason, *Status} - {Status.FIXED}:
        offered = remedies_for(Blocker(reason=reason, case=case), case.issue, case.runs.last().pk, maintainer.person)
        assert (reason in ORDER, bool(offered)) == (True, reason != Status.CHECKING), reason


def test_a_model_that_the_backend_lacks_is_not_blamed_on_the_case(world):
    case = world.case("dense", {"outcome": "unsupported", "reason": "No kernel for Erf"})
    assert case.issue.blockers.get().action == "Wait for the backend to support its model, or waive the case."


def test_many_blockers_are_grouped_and_waived_together(world, triager, viewer):
    world.case("dense", wrong(), issue=1)
    for number in range(5):
        world.case(f"case {number}", issue=1, command=None)
    assert verdict(viewer).sentence == "Not closing because 1 case fails and 5 cases have no reproducer"
    assert [(len(group.shown), group.more) for group in verdict(viewer).groups] == [(1, 0), (3, 2)]
    assert "Waive" not in viewer.read(ISSUE)
    triager.does(ISSUE + "waive/", **filled_in(triager.read(ISSUE), ISSUE + "waive/"))
    assert [case.name for case in Case.objects.filter(waived=False)] == ["dense"]


def test_another_failure_is_accepted_from_its_blocker(world, triager):
    case = world.case("dense")
    Case.objects.update(reported={"kind": "mismatch"})
    world.record(case, CRASH)
    [[entry]] = [group.shown for group in verdict(triager).groups]
    triager.does(next(url for button, url in entry.remedies if button.label == "Accept as the bug"))
    world.record(case)
    assert verdict(triager).sentence == "Not closing because 1 case fails"


def test_the_newest_failure_lends_the_issue_its_diagnosis(world, viewer):
    old, new = (wrong() | {"diagnosis": label, "diagnosis_text": f"Signs of {label}."} for label in ("scale", "layout"))
    case = world.case("dense", old, new, PASS)
    for path in (ISSUE, f"/runs/{case.runs.filter(diagnosis='layout').last().pk}/"):
        assert ["Signs of layout." in viewer.read(path), "Signs of scale." in viewer.read(path)] == [True, False]


def test_each_action_leaves_its_line_in_the_timeline(world, triager):
    case, other = world.case("dense", wrong()), world.case("conv")
    world.case("pool", issue=1)
    here, run = f"/cases/{case.pk}/", f"/runs/{case.runs.last().pk}/"
    steps = [
        (ISSUE + "assign/", {"assignee": "triager"}, "Assigned to triager"),
        (ISSUE + "prioritise/", {"priority": "URGENT"}, "Set the priority to urgent"),
        (ISSUE + "label/", {"label": "fp16"}, "Added the label fp16"),
        (ISSUE + "label/", {"label": "fp16", "undo": "yes"}, "Removed the label fp16"),
        (ISSUE + "note/", {"text": "Looks like **split-k**"}, "<strong>split-k</strong>"),
        (ISSUE + "recheck/", {}, "Asked for the cases to run again"),
        (ISSUE + "hold/", {}, "Put on hold"),
        (ISSUE + "link/", {"upstream": "acme/kernels#7"}, "Linked to acme/kernels#7"),
        (run + "void/", {"reason": "disk full"}, "at 1.5: disk full"),
        (here + "tolerance/", {"rtol": "0.1", "atol": "0", "reason": "it is fp16"}, "rtol 0.1, atol 0: it is fp16"),
        (here + "require/", {"environment": world.environments[0].pk}, "Required dense to pass on local"),
        (here + "waive/", {}, "Waived dense"),
        (here + "move/", {"to": other.issue.number}, "Moved dense to issue 2"),
        (ISSUE + "close/", {"resolution": "duplicate", "of": "#2"}, "Closed as duplicate of kernels #2"),
        (ISSUE + "reopen/", {"reason": "not the same"}, "Reopened: not the same"),
        (ISSUE + "rearm/", {}, "Re-armed"),
    ]
    for path, fields, _ in steps:
        triager.does(path, **fields)
    page = triager.read(ISSUE)
    assert [line for *_, line in steps if line not in page] == []


def test_an_edit_from_a_stale_page_overwrites_nothing(world, triager, maintainer):
    case = world.case("dense")
    save = f"/cases/{case.pk}/save/"
    issue_page, case_page = triager.read(ISSUE), triager.read(f"/cases/{case.pk}/edit/")
    maintainer.does(ISSUE + "retitle/", title="Theirs")
    maintainer.does(save, **filled_in(case_page, save, command="theirs"))

    assert "Theirs" in triager.is_refused(ISSUE + "retitle/", **filled_in(issue_page, ISSUE + "retitle/", title="Mine"))
    assert "meanwhile" in triager.is_refused(save, **filled_in(case_page, save, command="mine"))
    triager.does(save, **filled_in(case_page, save, timeout="30"))
    case = Case.objects.get()
    assert (case.issue.title, case.reproducer.command, case.approved, case.timeout) == ("Theirs", "theirs", True, 30)


@pytest.mark.parametrize(("role", "runs"), [("triager", False), ("maintainer", True)])
def test_code_runs_at_once_only_if_a_maintainer_wrote_it(world, request, role, runs):
    visitor, case = request.getfixturevalue(role), world.case("dense")
    visitor.does(ISSUE + "cases/", name="new", script="print(1)\r\n")
    visitor.does(f"/cases/{case.pk}/save/", command="changed", was=case.reproducer.blob_id)
    assert [each.approved for each in Case.objects.all()] == [runs, runs]


def test_what_is_approved_is_what_was_shown(world, maintainer):
    case = world.case("dense", command="echo \u202ehidden", approved=False)
    page = maintainer.read(ISSUE + "approval/")
    assert "echo <mark>&lt;U+202E&gt;</mark>hidden" in page
    edit_case(case, reproducers.from_command("swapped"), CaseOptions(), "someone", approved=False)
    assert "has changed" in maintainer.is_refused(ISSUE + "approve/", **filled_in(page, ISSUE + "approve/"))
    maintainer.does(ISSUE + "approve/", **filled_in(maintainer.read(ISSUE + "approval/"), ISSUE + "approve/"))
    assert Case.objects.get().approved


def test_a_pull_requests_head_is_approved_and_its_runs_are_charted(world, maintainer):
    case = world.case("dense")
    actions.link_upstream(case.issue, "acme/kernels", 7, "tests", is_pull_request=True)
    world.revisions.append(Revision.objects.create(project=world.project, name="a" * 40))
    Issue.objects.update(pull_head=world.revisions[-1])
    maintainer.does(ISSUE + "approve/", **filled_in(maintainer.read(ISSUE + "approval/"), ISSUE + "approve/"))
    world.record(case, wrong())
    assert verdict(maintainer).sentence == "Not closing because it is a pull request and 1 case fails"
    assert maintainer.get(ISSUE).context["chart"]["data"][0]["x"] == ["a" * 10]


def test_a_revision_tells_what_it_changed_and_any_two_compare(world, viewer):
    histories = {"broke": (PASS, None, wrong()), "fixed": (wrong(), PASS), "worse": (wrong(5), wrong(60))}
    histories |= {"changed": (wrong(), CRASH), "same": (PASS, PASS), "not compared": (wrong(),)}
    for name, history in histories.items():
        world.case(name, *history)
    lines = viewer.get("/projects/kernels/revisions/1.5/").context["lines"]
    assert [(line.pair.change, line.case.name) for line in lines] == [(name, name) for name in histories]
    assert len(viewer.get("/projects/kernels/compare/", {"before": "1.5", "after": "1.4"}).context["page"]) == 6
    assert "There is no release 9" in viewer.read("/projects/kernels/compare/", before="9", after="1.4")


def test_an_unchanged_page_is_not_sent_again(transactional_db, world, viewer):
    case = world.case("dense")

    def poll(etag):
        return viewer.get(ISSUE, headers={"HX-Request": "true", "If-None-Match": etag})

    first = poll("")
    second = poll(first["ETag"])
    third = poll(second["ETag"])  # in case a new minute has begun
    assert 304 in (second.status_code, third.status_code)
    world.record(case, wrong())
    assert poll(third["ETag"]).status_code == 200
