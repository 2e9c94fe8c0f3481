"""Cases with criteria or another reference: where that is made, what they run on, and what their passes prove."""

from datetime import timedelta

import pytest
from django.utils import timezone

from tests.investigations.experiments.models import argmax_case
from tests.support import reasons
from tests.web.world import PASS, Visitor, World, wrong
from tracker.base.criteria import parse_criteria
from tracker.base.errors import UserError
from tracker.issues import cases, reproducers
from tracker.issues.model_setup import setup_from_paths
from tracker.issues.projects import update_environment
from tracker.jobs import polling
from tracker.jobs.claims import claim
from tracker.jobs.fleet import queues, take_heartbeat
from tracker.jobs.results import store_results
from tracker.models import AdhocRun, Build, Job, Lease, Reproducer, Run, Token
from tracker.review.issue import review_due, review_issue
from workers.protocol import Claim, Confinement, Figures, Heartbeat, Output, Result


@pytest.fixture
def world(db):
    return World()


@pytest.fixture
def add(world, tmp_path):
    """With `made`, the case's own outputs stand for those that a runner would make."""
    folder = argmax_case(tmp_path / "case", [[2, 2], [3, 10]])

    def add(against=None, made=True, **limits):
        setup = setup_from_paths(world.project, against, None, None)
        new = reproducers.from_onnx(folder) if made else reproducers.from_onnx(folder, setup=setup)
        options = cases.CaseOptions(criteria=parse_criteria(**limits))
        _, [case] = cases.add_cases(world.project, 1, {"model": new}, options, "tests")
        if made and against:
            Reproducer.objects.update(against=setup.against.model_dump())
            case.refresh_from_db()
        return case

    return add


def take(world, environment=0, **more):
    more.setdefault("runs_whole_models", True)
    return claim(Claim(runner="box", environment=world.environments[environment].pk, **more), Token())


def answer(batch, outcome, **fields):
    lease = Lease.objects.get(pk=batch.lease)
    store_results(lease, [Result(job=job.id, outcome=outcome, fresh=job.fresh, **fields) for job in batch.jobs])
    lease.delete()


def play(world, result_at):
    """Reviews and answers until nothing is due."""
    while (review_due(world.project.issues.all()), batch := take(world))[1]:
        answer(batch, **result_at(batch.source.revision, batch.jobs[0]))
    return world.project.issues.get()


def by_cosine(cosines):
    def result_at(revision, job):
        figures = Figures(cosine=cosines.get(revision, 1), mismatched=5, total=10, max_abs_diff=0.1)
        outcome = "pass" if figures.cosine >= (job.criteria.min_cosine or 1) else "mismatch"
        output = Output(name="y", outcome=outcome, dtype="float32", figures=figures)
        return {"outcome": outcome, "figures": figures, "outputs": [output]}

    return result_at


@pytest.mark.slow
def test_each_release_gets_a_run_though_no_bisection_needs_it(world, add):
    case = add(min_cosine=0.99)
    always_wrong = by_cosine({f"1.{at}": 0.5 for at in range(8)})
    assert play(world, always_wrong).settled_under
    assert len({run.revision for run in case.runs.all()}) == 6 and case.runs.filter(purpose="history").exists()
    world.release(), world.release()
    world.project.issues.all().mark_for_review(routine=True)
    play(world, always_wrong)
    assert case.runs.get(revision__name="1.6").criteria == {"min_cosine": 0.99, "elementwise": False}


@pytest.mark.slow
def test_an_old_release_that_cannot_load_the_model_is_not_its_bug(world, add):
    add(min_cosine=0.99)
    unloadable = {"outcome": "error", "error_type": "Fail"}
    issue = play(world, lambda revision, job: unloadable if revision < "1.3" else by_cosine({})(revision, job))
    assert reasons(issue) == ["never_failed"]


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"min_cosine": 0.9}, {"min_cosine": 0.9, "mask": "x"}])
def test_a_pass_that_a_change_of_criteria_may_have_made_is_no_fix(world, add, change):
    case, cosines = add(min_cosine=0.99), {"1.4": 0.5, "1.5": 0.95}
    assert reasons(play(world, by_cosine(cosines))) == ["failing"]
    cases.change_tolerance(case, None, None, "int8", "ana", parse_criteria(**change))
    assert case.epoch == 1 and "from cosine at least 0.99 to cosine at least 0.9" in case.issue.events.last().text
    assert reasons(play(world, by_cosine(cosines))) == ["tolerance_changed"]
    world.release()
    world.project.issues.all().mark_for_review(routine=True)
    assert reasons(play(world, by_cosine(cosines))) == ["tolerance_changed"] * ("mask" in change)


