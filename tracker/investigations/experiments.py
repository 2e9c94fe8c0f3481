"""Finding by experiment why an ONNX case fails. Nothing here is evidence, and nothing here may hold up closing.

A review orders an experiment for each new failure, and its findings are stored when a runner reports them. A person
may then make a case of the minimal model that it left.
"""

import base64
import io
import json
import logging
import zipfile
from collections import defaultdict
from collections.abc import Iterable

from django.db import transaction
from django.dispatch import receiver

from tracker.base.errors import UserError
from tracker.base.text import clean, to_json
from tracker.issues.cases import CaseOptions, add_cases
from tracker.issues.editing import editing, log_change
from tracker.issues.reproducers import NewReproducer
from tracker.jobs.queue import send_adhoc_runs
from tracker.models import AdhocRun, Attachment, Case, Experiment, Issue, Run
from tracker.models.blobs import LARGEST_IN_DATABASE
from tracker.models.signals import failures_repeated, findings_received, issue_reviewed
from tracker.policy.causes import label_for
from tracker.policy.luck import is_flaky
from tracker.review.cases import CaseReview
from tracker.review.findings import failure_key
from tracker.review.outbox import refresh_dry_run
from workers.protocol import FAILURES, Findings, Outcome, ReproducerKind

log = logging.getLogger(__name__)

SECONDS = 120.0  # for all the experiments on one failure
WHOLE_MODEL_SECONDS = 1800.0  # each of its hundreds of layers is run by itself
MOST_PER_ENVIRONMENT = 3  # a case that reads stray memory fails differently on each revision
STUDIED = FAILURES - {Outcome.TIMEOUT}


@receiver(issue_reviewed)
def order_experiments(issue: Issue, reviews: Iterable[CaseReview], **_: object) -> None:
    if not issue.is_pull_request and (ids := list(filter(None, map(_confirmed_failure, reviews)))):
        _try_to_order(Run.objects.filter(pk__in=ids).defer(*Run.BULKY))


@receiver(failures_repeated)
def order_further_experiments(failures: Iterable[tuple[Case, Run]], **_: object) -> None:
    """A failure that repeats has been confirmed, but its figures may be new."""
    if runs := [run for case, run in failures if _is_a_model(case) and run.outcome in STUDIED]:
        _try_to_order(runs)


def _try_to_order(runs: Iterable[Run]) -> None:
    """Within a review, which a fault here must not undo."""
    try:
        with transaction.atomic():
            _order(list(runs))
    except Exception:
        log.exception("No experiment could be queued.")


def _is_a_model(case: Case) -> bool:
    return case.is_runnable and case.reproducer is not None and case.reproducer.kind == ReproducerKind.ONNX


def _confirmed_failure(review: CaseReview) -> int | None:
    """The run of the newest revision that fails, which was built for it."""
    if not _is_a_model(review.case):
        return None
    failures = [run for run in review.versions.own if run.outcome in STUDIED]
    if not failures or is_flaky(review.evidence):
        return None
    newest = max(failures, key=lambda run: (run.position, run.id))
    alike = [run for run in failures if run.failure == newest.failure]
    return newest.id if any(run.fresh for run in alike[1:]) else None


def _order(runs: list[Run]) -> None:
    earlier = defaultdict(list)
    known = Experiment.objects.filter(case__in={run.case_id for run in runs})
    place, result = ("case", "run__epoch", "run__environment"), ("failure", "adhoc_run__outcome", "run__revision")
    for case, epoch, environment, failure, outcome, revision in known.values_list(*place, *result):
        earlier[case, epoch, environment].append((failure, outcome, revision))
    due = [run for run in runs if _is_new(run, earlier[run.case_id, run.epoch, run.environment_id])]
    adhoc_runs = [_adhoc_run(run) for run in due]
    send_adhoc_runs(adhoc_runs)
    Experiment.objects.bulk_create(
        Experiment(case_id=run.case_id, run=run, failure=failure_key(run), adhoc_run=adhoc_run)
        for run, adhoc_run in zip(due, adhoc_runs, strict=True)
    )


def _is_new(run: Run, earlier: list[tuple[str, str, int]]) -> bool:
    """One that could not run is tried again, but only on another revision."""
    could_not_run = all(
        outcome == Outcome.INCONCLUSIVE and revision != run.revision_id
        for failure, outcome, revision in earlier
        if failure == failure_key(run)
    )
    return could_not_run and len(earlier) < MOST_PER_ENVIRONMENT


