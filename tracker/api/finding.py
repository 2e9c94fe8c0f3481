"""The records that paths name. Reading never reaches for the network."""

from typing import TypeVar

from django.db.models import Model, QuerySet
from django.http import Http404

from tracker.models import Case, Issue, Project, Revision, Run
from tracker.text import clean

Record = TypeVar("Record", bound=Model)

PROJECT = "projects/{project}"
ISSUE = PROJECT + "/issues/{number}"
REVISION = PROJECT + "/revisions/{revision}"
CASE = "cases/{case}"
RUN = "runs/{run}"


def one(records: QuerySet[Record], **keys: str | int) -> Record:
    if found := records.filter(**{name: clean(key) if isinstance(key, str) else key for name, key in keys.items()})[:1]:
        return found[0]
    raise Http404(f"There is no {records.model._meta.verbose_name} {' '.join(map(str, keys.values()))}.")


def project_at(name: str) -> Project:
    return one(Project.objects.all(), name=name)


def issue_at(project: str, number: int) -> Issue:
    return one(Issue.objects.select_related("project"), project__name=project, number=number)


def revision_at(project: str, name: str) -> Revision:
    return one(Revision.objects.defer(*Revision.BULKY), project__name=project, name=name)


def case_at(pk: int) -> Case:
    return one(Case.objects.select_related("issue__project", "reproducer"), pk=pk)


def run_at(pk: int) -> Run:
    runs = Run.with_reported.select_related("case__issue__project", "revision", "environment", "reproducer")
    return one(runs, pk=pk)
