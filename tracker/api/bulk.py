from typing import Annotated

from ninja import Router, Schema
from pydantic import Field

from tracker.actions import triage
from tracker.api.auth import TRIAGE, Request
from tracker.api.fields import BY_VALUE, Id, Input
from tracker.api.finding import one
from tracker.errors import UserError
from tracker.models import BulkChange, Issue

router = Router(tags=["Triage"])

MOST_ISSUES = 500


class NewBulkChange(Input):
    issues: list[Id] = Field(min_length=1, max_length=MOST_ISSUES, description="Their `id`s, not their numbers.")
    change: Annotated[triage.Change, BY_VALUE]
    value: str = Field("", description="The person, priority, label or resolution.")


class BulkChangeOut(Schema):
    id: int
    changed: list[int] = Field(description="The issues that were not so already.")


class Undone(Schema):
    restored: int


@router.post("bulk-changes", auth=TRIAGE, response={201: BulkChangeOut})
def change_many(request: Request, body: NewBulkChange) -> dict[str, object]:
    """All of the issues, or none."""
    issues = Issue.objects.only("pk").in_bulk(body.issues)
    if missing := set(body.issues) - issues.keys():
        raise UserError(f"No issue has the id {min(missing)}.")
    bulk = triage.change_many(issues.values(), triage.Change(body.change), body.value, request.auth.name)
    return {"id": bulk.pk, "changed": [issue for issue, *_ in bulk.steps]}


@router.post("bulk-changes/{change}/undo", auth=TRIAGE, response=Undone)
def undo_bulk_change(request: Request, change: int) -> dict[str, int]:
    """Within a day. An issue on which someone has changed the same thing since is left alone."""
    return {"restored": triage.undo(one(BulkChange.objects.all(), pk=change), request.auth.name)}
