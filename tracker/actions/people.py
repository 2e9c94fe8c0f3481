from datetime import timedelta

from django.contrib.auth.password_validation import CommonPasswordValidator, MinimumLengthValidator, validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet

from tracker.access import Ability, may
from tracker.actions.editing import save_valid
from tracker.errors import UserError
from tracker.models import Person, Project, Token
from tracker.text import clean

FIRST_MAINTAINER = "admin"
SHORTEST_PASSWORD = 10
SIGN_IN_LINK_LIFETIME = timedelta(days=1)


def first_maintainer() -> Person:
    """Made, with no password, if there is none: whoever can run `allclose` on the server owns its data anyway."""
    if maintainer := Person.objects.filter(role=Person.Role.MAINTAINER, is_active=True).order_by("pk").first():
        return maintainer
    person = Person.objects.filter(username=FIRST_MAINTAINER).first() or Person(username=FIRST_MAINTAINER)
    person.role, person.is_active = Person.Role.MAINTAINER, True
    person.set_unusable_password()
    person.save()
    return person


def find_person(name: str) -> Person:
    if person := Person.objects.filter(username=clean(name), is_active=True).first():
        return person
    raise UserError(f"There is nobody named {name!r}.")


@transaction.atomic
def sign_in_path(person: Person) -> str:
    """Works once, and ends the person's older links."""
    if not _lock(person).is_active:
        raise UserError(f"{person} is deactivated.")
    person.tokens.filter(kind=Token.Kind.SIGN_IN).delete()
    _, secret = Token.issue(Token.Kind.SIGN_IN, SIGN_IN_LINK_LIFETIME, person=person)
    return f"/sign-in/{secret}/"


def add_person(name: str, role: int, password: str = "") -> Person:
    """Without a password they sign in by a one-time link."""
    name = name.strip()
    if name.startswith("@"):
        raise UserError("A name cannot start with @.")
    if Person.objects.filter(username__iexact=clean(name)).exists():
        raise UserError(f"There is already someone named {name!r}.")
    person = Person(username=name, role=role)
    person.set_unusable_password()
    if password:
        _take_password(person, password)
    save_valid(person)
    return person


def set_password(person: Person, password: str) -> None:
    _take_password(person, password)
    person.save(update_fields=["password"])


@transaction.atomic
def update_person(person: Person, *, role: int | None = None, active: bool | None = None) -> None:
    """Someone who is deactivated keeps their name in the history, and loses their sessions, links and tokens."""
    maintainers = Person.objects.filter(role=Person.Role.MAINTAINER, is_active=True)
    list(maintainers.select_for_update(no_key=True).order_by("pk"))  # or two could demote each other at once
    current = _lock(person)
    current.role = current.role if role is None else role
    if current.is_active and active is False:
        current.deactivations += 1
    current.is_active = current.is_active if active is None else active
    save_valid(current)
    if not maintainers.exists():
        raise UserError("There must be a maintainer. Name another one first.")
    if not current.is_active:
        current.tokens.all().delete()
    person.refresh_from_db()


def add_api_token(person: Person, name: str) -> tuple[Token, str]:
    """It may do what its person may. The secret is given only this once."""
    return Token.issue(Token.Kind.API, name=_token_name(name), person=person)


def add_runner_token(name: str, project: Project | None = None) -> tuple[Token, str]:
    return Token.issue(Token.Kind.RUNNER, name=_token_name(name), project=project)


def tokens_of(person: Person) -> QuerySet[Token]:
    """Those that the person may see and revoke. Tokens with no name are Allclose's own."""
    tokens = Token.objects.exclude(name="").select_related("person", "project").order_by("pk")
    return tokens if may(person, Ability.CONFIGURE) else tokens.filter(kind=Token.Kind.API, person=person)


def _lock(person: Person) -> Person:
    return Person.objects.select_for_update(no_key=True).get(pk=person.pk)


def _token_name(name: str) -> str:
    if not name.strip():
        raise UserError("Name the token after what will use it.")
    return clean(name.strip(), 100)


def _take_password(person: Person, password: str) -> None:
    try:
        validate_password(password, person, [MinimumLengthValidator(SHORTEST_PASSWORD), CommonPasswordValidator()])
    except ValidationError as error:
        raise UserError(error.messages[0]) from error
    person.set_password(password)