@pytest.mark.slow
def test_a_closed_issue_is_still_held_to_its_first_criteria(world, add):
    case, cosines = add(min_cosine=0.99), {"1.3": 0.5, "1.6": 0.95}
    assert play(world, by_cosine(cosines)).fixed_by.name == "1.4"
    cases.change_tolerance(case, None, None, "int8", "ana", parse_criteria(min_cosine=0.9))
    assert play(world, by_cosine(cosines)).resolution == "fixed"
    world.release()
    world.project.issues.all().mark_for_review(routine=True)
    assert reasons(play(world, by_cosine(cosines))) == ["reproducer_changed"]


def test_criteria_that_set_a_tolerance_aside_are_a_change_even_before_any_run(add):
    add()
    assert add(min_cosine=0.5).first_tolerance == [1e-3, 1e-7, None]


@pytest.mark.parametrize(
    ("against", "blockers"),
    [
        ("revision:1.5", ["own_reference"]),
        ("backend:onnxruntime:cpu", ["own_reference"]),
        ("revision:1.2", []),
        ("backend:openvino", []),
    ],
)
def test_coming_to_agree_with_itself_is_no_fix(world, add, against, blockers):
    case = add(against)
    world.fix(case)
    assert reasons(case.issue) == blockers and case.issue.is_open == bool(blockers)
    world.release()
    world.record(case, PASS)
    assert reasons(case.issue) in (blockers, ["checking"]) and case.issue.is_open == bool(blockers)


def test_an_experiment_gets_the_reference_and_time_for_a_whole_model(world, add):
    case = add("revision:1.2", min_snr=30)
    world.record(case, wrong())
    Run.objects.update(criteria=case.criteria)
    review_issue(case.issue_id)
    Job.objects.exclude(case=None).delete()
    batch = take(world)
    [job] = batch.jobs
    assert (batch.source.revision, job.against.source.revision) == ("1.5", "1.2")
    assert (job.experiment, job.criteria.min_snr, job.timeout) == (True, 30, 1800)


@pytest.mark.parametrize("need", ["criteria", "against", "options", "files"])
def test_an_old_runner_gets_no_job_that_it_would_misjudge(world, add, need):
    case = add("unoptimized" if need == "against" else None, min_cosine=0.9 if need == "criteria" else None)
    update_environment(world.environments[0], options={"a": "b"} if need == "options" else {})
    if need == "files":
        case.reproducer.attachments.create(path="model.onnx", blob=case.reproducer.blob, size=1)
    review_issue(case.issue_id)
    beat = Heartbeat(runner="box", environments=["kernels/local"], slots=1, confinement=Confinement(method="landlock"))
    take_heartbeat(beat, Token())
    assert take(world, runs_whole_models=False) is None and "too old for criteria" in queues()[0].trouble
    take_heartbeat(beat.model_copy(update={"runs_whole_models": True}), Token())
    assert take(world) and queues()[0].trouble == ""


def attempts(world, case, **result):
    tried = []
    while (review_issue(case.issue_id), batch := take(world))[1]:
        tried.append(batch.source.revision)
        answer(batch, **result)
    return tried


def test_a_reference_steps_back_from_a_tip_that_does_not_build_or_refuses_it(world, add):
    case = add("unoptimized", made=False)
    Build.objects.create(
        revision=world.revisions[5], environment=world.environments[0], succeeded=False, finished_at=timezone.now()
    )
    assert attempts(world, case, outcome="unsupported", reason="no such <b>kernel") == ["1.4", "1.3", "1.2"]
    cause = "none can be made: no such <b>kernel. It was tried on 1.4 (local), 1.3 (local), 1.2 (local)."
    assert case.issue.blockers.get().text.endswith(cause)
    assert "no such &lt;b&gt;kernel" in Visitor("viewer").read(f"/cases/{case.pk}/")
    Visitor("triager").does(f"/cases/{case.pk}/recheck/")
    assert attempts(world, case, outcome="inconclusive", reason="The disk is full.") == ["1.4"]
    assert "could not be made: The disk is full" in case.issue.blockers.get().text
    AdhocRun.objects.filter(outcome="inconclusive").update(outcome="unsupported")
    update_environment(world.environments[0], device="cuda")
    assert attempts(world, case, outcome="inconclusive") == ["1.4"]


def test_a_named_revision_makes_the_reference_and_no_other_does(world, add):
    case = add("revision:v1.2", made=False)
    assert attempts(world, case, outcome="unsupported") == ["1.2"]
    cases.change_tolerance(case, None, None, "it varies", "ana", parse_criteria(min_cosine=0.9))
    review_issue(case.issue_id)
    assert take(world).jobs[0].criteria.min_cosine == 0.9  # which it may meet from run to run


def test_an_environment_without_options_makes_the_reference(db, world, add):
    world.environments.append(world.project.environments.create(name="plain"))
    update_environment(world.environments[0], options={"INFERENCE_PRECISION_HINT": "f16"})
    review_issue(add("unoptimized", made=False).issue_id)
    assert AdhocRun.objects.get().environment.name == "plain"


def test_two_projects_never_share_a_runtimes_reference(world, tmp_path):
    folder = argmax_case(tmp_path / "case", [[2, 2], [3, 10]])
    setups = [setup_from_paths(each.project, "unoptimized", None, None) for each in (world, World("other"))]
    assert len({reproducers.from_onnx(folder, setup=setup).digest for setup in setups}) == 2


