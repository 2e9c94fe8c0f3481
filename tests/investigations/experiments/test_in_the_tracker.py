import io
import zipfile

import onnx
import pytest
from django.urls import set_urlconf

from tests.api.world import Caller
from tests.investigations.experiments.models import BACKEND_FILES, argmax_case, deep_case, run_planted
from tests.support import GOOD
from tests.web.world import MARKUP, Visitor, World, wrong
from tracker.investigations import experiments
from tracker.issues import actions, people, reproducers
from tracker.issues.cases import CaseOptions, add_cases
from tracker.models import AdhocRun, Environment, Experiment, Job, Run
from tracker.ops.status import project_status
from tracker.review.comments import explain
from tracker.review.issue import review_issue
from workers.protocol import Attribute, Findings, Minimal


@pytest.mark.slow
def test_a_fault_among_122_nodes_is_cut_down_to_two_and_told_everywhere(repository, track, tmp_path):
    bad = repository.commit(GOOD, BACKEND_FILES)
    tracked = track(environment=Environment(backend="planted"))
    folders = [deep_case(tmp_path / "deep"), argmax_case(tmp_path / "argmax", [[2, 2], [3, 10]])]
    by_name = {folder.name: reproducers.from_onnx(folder) for folder in folders}
    issue, (deep, argmax) = add_cases(tracked.project, 1, by_name, CaseOptions(), "tests")
    tracked.verify()

    cases = project_status(tracked.project)["issues"][0]["cases"]
    [reduced], [dropped] = (case["experiments"] for case in cases)
    assert (reduced["revision"], reduced["label"], reduced["nodes"]) == (bad, "faulty-node", 122)
    assert (reduced["first_diverging"], reduced["minimal_nodes"]) == (
        {"index": 66, "operator": "Sub", "name": "v66"},
        2,
    )
    assert dropped["attributes"] == [{"operator": "ArgMax", "name": "select_last_index"}]
    assert {run["diagnosis"] for run in cases[1]["runs"]} == {"ignored-attribute"}

    triager = Visitor("triager")
    api = Caller(people.add_api_token(triager.person, "tests")[1])
    assert api("GET", f"cases/{argmax.pk}")["experiments"] == [dropped]
    assert api("GET", f"runs/{dropped['run']}")["diagnosis_text"] == dropped["text"]
    assert api.items(f"cases/{argmax.pk}/runs?outcome=mismatch")[0]["diagnosis"] == "ignored-attribute"
    for path in (issue.get_absolute_url(), f"/cases/{deep.pk}/", f"/runs/{reduced['run']}/"):
        assert "a model of 2 nodes still fails" in triager.read(path)
    download = triager.get(f"/experiments/{reduced['id']}/minimal/").content
    model = onnx.ModelProto.FromString(zipfile.ZipFile(io.BytesIO(download)).read("model.onnx"))
    onnx.checker.check_model(model, full_check=True)
    assert [node.op_type for node in model.graph.node] == ["Abs", "Sub"]

    triager.does(f"/experiments/{reduced['id']}/minimal/track/")
    assert api("POST", f"experiments/{reduced['id']}/minimal/track")["issue"] == 2
    assert (tracked.project.issues.count(), issue.cases.count()) == (2, 2)
    minimal = tracked.issue(2).cases.get()
    assert (minimal.is_runnable, minimal.known_bad.name, bytes(minimal.reproducer.blob.content)) == (
        True,
        bad,
        download,
    )
    assert [run_planted(download, faulty)["outcome"] for faulty in (True, False)] == ["mismatch", "pass"]


@pytest.fixture
def world(db):
    return World()


@pytest.fixture
def case(world, tmp_path):
    reproducer = reproducers.from_onnx(argmax_case(tmp_path / "case", [[2, 2], [3, 10]]))
    return add_cases(world.project, 1, {"argmax": reproducer}, CaseOptions(), "tests")[1][0]


def adhoc_runs_after(world, case, result, times=2):
    world.release()
    world.record(case, result, times=times)
    review_issue(case.issue_id)
    return AdhocRun.objects.count()


def test_a_failure_gets_one_experiment_once_it_is_confirmed(world, case):
    assert adhoc_runs_after(world, case, wrong(), times=1) == 0
    assert adhoc_runs_after(world, case, wrong()) == 1
    assert adhoc_runs_after(world, case, wrong(diff=0.500001)) == 1
    assert [adhoc_runs_after(world, case, wrong(diff=diff)) for diff in (1, 2, 3)] == [2, 3, 3]


def test_one_that_could_not_run_is_tried_again_on_a_later_revision(world, case):
    adhoc_runs_after(world, case, wrong())
    AdhocRun.objects.update(outcome="inconclusive")
    review_issue(case.issue_id)
    assert (AdhocRun.objects.count(), adhoc_runs_after(world, case, wrong())) == (1, 2)


def test_a_case_fixed_at_the_head_is_studied_where_it_failed_and_does_not_wait_for_that(world, case, request):
    actions.link_upstream(case.issue, "acme/kernels", 5, "tests")
    world.fix(case)
    review_issue(case.issue_id)
    adhoc_run = AdhocRun.objects.get()
    assert (case.issue.is_open, adhoc_run.revision) == (False, world.revisions[-2])
    adhoc_run.outcome = "mismatch"
    set_urlconf("tracker.api.runner")  # as when a runner reports to `verify`
    request.addfinalizer(lambda: set_urlconf(None))
    experiments.record_findings(adhoc_run, Findings(attributes=[Attribute(operator="LSTM", name="layout")]))
    assert "once `layout` of `LSTM` is dropped" in case.issue.outgoing.get().body
    runs = project_status(world.project)["issues"][0]["cases"][0]["runs"]
    assert {(run["outcome"], run["diagnosis"]) for run in runs} == {("pass", None), ("mismatch", "ignored-attribute")}


def test_commands_and_time_outs_get_none(world, case):
    assert adhoc_runs_after(world, world.case("command"), wrong()) == 0
    assert adhoc_runs_after(world, case, {"outcome": "timeout"}) == 0


def test_a_fault_in_ordering_leaves_the_review_whole(world, case, monkeypatch, caplog):
    monkeypatch.setattr(experiments, "failure_key", None)
    assert adhoc_runs_after(world, case, wrong()) == 0
    assert "No experiment could be queued" in caplog.text
    assert Job.objects.filter(case=case).exists()


def test_findings_are_kept_only_whole_and_for_the_same_failure_and_stay_text(world, case):
    adhoc_runs_after(world, case, wrong())
    attributes = [Attribute(operator="@everyone", name=MARKUP)]

    def label_after(outcome, **found):
        AdhocRun.objects.update(outcome=outcome)
        experiments.record_findings(AdhocRun.objects.get(), Findings(attributes=attributes, **found))
        return Experiment.objects.get().label

    assert label_after("crash") == ""
    assert label_after("mismatch", minimal=Minimal(nodes=1, operators=[], bundle="not base64")) == ""
    assert label_after("mismatch", optimizer=True) == "optimizer"
    assert "@everyone" not in explain(case.issue) and "`<b>bold" in explain(case.issue)
    assert "<b>" not in Visitor("viewer").read(case.issue.get_absolute_url())
    Run.objects.update(voided=True)
    assert explain(case.issue) == ""
