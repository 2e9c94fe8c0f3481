from typing import Literal

from ninja import Query, Router, Schema
from pydantic import Field

from tracker.actions import people
from tracker.api.auth import CONFIGURE, OWN_ACCOUNT, TRIAGE, Request
from tracker.api.fields import Input
from tracker.api.finding import one
from tracker.api.paging import Page, Paged, Paging
from tracker.api.wire import absolute_url
from tracker.models import Person

router = Router(tags=["People"])

Role = Literal["viewer", "triager", "maintainer"]


class PersonOut(Schema):
    name: str = Field(alias="username")
    role: Role
    active: bool = Field(alias="is_active")

    @staticmethod
    def resolve_role(person: Person) -> str:
        return Person.Role(person.role).name.lower()


class NewPerson(Input):
    name: str
    role: Role = "viewer"
    password: str = Field("", description="Without one they sign in by a one-time link.")


class PersonChange(Input):
    role: Role | None = None
    active: bool | None = Field(None, description="False also ends their sessions, links and tokens.")


class SignInLink(Schema):
    url: str = Field(description="Works once, within a day. Their older links end.")


@router.get("me", auth=OWN_ACCOUNT, response=PersonOut)
def get_me(request: Request) -> Person:
    return request.auth.person


@router.get("assignees", auth=TRIAGE, response=Page[str])
def list_assignees(request: Request, paging: Query[Paging]) -> Paged:
    """The names that an issue can be assigned to."""
    names = Person.objects.filter(is_active=True).order_by("username").values_list("username", flat=True)
    return paging.by_offset(request, names)


@router.get("people", auth=CONFIGURE, response=Page[PersonOut])
def list_people(request: Request, paging: Query[Paging]) -> Paged:
    return paging.by_offset(request, Person.objects.order_by("username"))


@router.post("people", auth=CONFIGURE, response={201: PersonOut})
def add_person(request: Request, body: NewPerson) -> Person:
    return people.add_person(body.name, Person.Role[body.role.upper()], body.password)


@router.patch("people/{name}", auth=CONFIGURE, response=PersonOut)
def change_person(request: Request, name: str, body: PersonChange) -> Person:
    person = one(Person.objects.all(), username=name)
    people.update_person(person, role=Person.Role[body.role.upper()] if body.role else None, active=body.active)
    return person


@router.post("people/{name}/sign-in-link", auth=CONFIGURE, response={201: SignInLink})
def make_sign_in_link(request: Request, name: str) -> dict[str, str]:
    return {
        "url": absolute_url(request, people.sign_in_path(one(Person.objects.filter(is_active=True), username=name)))
    }
