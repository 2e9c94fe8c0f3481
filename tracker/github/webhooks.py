"""A delivery only makes a poll due, so a late, repeated or reordered one does no harm."""

import hashlib
import hmac
import json
from urllib.parse import parse_qs

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from pydantic import Field

from tracker.github.payloads import Payload
from tracker.models import Project, Thread

ABOUT_A_THREAD = ("issues", "issue_comment", "pull_request")


class Repository(Payload):
    full_name: str = ""


class Numbered(Payload):
    number: int = Field(default=0, ge=0, lt=2**31)


class Hook(Payload):
    repository: Repository = Repository()
    issue: Numbered = Numbered()
    pull_request: Numbered = Numbered()
    ref: str = ""
    deleted: bool = False


@login_not_required
@csrf_exempt
@require_POST
def receive(request: HttpRequest) -> HttpResponse:
    if not settings.GITHUB_WEBHOOK_SECRET:
        return _answer("Set ALLCLOSE_GITHUB_WEBHOOK_SECRET to take webhooks.", 403)
    if not is_signed(request.body, request.headers.get("X-Hub-Signature-256", "")):
        return _answer("The signature does not match.", 403)
    event = request.headers.get("X-GitHub-Event", "")
    if event != "push" and event not in ABOUT_A_THREAD:
        return _answer("Nothing to do.", 200)
    try:
        hook = Hook.model_validate(_payload(request.body))
    except (ValueError, KeyError, RecursionError):
        return _answer("This is not a payload of GitHub's.", 400)
    if event == "push":
        _pushed(hook)
    else:
        _touched(hook, event)
    return _answer("Accepted.", 202)


def is_signed(body: bytes, signature: str) -> bool:
    digest = hmac.new(settings.GITHUB_WEBHOOK_SECRET.encode(), body, hashlib.sha256).hexdigest()
    return hmac.compare_digest(f"sha256={digest}".encode(), signature.encode(errors="replace"))


def _payload(body: bytes) -> object:
    return json.loads(parse_qs(body.decode())["payload"][0] if body.startswith(b"payload=") else body)


def _pushed(hook: Hook) -> None:
    if hook.deleted or not hook.ref.startswith("refs/heads/"):
        return
    name = hook.repository.full_name
    ours = Q(github_repository__iexact=name) | Q(location__iendswith=name) | Q(location__iendswith=f"{name}.git")
    Project.objects.filter(ours, branch=hook.ref.removeprefix("refs/heads/")).update(polled_at=None)


def _touched(hook: Hook, event: str) -> None:
    name, number = hook.repository.full_name, hook.issue.number or hook.pull_request.number
    Thread.objects.filter(repository__iexact=name, number=number).update(polled_at=None)
    if event == "issues":
        Project.objects.filter(github_repository__iexact=name).update(label_polled_at=None)


def _answer(text: str, status: int) -> HttpResponse:
    return HttpResponse(text, content_type="text/plain", status=status)
