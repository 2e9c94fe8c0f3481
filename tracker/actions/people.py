from datetime import timedelta

from tracker.errors import UserError
from tracker.models import Person, Token
from tracker.text import clean

FIRST_MAINTAINER = "admin"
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


def sign_in_path(person: Person) -> str:
    """Works once."""
    _, secret = Token.issue(Token.Kind.SIGN_IN, SIGN_IN_LINK_LIFETIME, person=person)
    return f"/sign-in/{secret}/"
