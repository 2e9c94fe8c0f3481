"""Saved views: a person's names for searches of the issue list."""

from django.http import QueryDict
from ninja import Query, Router, Schema
from pydantic import Field

from tracker.actions.editing import save_valid
from tracker.api.auth import OWN_ACCOUNT, Request
from tracker.api.fields import Input
from tracker.api.finding import one
from tracker.api.paging import Page, Paged, Paging
from tracker.listing.query import IssueQuery
from tracker.models import SavedView

router = Router(tags=["Saved views"])


class ViewOut(Schema):
    id: int
    name: str
    query: str


class NewView(Input):
    name: str
    query: str = Field(description="As in the URL of `issues`, such as `label=gemm&sort=mismatch`.")


@router.get("views", auth=OWN_ACCOUNT, response=Page[ViewOut])
def list_views(request: Request, paging: Query[Paging]) -> Paged:
    """Your own."""
    return paging.by_offset(request, request.auth.person.saved_views.all())


@router.post("views", auth=OWN_ACCOUNT, response=ViewOut)
def save_view(request: Request, body: NewView) -> SavedView:
    """Replaces your view of that name."""
    key = {"person": request.auth.person, "name": body.name.strip()}
    view = SavedView.objects.filter(**key).first() or SavedView(**key)
    view.query = IssueQuery.read(QueryDict(body.query.removeprefix("?"))).encode()
    save_valid(view)
    return view


@router.delete("views/{view}", auth=OWN_ACCOUNT, response={204: None})
def delete_view(request: Request, view: int) -> None:
    one(request.auth.person.saved_views.all(), pk=view).delete()
