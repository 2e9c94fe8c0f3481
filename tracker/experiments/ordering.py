"""Which failures get an experiment."""

import logging
from collections import defaultdict
from collections.abc import Iterable

from django.db import transaction

from tracker.experiments.failures import failure_key
from tracker.models import Errand, Experiment, Issue, Run
from tracker.policy.luck import is_flaky
from tracker.review.tracks import Track
from tracker.scheduling.queue import send_errands
from workers.protocol import FAILURES, Outcome, ReproducerKind

log = logging.getLogger(__name__)

SECONDS = 120.0  # for all the experiments on one failure
MOST_PER_TRACK = 3  # a case that reads stray memory fails differently on each revision
STUDIED = FAILURES - {Outcome.TIMEOUT}


def order_experiments(issue: Issue, tracks: Iterable[Track]) -> None:
    """Within a review, which a fault here must not undo."""
    try:
        if not issue.is_pull_request and (runs := list(filter(None, map(_confirmed_failure, tracks)))):
            with transaction.atomic():
                _order(issue, runs)
    except Exception:
        log.exception("No experiment could be queued for %s", issue)


def _confirmed_failure(track: Track) -> int | None:
    """The run of the newest revision that fails, which was built for it."""
    case = track.case
    if not (case.is_runnable and case.reproducer and case.reproducer.kind == ReproducerKind.ONNX):
        return None
    failures = [sighting for sighting in track.versions.own if sighting.outcome in STUDIED]
    if not failures or is_flaky(track.evidence):
        return None
    newest = max(failures, key=lambda sighting: (sighting.position, sighting.id))
    alike = [sighting for sighting in failures if sighting.failure == newest.failure]
    return newest.id if any(sighting.fresh for sighting in alike[1:]) else None


def _order(issue: Issue, run_ids: list[int]) -> None:
    earlier = defaultdict(list)
    known = Experiment.objects.filter(case__issue=issue).select_related("run", "errand")
    for each in known.only("case", "failure", "errand__outcome", "run__epoch", "run__environment", "run__revision"):
        earlier[each.case_id, each.run.epoch, each.run.environment_id].append(each)
    runs = Run.objects.filter(pk__in=run_ids).defer(*Run.BULKY).select_related("reproducer")
    due = [run for run in runs if _is_new(run, earlier[run.case_id, run.epoch, run.environment_id])]
    errands = [_errand(run) for run in due]
    send_errands(errands)
    Experiment.objects.bulk_create(
        Experiment(case_id=run.case_id, run=run, failure=failure_key(run), errand=errand)
        for run, errand in zip(due, errands, strict=True)
    )


def _is_new(run: Run, earlier: list[Experiment]) -> bool:
    """One that could not run is tried again, but only on another revision."""
    same = [each for each in earlier if each.failure == failure_key(run)]
    could_not_run = all(
        each.errand.outcome == Outcome.INCONCLUSIVE and each.run.revision_id != run.revision_id for each in same
    )
    return could_not_run and len(earlier) < MOST_PER_TRACK


def _errand(run: Run) -> Errand:
    return Errand(
        revision_id=run.revision_id,
        environment_id=run.environment_id,
        reproducer=run.reproducer,
        rtol=run.rtol,
        atol=run.atol,
        timeout=SECONDS,
        is_experiment=True,
    )
