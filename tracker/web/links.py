from functools import cache

from django.db.models import Model
from django.urls import reverse

from tracker.models import Issue, Project, Revision


def link(name: str, record: Model | None = None) -> str:
    """The path of a route that is about this record."""
    match record:
        case None:
            return reverse(name)
        case Issue():
            return reverse(name, args=[record.project.name, record.number])
        case Project():
            return reverse(name, args=[record.name])
    return link_by_id(name, record.pk)


def link_by_id(name: str, pk: int) -> str:
    """A page holds hundreds of these, and `reverse` would be a tenth of its time."""
    return _pattern(name).format(pk)


@cache
def _pattern(name: str) -> str:
    return reverse(name, args=[0]).replace("/0", "/{}")


def revision_link(project: Project, revision: Revision) -> str:
    return reverse("revision", args=[project.name, revision.name])