def test_criteria_must_fit_the_reproducer(world, add):
    with pytest.raises(UserError, match="the model's inputs are: x"):
        add("unoptimized", made=False, mask="attention_mask")
    case = add(min_cosine=0.9)
    with pytest.raises(UserError, match="the model's outputs are: y"):
        cases.change_tolerance(case, None, None, "why", "ana", parse_criteria(tolerances=["logits=atol:1"]))
    cases.edit_case(case, reproducers.from_command("true"), cases.CaseOptions(), "ana")
    assert case.criteria is None
    with pytest.raises(UserError, match="are for ONNX models"):
        cases.change_tolerance(case, None, None, "why", "ana", parse_criteria(min_snr=3))


@pytest.mark.parametrize(("mismatched", "used", "reason"), [(0, 2, "failing"), (9, 0.5, "failing_differently")])
def test_beside_a_misshapen_output_the_criteria_say_whether_another_shows_the_bug(world, add, mismatched, used, reason):
    case = add(min_cosine=0.9)
    misshapen = {"outcome": "shape", "mismatched": mismatched, "tolerance_used": used, "criteria": case.criteria}
    world.record(case, wrong(), misshapen)
    assert reasons(case.issue) == [reason]
    assert ("mismatch" in case.runs.filter(outcome="shape").first().signatures) == (reason == "failing")


@pytest.mark.slow
def test_a_limit_that_was_tightened_and_then_loosened_makes_no_fix(world, add):
    case, results = add(min_cosine=0.9), by_cosine({"1.4": 0.5, "1.5": 0.995})
    for least, blockers in ((0.999, ["failing"]), (0.99, ["tolerance_changed"])):
        cases.change_tolerance(case, None, None, "why", "ana", parse_criteria(min_cosine=least))
        assert reasons(play(world, results)) == blockers
    assert not case.issue.events.filter(kind="closed")


def test_one_outputs_own_limit_leaves_rtol_and_atol_in_force(add):
    case = add(rtol=0.1, min_cosine=0.9)
    cases.change_tolerance(case, None, None, "why", "ana", parse_criteria(tolerances=["y=min-cosine:0.99"]))
    assert case.criteria == {"min_cosine": 0.9, "outputs": {"y": {"min_cosine": 0.99}}}


@pytest.mark.slow
def test_a_limit_that_is_tightened_before_the_reference_is_made_lets_the_issue_close(world, add, tmp_path):
    case = add("backend:openvino", made=False, min_cosine=0.9)
    cases.change_tolerance(case, None, None, "why", "ana", parse_criteria(min_cosine=0.99))
    Reproducer.objects.filter(pk=case.reproducer_id).update(completed=reproducers.from_onnx(tmp_path / "case").store())
    assert play(world, by_cosine({"1.4": 0.5})).resolution == "fixed"


def test_a_reference_that_gave_no_answer_is_tried_again_with_no_new_revision(world, add):
    case = add("unoptimized", made=False)
    attempts(world, case, outcome="inconclusive")
    AdhocRun.objects.update(finished_at=timezone.now() - timedelta(minutes=2))
    polling._retry_what_waits(world.project)
    review_due(world.project.issues.all())
    assert take(world).jobs[0].reference


@pytest.mark.slow
def test_a_check_of_the_reference_that_cannot_be_made_says_so_and_can_be_asked_for_again(world, add):
    case, results = add("unoptimized"), by_cosine({f"1.{at}": 0.5 for at in range(5)})
    Reproducer.objects.update(against={"kind": "unoptimized", "project": world.project.pk})
    no_answer = {"outcome": "inconclusive", "reason": "No wheel."}
    issue = play(world, lambda revision, job: no_answer if job.checks_reference else results(revision, job))
    assert issue.blockers.get().text.endswith("could not be checked on 1.4 (local): inconclusive: No wheel.")
    cases.recheck(case.issue, "ana")
    assert play(world, lambda at, job: {"outcome": "pass"} if job.checks_reference else results(at, job)).fixed_by


@pytest.mark.parametrize(("result", "first_mask"), [({"outcome": "inconclusive"}, None), (wrong(), "x")])
def test_a_mask_that_gave_no_verdict_can_be_mended(world, add, result, first_mask):
    case = add(min_cosine=0.9, mask="x")
    world.record(case, result)
    cases.change_tolerance(case, None, None, "all zeros", "ana", parse_criteria(min_cosine=0.5, mask=""))
    assert (case.first_tolerance[2].get("mask"), case.first_tolerance[2]["min_cosine"]) == (first_mask, 0.9)


def test_a_case_with_no_evidence_is_told_of_by_its_newest_revision(world, add):
    add(min_cosine=0.9)
    assert "gave no evidence on 1.5" in play(world, lambda *_: {"outcome": "inconclusive"}).blockers.get().text
