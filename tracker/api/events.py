from datetime import datetime

from django.db.models import QuerySet
from ninja import Query, Router, Schema
from pydantic import AliasChoices, AliasPath, Field

from tracker.actions import triage
from tracker.api.auth import READ, TRIAGE, Request
from tracker.api.fields import Input, Logged, Redacted, Sentence
from tracker.api.finding import ISSUE, REVISION, issue_at, revision_at
from tracker.api.paging import Page, Paged, Paging
from tracker.models import Event, Outgoing

router = Router(tags=["History"])

READ_OF_AN_EVENT = (
    *("id", "kind", "text", "actor", "run_id", "created_at"),
    *("issue__number", "issue__project__name", "revision__name"),
)


def _related(lookup: str) -> AliasChoices:
    """Of a list's row, or of a whole event."""
    return AliasChoices(lookup, AliasPath(*lookup.split("__")))


class EventOut(Schema):
    id: int
    project: str = Field(validation_alias=_related("issue__project__name"))
    issue: int = Field(validation_alias=_related("issue__number"))
    kind: Event.Kind
    text: Sentence
    actor: str = Field(description="Empty when Allclose itself acted.")
    run: int | None = Field(alias="run_id")
    revision: str | None = Field(None, validation_alias=_related("revision__name"))
    created_at: datetime


class OutgoingOut(Schema):
    event: int = Field(alias="event_id")
    repository: str
    number: int
    action: Outgoing.Action
    state: str = Field(json_schema_extra={"enum": list(Outgoing.State.values)})
    body: Redacted
    error: Logged
    created_at: datetime


class Note(Input):
    text: str


def _page(request: Request, paging: Paging, events: QuerySet[Event], kind: Event.Kind | None) -> Paged:
    events = events.filter(kind=kind) if kind else events
    return paging.by_key(request, events.values_list(*READ_OF_AN_EVENT, named=True), "-id")


@router.get("events", auth=READ, response=Page[EventOut])
def list_events(request: Request, paging: Query[Paging], kind: Event.Kind | None = None) -> Paged:
    """Of all issues, newest first."""
    return _page(request, paging, Event.objects.all(), kind)


@router.get(ISSUE + "/events", auth=READ, response=Page[EventOut])
def list_issue_events(
    request: Request, project: str, number: int, paging: Query[Paging], kind: Event.Kind | None = None
) -> Paged:
    """Newest first."""
    return _page(request, paging, issue_at(project, number).events.all(), kind)


@router.get(REVISION + "/events", auth=READ, response=Page[EventOut])
def list_revision_events(
    request: Request, project: str, revision: str, paging: Query[Paging], kind: Event.Kind | None = None
) -> Paged:
    """Newest first."""
    return _page(request, paging, revision_at(project, revision).events.all(), kind)


@router.post(ISSUE + "/notes", auth=TRIAGE, response={201: EventOut})
def add_note(request: Request, project: str, number: int, body: Note) -> Event:
    return triage.note(issue_at(project, number), body.text, request.auth.name)


@router.get(ISSUE + "/outgoing", auth=READ, response=Page[OutgoingOut])
def list_outgoing(request: Request, project: str, number: int, paging: Query[Paging]) -> Paged:
    """What was sent upstream, waits to be, or would have been but for a dry run."""
    return paging.by_key(request, issue_at(project, number).outgoing.all(), "-pk")
