from datetime import datetime
from typing import Literal

from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.access import Ability
from tracker.actions import people
from tracker.actions.projects import find_project
from tracker.api.auth import OWN_ACCOUNT, Request
from tracker.api.fields import Input
from tracker.api.finding import one
from tracker.api.paging import Page, Paged, Paging
from tracker.errors import UserError

router = Router(tags=["Tokens"])

Kind = Literal["api", "runner"]


class TokenOut(Schema):
    id: int
    kind: Kind
    name: str
    person: str | None = Field(None, validation_alias=AliasPath("person", "username"))
    project: str | None = Field(None, validation_alias=AliasPath("project", "name"))
    created_at: datetime


class IssuedToken(Schema):
    token: TokenOut
    secret: str = Field(description="Shown only this once.")


class NewToken(Input):
    name: str = Field(description="What will use it.")
    kind: Kind = Field("api", description="An API token acts as you. Only maintainers make runner tokens.")
    project: str | None = Field(None, description="Keeps a runner to this project's work.")


@router.get("tokens", auth=OWN_ACCOUNT, response=Page[TokenOut])
def list_tokens(request: Request, paging: Query[Paging]) -> Paged:
    """Your own. A maintainer sees everyone's, and the runners'."""
    return paging.by_key(request, people.tokens_of(request.auth.person))


@router.post("tokens", auth=OWN_ACCOUNT, response={201: IssuedToken})
def add_token(request: Request, body: NewToken) -> dict[str, object]:
    if body.kind == "runner":
        request.auth.require(Ability.CONFIGURE)
        token, secret = people.add_runner_token(body.name, None if body.project is None else find_project(body.project))
    elif body.project is not None:
        raise UserError("Only a runner token can be kept to a project.")
    else:
        token, secret = people.add_api_token(request.auth.person, body.name)
    return {"token": token, "secret": secret}


@router.delete("tokens/{token}", auth=OWN_ACCOUNT, response={204: None})
def revoke_token(request: Request, token: int) -> None:
    one(people.tokens_of(request.auth.person), pk=token).delete()
