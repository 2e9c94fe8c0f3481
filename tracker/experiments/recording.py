"""Keeping what an experiment found."""

import base64
import logging

from django.db import transaction

from tracker.actions.reproducers import Draft
from tracker.experiments.wording import label_for
from tracker.github.outbox import refresh_dry_run
from tracker.models import Errand, Experiment
from tracker.text import clean, to_json
from workers.protocol import Findings, ReproducerKind

log = logging.getLogger(__name__)


def record_findings(errand: Errand, findings: Findings) -> None:
    """Within the transaction that stores a batch's results, which a fault here must not undo."""
    try:
        with transaction.atomic():
            _record(errand.experiment, findings)
    except Exception:
        log.exception("The findings of errand %s could not be stored", errand.pk)


def _record(experiment: Experiment, findings: Findings) -> None:
    run = experiment.run
    if experiment.errand.outcome != run.outcome:  # what was studied is some other failure
        return
    experiment.label = label_for(findings)
    experiment.findings = to_json(findings.model_dump(exclude={"minimal": {"bundle"}}))
    if (minimal := findings.minimal) and minimal.bundle:
        origin = clean(f"cut from {experiment.case}, with values from onnx's reference evaluator", 300)
        content = base64.b64decode(minimal.bundle, validate=True)
        experiment.minimal = Draft(ReproducerKind.ONNX, content, tuple(minimal.operators), origin).store()
    experiment.save()
    refresh_dry_run(experiment.case.issue)
