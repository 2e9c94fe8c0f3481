"""Reading an errand's result as one reads a run."""

from tracker.models import Errand, Run
from tracker.scheduling.verdict import NUMERICAL
from workers.protocol import Outcome, Result

CANCELLED = "It was cancelled."


def glance(errand: Errand) -> Run:
    """A run to show, and never to save. The caller knows that the errand's job is gone."""
    if not errand.outcome:
        return Run(revision_id=errand.revision_id, outcome=Outcome.INCONCLUSIVE, reason=CANCELLED)
    result = Result.model_validate(errand.result)
    diagnosis = result.diagnosis if result.outcome in NUMERICAL else None
    return Run(
        revision_id=errand.revision_id,
        outcome=errand.outcome,
        reason=result.reason,
        error_type=result.error_type,
        diagnosis=diagnosis.label if diagnosis else "",
        diagnosis_text=diagnosis.evidence if diagnosis else "",
        log=result.log,
        **(result.figures.model_dump() if result.figures else {}),
    )
