"""Reading what a request carries."""

from collections.abc import Sequence
from typing import Any, TypeVar

from django import forms
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpRequest

from tracker.errors import UserError
from tracker.models import Person

Item = TypeVar("Item")


def person_of(request: HttpRequest) -> Person:
    assert isinstance(request.user, Person)
    return request.user


def actor_of(request: HttpRequest) -> str:
    return person_of(request).username


def posted(request: HttpRequest, name: str) -> str:
    return request.POST.get(name, "").strip()


def whole_number(text: str, what: str) -> int:
    digits = text.strip().removeprefix("#")
    if not (digits.isdecimal() and len(digits) < 19):
        raise UserError(f"Give {what} as a whole number.")
    return int(digits)


def posted_ids(request: HttpRequest, name: str) -> list[int]:
    return [whole_number(text, f"each {name}") for text in request.POST.getlist(name)]


def page_of(
    request: HttpRequest, items: Sequence[Item] | QuerySet[Any, Item], size: int, key: str = "page"
) -> Page[Item]:
    return Paginator(items, size).get_page(request.GET.get(key))


def valid(form: forms.BaseForm) -> dict[str, Any]:
    if not form.is_valid():
        name, problems = next(iter(form.errors.items()))
        raise UserError(f"{form[name].label}: {problems[0]}" if name in form.fields else str(problems[0]))
    return form.cleaned_data


class RemembersInitial(forms.BaseForm):
    """Posts back what it first showed, so that only what its person changed overwrites what is stored."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for field in self.fields.values():
            field.show_hidden_initial = not isinstance(field, forms.FileField)

    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in valid(self).items() if name in self.changed_data}
