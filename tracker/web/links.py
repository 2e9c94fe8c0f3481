from functools import cache, lru_cache

from django.db.models import Model
from django.urls import reverse

from tracker.models import Issue, Project, Revision


def link(name: str, record: Model | None = None) -> str:
    """The path of a route that is about this record."""
    match record:
        case None:
            return _path(name)
        case Issue():
            return _path(name, record.project.name, record.number)
        case Project():
            return _path(name, record.name)
    return link_by_id(name, record.pk)


def link_by_id(name: str, pk: int) -> str:
    """A page holds hundreds of these, and `reverse` would be a tenth of its time."""
    return _pattern(name).format(pk)


@cache
def _pattern(name: str) -> str:
    return reverse(name, args=[0]).replace("/0", "/{}")


def revision_link(project: Project, revision: Revision) -> str:
    return _path("revision", project.name, revision.name)


@lru_cache(maxsize=4096)
def _path(name: str, *parts: str | int) -> str:
    return reverse(name, args=parts)
