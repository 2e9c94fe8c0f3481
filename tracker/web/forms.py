"""What all forms share: reading what was posted, a few fields, and the answers.

Forms are posted by htmx, so the page stays where it is, and so does whatever was typed into a refused form.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from django import forms
from django.conf import settings
from django.contrib import messages
from django.core.exceptions import TooManyFilesSent
from django.core.paginator import Page, Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme
from django.views import defaults

from tracker.base.errors import UserError
from tracker.base.text import without_credentials
from tracker.issues.uploaded import read_uploads
from tracker.models import Person

Item = TypeVar("Item")


ABOUT_FILES = "Choose or drop a Python script, or an ONNX model with its .pb, .npy or .npz files, a folder or a zip."


# Reading a request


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
    """The form's cleaned data, or a refusal that names its first problem."""
    if not form.is_valid():
        name, problems = next(iter(form.errors.items()))
        raise UserError(f"{form[name].label}: {problems[0]}" if name in form.fields else str(problems[0]))
    return form.cleaned_data


# Fields


class RemembersInitial(forms.BaseForm):
    """Posts back what it first showed, so that only the fields that were changed overwrite what is stored."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for field in self.fields.values():
            field.show_hidden_initial = not isinstance(field, forms.FileField)

    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in valid(self).items() if name in self.changed_data}


def code_box(rows: int) -> forms.Textarea:
    return forms.Textarea({"rows": rows, "class": "code", "spellcheck": "false"})


class FilesInput(forms.FileInput):
    allow_multiple_selected = True


class FilesField(forms.FileField):
    """Any number of files, cleaned to their contents by path."""

    widget = FilesInput

    def clean(self, data: Any, initial: Any = None) -> dict[str, bytes | Path]:
        return read_uploads(data or [])

    def has_changed(self, initial: Any, data: Any) -> bool:
        return bool(data)


# Answers


def is_htmx(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers


def done(request: HttpRequest, message: str, **toast: Any) -> HttpResponse:
    """Says what was done, and leaves the person on the same page."""
    if is_htmx(request):
        return render(request, "parts/toast.html", {"message": message, **toast})
    if "secret" in toast:  # which must not be stored in a message
        return render(request, "notice.html", {"message": message, **toast})
    return go_to(request, on_this_site(request, request.headers.get("Referer", "")), message)


def go_to(request: HttpRequest, url: str, message: str = "") -> HttpResponse:
    if message:
        messages.success(request, message)
    return HttpResponse(headers={"HX-Redirect": url}) if is_htmx(request) else redirect(url)


def refuse(request: HttpRequest, message: str, status: int = 400) -> HttpResponse:
    message = without_credentials(message)
    if is_htmx(request):
        return HttpResponse(message, status=status, content_type="text/plain; charset=utf-8")
    return render(request, "notice.html", {"message": message}, status=status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    """Django refuses a form with too many files before any view sees it."""
    if isinstance(exception, TooManyFilesSent):
        most = settings.DATA_UPLOAD_MAX_NUMBER_FILES
        return refuse(
            request, f"That is more than {most} files. Put the model and its tensors in a zip, and give that."
        )
    return defaults.bad_request(request, exception)


def on_this_site(request: HttpRequest, url: str) -> str:
    is_ours = url.startswith(("/", "http")) and url_has_allowed_host_and_scheme(url, {request.get_host()})
    return url if is_ours else "/"
