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
    return reverse(name, args=[record.pk])


def revision_link(project: Project, revision: Revision) -> str:
    return reverse("revision", args=[project.name, revision.name])
