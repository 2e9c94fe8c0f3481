"""How grave a failure is. A mismatch percent misleads: rounding can touch every element, and a real bug one."""

from django.db import models
from django.db.models import Exists, OuterRef, Q, Subquery, Value, When
from django.db.models.functions import Coalesce, Greatest

from tracker.listing.needs import FAILING
from tracker.models import Case, Standing
from workers.harness.diagnosis.labels import GRAVEST_FIRST, ROUNDING, UNEXPLAINED
from workers.protocol import Outcome

LOOKS_LIKE_ROUNDING = "looks like rounding"
ROUNDING_REACH = 1e-3  # the largest relative difference; about one step of float16 or TF32

# A crash is gravest. An exception or a time-out at least says that it failed, but wrong numbers do not.
MILDEST_FIRST = (
    *(ROUNDING, LOOKS_LIKE_ROUNDING, Outcome.TIMEOUT, Outcome.ERROR),
    *(label for label in reversed(GRAVEST_FIRST) if label != ROUNDING),
    *(Outcome.SHAPE, Outcome.CRASH),
)
RANKS: dict[str, int] = {name: rank for rank, name in enumerate(MILDEST_FIRST, 1)}


def looks_like_rounding(figures: str, outcome: str) -> Q:
    """All that printed figures can suggest. A difference of exactly 1 is more likely a wrong index."""
    # Both bounds, since the databases disagree on where a JSON "inf" sorts among numbers.
    small = Q(**{f"{figures}__max_rel_diff__gt": 0, f"{figures}__max_rel_diff__lte": ROUNDING_REACH})
    whole = Q(**{f"{figures}__max_abs_diff__isnull": False, f"{figures}__max_abs_diff": 1.0})
    return Q(**{f"{figures}__{outcome}": Outcome.MISMATCH}) & small & ~whole


def run_severity() -> models.Case:
    """Of a standing; 0 unless it fails."""
    return models.Case(
        When(~Q(status__in=FAILING), then=0),
        *_by_outcome("run__outcome"),
        *(When(run__diagnosis=label, then=RANKS[label]) for label in GRAVEST_FIRST),
        When(looks_like_rounding("run", "outcome"), then=RANKS[LOOKS_LIKE_ROUNDING]),
        default=RANKS[UNEXPLAINED],
    )


def reported_severity() -> models.Case:
    """Of a case, from its report; 0 once it has run."""
    ran = Standing.objects.filter(case=OuterRef("pk"), run__isnull=False)
    return models.Case(
        When(Q(Exists(ran)) | Q(waived=True) | ~Q(reported__has_key="kind"), then=0),
        *_by_outcome("reported__kind"),
        When(looks_like_rounding("reported", "kind"), then=RANKS[LOOKS_LIKE_ROUNDING]),
        default=RANKS[UNEXPLAINED],
    )


def issue_severity() -> Greatest:
    """That of its gravest case."""
    standings = Standing.objects.filter(case__issue=OuterRef("pk"), required=True).annotate(severity=run_severity())
    cases = Case.objects.filter(issue=OuterRef("pk")).annotate(severity=reported_severity())
    gravest = (each.order_by("-severity").values("severity")[:1] for each in (standings, cases))
    return Greatest(*(Coalesce(Subquery(each), Value(0)) for each in gravest))


def _by_outcome(field: str) -> list[When]:
    return [When(**{field: outcome.value}, then=RANKS[outcome]) for outcome in Outcome if outcome in RANKS]
