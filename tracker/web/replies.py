"""Answers to forms. With htmx the page stays where it is, and so does whatever was typed into a refused form."""

from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.http import url_has_allowed_host_and_scheme

from tracker.text import without_credentials


def is_htmx(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers


def done(request: HttpRequest, message: str, **toast: Any) -> HttpResponse:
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


def plain_text(text: str) -> HttpResponse:
    return HttpResponse(text, content_type="text/plain; charset=utf-8")


def on_this_site(request: HttpRequest, url: str) -> str:
    is_ours = url.startswith(("/", "http")) and url_has_allowed_host_and_scheme(url, {request.get_host()})
    return url if is_ours else "/"
