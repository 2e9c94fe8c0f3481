"""Making a case of a minimal model."""

from django.db import transaction

from tracker.actions.cases import CaseOptions, add_cases
from tracker.actions.editing import editing, log_change
from tracker.actions.reproducers import Draft
from tracker.errors import UserError
from tracker.models import Case, Experiment
from tracker.text import clean
from workers.protocol import ReproducerKind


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
    is_own = run.reproducer is not None and run.reproducer.by_maintainer
    draft = Draft(ReproducerKind.ONNX, bytes(experiment.minimal.blob.content), is_a_strangers=not is_own)
    known_bad = run.revision if run.revision.position is not None else None
    options = CaseOptions(run.rtol, run.atol, original.timeout, known_bad=known_bad)
    issue, [case] = add_cases(original.issue.project, None, {name: draft}, options, actor)
    log_change(issue, actor, f"Cut from {original} of issue {original.issue.number}")
    with editing(original.issue) as current:
        log_change(current, actor, f"Tracked the minimal model of {original} as issue {issue.number}")
    experiment.tracked_as = case
    experiment.save(update_fields=["tracked_as"])
    return case