def _is_whole_model(run: Run) -> bool:
    return run.case.is_whole_model or Attachment.objects.filter(reproducer=run.reproducer_id).exists()


def _adhoc_run(run: Run) -> AdhocRun:
    return AdhocRun(
        revision_id=run.revision_id,
        environment_id=run.environment_id,
        reproducer_id=run.reproducer_id,
        rtol=run.rtol,
        atol=run.atol,
        criteria=run.criteria,
        timeout=max(WHOLE_MODEL_SECONDS, run.case.timeout) if _is_whole_model(run) else SECONDS,
        is_experiment=True,
    )


@receiver(findings_received)
def record_findings(adhoc_run: AdhocRun, findings: Findings, **_: object) -> None:
    """Within the transaction that stores a batch's results, which a fault here must not undo."""
    try:
        with transaction.atomic():
            _record(adhoc_run.experiment, findings)
    except Exception:
        log.exception("The findings of ad hoc run %s could not be stored", adhoc_run.pk)


def _record(experiment: Experiment, findings: Findings) -> None:
    run = experiment.run
    if experiment.adhoc_run.outcome != run.outcome:  # what was studied is some other failure
        return
    experiment.label = label_for(findings)
    experiment.findings = to_json(findings.model_dump(exclude={"minimal": {"bundle"}}))
    minimal = findings.minimal
    content = base64.b64decode(minimal.bundle, validate=True) if minimal else b""
    experiment.save()
    if minimal and content:
        reference = minimal.reference or "onnx's reference evaluator"  # an older runner has no other
        origin = clean(f"cut from {clean(run.case.name, 100)}, with values from {reference}", 300)
        rtol, atol = _tolerance_in(content)
        new = NewReproducer(ReproducerKind.ONNX, content, tuple(minimal.operators), origin, rtol, atol)
        if len(content) > LARGEST_IN_DATABASE:  # so that the batch's issues are not locked while it is copied
            transaction.on_commit(lambda: _keep_minimal(experiment, new), robust=True)
        else:
            _keep_minimal(experiment, new)
    refresh_dry_run(experiment.case.issue)
    Issue.objects.filter(pk=experiment.case.issue_id).mark_for_review()  # its summary says whether it is rounding


def _tolerance_in(bundle: bytes) -> tuple[float | None, float | None]:
    from workers.harness.onnx_case import SETTINGS  # imports numpy

    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        settings = json.loads(archive.read(SETTINGS)) if SETTINGS in archive.namelist() else {}
    return settings.get("rtol"), settings.get("atol")


def _keep_minimal(experiment: Experiment, new: NewReproducer) -> None:
    new.put_files()
    with transaction.atomic():
        Experiment.objects.filter(pk=experiment.pk).update(minimal=new.store())


@transaction.atomic
def track_minimal(experiment: Experiment, actor: str) -> Case:
    """In a new issue, so that only the original can close its own. It is cut from an approved model, so it may run."""
    experiment = Experiment.objects.select_for_update(no_key=True).get(pk=experiment.pk)
    if experiment.tracked_as:
        return experiment.tracked_as
    if experiment.minimal is None:
        raise UserError("This experiment left no minimal model.")
    original, run = experiment.case, experiment.run
    name = f"{clean(original.name, 480)} (minimal)"
    by_maintainer = run.reproducer is not None and run.reproducer.by_maintainer
    minimal = NewReproducer(ReproducerKind.ONNX, experiment.minimal.blob.read(), never_by_maintainer=not by_maintainer)
    known_bad = run.revision if run.revision.position is not None else None
    # Its outputs are inner tensors of the original, to which that one's criteria do not apply.
    tolerance = run if experiment.minimal.rtol is None else experiment.minimal
    options = CaseOptions(tolerance.rtol, tolerance.atol, original.timeout, known_bad=known_bad)
    issue, [case] = add_cases(original.issue.project, None, {name: minimal}, options, actor)
    log_change(issue, actor, f"Cut from {original} of issue {original.issue.number}")
    with editing(original.issue) as current:
        log_change(current, actor, f"Tracked the minimal model of {original} as issue {issue.number}")
    experiment.tracked_as = case
    experiment.save(update_fields=["tracked_as"])
    return case
