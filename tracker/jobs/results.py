"""Storing a runner's results as runs, and marking their issues for review.

The exit status of a script or command never makes a pass alone, so its output is read here too, and may correct it.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from tracker.base.text import clean, to_json
from tracker.jobs.placement import unlocked
from tracker.jobs.verdicts import for_cases, plain_signatures, with_own_checks
from tracker.models import AdhocRun, Case, Issue, Job, Lease, Run
from tracker.models.fields import insert_all
from tracker.models.signals import findings_received
from tracker.policy.checks import Checks
from tracker.policy.evidence import NUMERICAL
from tracker.policy.types import Purpose
from tracker.reports import Failure, ParsedOutput, read_output
from tracker.security.masking import Hide, known_secrets, mask_of
from tracker.security.rewriting import masked
from workers.harness.verdict.conclusion import REFERENCE
from workers.protocol import ADDED_PREFIX, Figures, Outcome, Progress, ReproducerKind, Result

OLD_RUNNER = "The runner is too old to run one revision's tests on another's code. Upgrade it."
MOST_NAMES = 200
COMPILE_ERROR = re.compile(r"^\S+:\d+:\d+: (fatal )?error: .*|undefined reference to .*", re.MULTILINE)
GIVE_EXPECTED_VALUES = ("torch", "tensorflow", "jax", "scipy")
CANNOT_EXECUTE = (126, 127)  # the shell's exit statuses


def store_results(lease: Lease, results: Sequence[Result]) -> None:
    """The caller holds a transaction. A result whose job is gone was stored before, or is no longer wanted."""
    by_job = {result.job: result for result in results}
    if not by_job:
        return
    jobs = lease.jobs.filter(pk__in=by_job)
    held = _lock_and_mark_issues(jobs)
    answered = [(held[job_id], result) for job_id, result in by_job.items() if job_id in held]
    runs = [run_of(job, job.case, result, lease.runner.name) for job, result in answered if job.case]
    insert_all(runs)
    adhoc_runs = {job.adhoc_run_id: result for job, result in answered if job.adhoc_run_id}
    if adhoc_runs:  # No issue's lock guards these, so somebody may be deleting them. Those are left to go.
        kept = set(unlocked(jobs.exclude(adhoc_run=None)).values_list("adhoc_run", flat=True))
        jobs = jobs.exclude(adhoc_run__in=adhoc_runs.keys() - kept)
        adhoc_runs = {pk: result for pk, result in adhoc_runs.items() if pk in kept}
    for adhoc_run in AdhocRun.objects.filter(pk__in=adhoc_runs).select_related("reproducer"):
        _store_adhoc_result(adhoc_run, adhoc_runs[adhoc_run.pk], lease.runner.name)
    jobs.delete()


def _lock_and_mark_issues(jobs: QuerySet[Job]) -> dict[int, Job]:
    """Returns the jobs by id, as they are once their issues are locked.

    The lock keeps a review from deciding on half of what is known, and an edit from changing the cases.
    """
    pending = set(jobs.values_list("case__issue", "purpose"))
    routine = all(purpose == Purpose.HEAD for _, purpose in pending)
    issues = {issue for issue, _ in pending if issue}
    while True:
        with transaction.atomic():
            Issue.objects.filter(pk__in=issues).mark_for_review(routine=routine)
            held = jobs.select_related("case__reproducer").in_bulk()
            needed = {job.case.issue_id for job in held.values() if job.case}
            if needed <= issues:
                return held
            # A case moved while its issue was waited for. Let go, so as to lock them all in order.
            transaction.set_rollback(True)
        issues |= needed


def run_of(job: Job, case: Case, result: Result, runner_name: str) -> Run:
    """An unsaved run."""
    checks, test = None, job.original or case
    assert test.reproducer is not None
    if job.tests_from_id and result.tests_digest is None and result.outcome != Outcome.INCONCLUSIVE:
        result = Result(job=job.pk, outcome=Outcome.INCONCLUSIVE, reason=OLD_RUNNER)
    if test.reproducer.kind != ReproducerKind.ONNX:
        result, checked = _corrected(result, expects=bool(case.expect) and not job.original)
        result, checked = for_cases(result, checked, [case], job.environment_id)
        checks = to_json(asdict(checked))
    diagnosis = result.diagnosis if result.outcome in NUMERICAL else None
    return Run(
        case_id=case.pk,
        revision_id=job.revision_id,
        environment_id=job.environment_id,
        job_number=job.pk,
        purpose=job.purpose,
        epoch=test.epoch,
        reproducer_id=test.reproducer_id,
        rtol=test.rtol,
        atol=test.atol,
        criteria=test.criteria,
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
        checks=checks,
        diagnosis=clean(diagnosis.label, 40) if diagnosis else "",
        diagnosis_text=clean(diagnosis.evidence, 500) if diagnosis else "",
        seconds=result.seconds,
        runner_name=runner_name,
        fingerprint=to_json(result.fingerprint),
        outputs=to_json([output.model_dump() for output in result.outputs]),
        log=clean(result.log),
        **(result.figures.model_dump() if result.figures else {}),
    )


def _store_adhoc_result(adhoc_run: AdhocRun, result: Result, runner_name: str) -> None:
    if adhoc_run.reproducer.kind != ReproducerKind.ONNX:
        result, checks = _corrected(result, expects=bool(adhoc_run.expect))
        result, checks = for_cases(result, checks, adhoc_run.reproducer.cases.all(), adhoc_run.environment_id)
        adhoc_run.checks = to_json(asdict(checks))
    adhoc_run.outcome, adhoc_run.runner_name, adhoc_run.finished_at = result.outcome, runner_name, timezone.now()
    adhoc_run.result = to_json(result.model_dump(exclude={"findings"}))
    adhoc_run.save(update_fields=["outcome", "result", "checks", "runner_name", "finished_at"])
    if adhoc_run.reproducer.needs_reference or adhoc_run.checks_reference:
        Issue.objects.filter(pk__in=adhoc_run.reproducer.cases.values("issue")).mark_for_review()
    if adhoc_run.is_experiment and result.findings:
        findings_received.send(AdhocRun, adhoc_run=adhoc_run, findings=result.findings)


def _corrected(result: Result, expects: bool) -> tuple[Result, Checks]:
    """The result as the output corrects it, and how much the run checked."""
    parsed = read_output(result.log)
    if result.basis or result.inferred:
        result = with_own_checks(result, parsed, expects)
    outputs = sorted(result.outputs, key=lambda output: output.place)  # xdist runs tests in any order
    checks = Checks(
        assertions=result.assertions,
        tests_run=None if "SUBFAIL" in result.log else parsed.tests_run,  # pytest counts subtests that fail
        tests_skipped=parsed.tests_skipped,
        tolerances=[(output.rtol or 0.0, 0.0 if output.scaled else output.atol or 0.0) for output in outputs],
        places=[output.place for output in outputs if output.place],
        types=[output.dtype for output in outputs],
        sizes=[output.figures.total if output.figures else None for output in outputs],
        failed=_listed([failure.test for failure in parsed.failures if failure.test], result.log),
        passed=_listed(parsed.passed, result.log),
        comparisons=result.comparisons,
        on_fallback=bool(result.missing_provider),
        also=plain_signatures(result, parsed),
        helpers=_helpers(result),
    )
    corrected = result.model_copy(update=_corrections(result, parsed, expects))
    if corrected.outcome != result.outcome and result.outcome == Outcome.PASS:  # the log decided, and not the basis
        corrected.basis = ""
    return corrected, replace(checks, basis=corrected.basis)


def _helpers(result: Result) -> list[str]:
    uses_evaluator = result.basis == REFERENCE or "onnx.reference" in result.fingerprint
    names = [*GIVE_EXPECTED_VALUES, *(["onnx"] if uses_evaluator else [])]
    return [f"{name} {version}" for name in names if (version := result.fingerprint.get(ADDED_PREFIX + name))]


def _listed(tests: list[str], log: str) -> list[str]:
    """Empty where the names would mislead: ctest shows the tests within a program only when they fail."""
    return [] if len(tests) > MOST_NAMES or "tests failed out of" in log else sorted(tests)


def _corrections(result: Result, parsed: ParsedOutput, expects: bool) -> dict[str, Any]:
    if result.inferred:
        return {}
    if result.outcome in NUMERICAL and not result.error_type and parsed.failures:
        return {"error_type": parsed.failures[0].error_type}
    if result.outcome not in (Outcome.PASS, Outcome.ERROR):
        return {}
    # A command that compiles its test exits as a failing test does, if the test does not fit this code.
    if result.changed_tests and result.outcome == Outcome.ERROR and (line := COMPILE_ERROR.search(result.log)):
        return {"error_type": "CompileError", "reason": line[0]}
    if parsed.failures:
        return _from_failure(result, min(parsed.failures, key=lambda failure: failure.kind not in NUMERICAL))
    if result.exit_status in CANNOT_EXECUTE:
        return {"error_type": result.error_type or "CommandNotFound"}
    # Some frameworks exit non-zero when they find no tests.
    if parsed.nothing_ran and not result.error_type:
        return {"outcome": Outcome.SKIPPED, "reason": parsed.nothing_ran}
    if result.outcome == Outcome.ERROR:
        return {}
    if expects and not result.expect_found:
        return {"outcome": Outcome.SKIPPED, "reason": "The output lacks the expected pattern."}
    return {"figures": result.figures or (_figures(parsed.figures) if parsed.figures else None)}


def _from_failure(result: Result, failure: Failure) -> dict[str, Any]:
    numerical = failure.kind in NUMERICAL
    missing = "CommandNotFound" if failure.message == "ctest: Not Run" else ""
    return {
        "outcome": Outcome(failure.kind),
        "reason": failure.message or result.reason,
        "error_type": result.error_type or failure.error_type or missing,
        "figures": _figures(failure) if numerical else result.figures,
    }


def _figures(printed: object) -> Figures:
    return Figures(**{name: getattr(printed, name, None) for name in Figures.model_fields})


def masked_progress(progress: Progress) -> Progress:
    """A runner masks only the secrets of the environment that it serves. The tracker knows them all, old ones too."""
    if not (progress.build or progress.results) or not (secrets := known_secrets()):
        return progress
    hide = mask_of(secrets).text
    build = progress.build and progress.build.model_copy(update={"log": hide(progress.build.log)})
    return progress.model_copy(
        update={"build": build, "results": [_masked_result(each, hide) for each in progress.results]}
    )


def _masked_result(result: Result, hide: Hide) -> Result:
    hidden = _masked(result, hide)
    if hidden.log == result.log or result.exit_status is None:
        return hidden
    # A secret may be a word or a figure that the verdict is read from. Then it is read before the log is masked.
    before, after = (_corrected(each, expects=False)[0] for each in (result, hidden))
    is_same = all(getattr(before, name) == getattr(after, name) for name in ("outcome", "error_type", "figures"))
    return hidden if is_same else _masked(before, hide)


def _masked(result: Result, hide: Hide) -> Result:
    return Result.model_validate(masked(result.model_dump(), hide))
