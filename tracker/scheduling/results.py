"""Turning runners' results into runs."""

from collections.abc import Sequence

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from tracker.experiments.recording import record_findings
from tracker.models import Case, Errand, Issue, Job, Lease, Run
from tracker.models.bulk import insert_all
from tracker.policy.terms import Purpose
from tracker.scheduling.verdict import NUMERICAL, settle
from tracker.text import clean, fit_for_json, to_json
from workers.protocol import Outcome, ReproducerKind, Result

OLD_RUNNER = "The runner is too old to run one revision's tests on another's code. Upgrade it."
READ = (
    *("lease", "errand", "revision", "environment", "purpose", "seed", "tests_from", "original"),
    *(f"case__{field}" for field in ("issue", "epoch", "rtol", "atol", "expect", "reproducer__kind")),
)


def store_results(lease: Lease, results: Sequence[Result]) -> None:
    """Within a transaction. A result whose job is gone was stored before, or is no longer wanted."""
    by_job = {result.job: result for result in results}
    if not by_job:
        return
    jobs = lease.jobs.filter(pk__in=by_job)
    held = _held_with_their_issues(jobs)
    answered = [(held[job_id], result) for job_id, result in by_job.items() if job_id in held]
    runs = [run_of(job, job.case, result, lease.runner.name) for job, result in answered if job.case]
    insert_all(runs)
    errands = {job.errand_id: result for job, result in answered if job.errand_id}
    for errand in Errand.objects.filter(pk__in=errands).select_related("reproducer"):
        _finish(errand, errands[errand.pk])
    jobs.delete()


def _held_with_their_issues(jobs: QuerySet[Job]) -> dict[int, Job]:
    """Holding the issues keeps a review from deciding on half of what is known, and an edit from changing the cases."""
    glimpse = set(jobs.values_list("case__issue", "purpose"))
    routine = all(purpose == Purpose.HEAD for _, purpose in glimpse)
    issues = {issue for issue, _ in glimpse if issue}
    while True:
        with transaction.atomic():
            Issue.objects.filter(pk__in=issues).mark_for_review(routine=routine)
            held = jobs.select_related("case__reproducer").only(*READ).in_bulk()
            needed = {job.case.issue_id for job in held.values() if job.case}
            if needed <= issues:
                return held
            # A case moved while its issue was waited for. Let go, so as to lock them all in order.
            transaction.set_rollback(True)
        issues |= needed


def _finish(errand: Errand, result: Result) -> None:
    if errand.reproducer.kind != ReproducerKind.ONNX:
        result, _ = settle(result, expects=bool(errand.expect))
    errand.outcome, errand.finished_at = result.outcome, timezone.now()
    errand.result = to_json(result.model_dump(exclude={"findings"}))
    errand.save(update_fields=["outcome", "result", "finished_at"])
    if errand.reproducer.needs_reference:
        Issue.objects.filter(pk__in=errand.reproducer.cases.values("issue")).mark_for_review()
    if errand.is_experiment and result.findings:
        record_findings(errand, result.findings)


def run_of(job: Job, case: Case, result: Result, runner_name: str) -> Run:
    rigour, terms = None, job.original or case
    assert terms.reproducer is not None
    if job.tests_from_id and result.tests_digest is None and result.outcome != Outcome.INCONCLUSIVE:
        result = Result(job=job.pk, outcome=Outcome.INCONCLUSIVE, reason=OLD_RUNNER)
    if terms.reproducer.kind != ReproducerKind.ONNX:
        result, rigour = settle(result, expects=bool(case.expect) and not job.original)
    diagnosis = result.diagnosis if result.outcome in NUMERICAL else None
    return Run(
        case_id=case.pk,
        revision_id=job.revision_id,
        environment_id=job.environment_id,
        job_number=job.pk,
        purpose=job.purpose,
        epoch=terms.epoch,
        reproducer_id=terms.reproducer_id,
        rtol=terms.rtol,
        atol=terms.atol,
        seed=job.seed,
        fresh=result.fresh,
        tests_from_id=job.tests_from_id,
        crossed=bool(job.tests_from_id and (result.changed_tests or result.tests_digest is None)),
        tests_digest=result.tests_digest and clean(result.tests_digest, 16),
        changed_tests=[clean(path, 500) for path in result.changed_tests],
        test_diff="" if result.outcome == Outcome.PASS else clean(result.test_diff),
        outcome=result.outcome,
        reason=clean(result.reason, 500),
        error_type=clean(result.error_type, 200),
        exit_status=result.exit_status,
        rigour=rigour,
        diagnosis=clean(diagnosis.label, 40) if diagnosis else "",
        diagnosis_text=clean(diagnosis.evidence, 500) if diagnosis else "",
        seconds=result.seconds,
        runner_name=runner_name,
        fingerprint=fit_for_json(result.fingerprint),
        outputs=fit_for_json([output.model_dump() for output in result.outputs]),
        log=clean(result.log),
        **(result.figures.model_dump() if result.figures else {}),
    )
