"""What many issues refer to, read in a fraction of the time that `prefetch_related` takes."""

from collections import defaultdict
from collections.abc import Sequence

from tracker.models import Issue, Revision


def attach_revisions(issues: Sequence[Issue], *fields: str) -> None:
    """One query for all the fields."""
    places = [(issue, field, getattr(issue, f"{field}_id")) for issue in issues for field in fields]
    found = Revision.objects.defer(*Revision.BULKY).in_bulk({pk for *_, pk in places if pk})
    for issue, field, pk in places:
        if pk in found:
            setattr(issue, field, found[pk])


def labels_of(issues: Sequence[Issue]) -> defaultdict[int, list[str]]:
    """Their names in order, by issue."""
    uses = Issue.labels.through.objects.filter(issue__in=[issue.pk for issue in issues]).order_by("label__name")
    names = defaultdict(list)
    for issue, name in uses.values_list("issue", "label__name"):
        names[issue].append(name)
    return names
