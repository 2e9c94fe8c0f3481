"""Takes GitHub's webhooks. One only makes a poll due, so a late, repeated or reordered one does no harm."""

import hashlib
import hmac
import json
import re
from urllib.parse import parse_qs

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST
from pydantic import Field

from tracker.integrations.github.payloads import Payload
from tracker.jobs.problems import Work
from tracker.models import Issue, Problem, Project, PullList, PullRequest, Thread

ABOUT_A_THREAD = ("issues", "issue_comment", "pull_request")
MOST_UNSIGNED_BYTES = 2**20  # that are worth parsing
UNREADABLE = Work(Problem.Kind.DELIVERY, "unreadable")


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
        return _refuse(request, "Set ALLCLOSE_GITHUB_WEBHOOK_SECRET to take webhooks.")
    if not is_signed(request.body, request.headers.get("X-Hub-Signature-256", "")):
        return _refuse(request, "The signature does not match.")
    event, hook = request.headers.get("X-GitHub-Event", ""), _read(request.body)
    if hook:
        Problem.objects.filter(kind=Problem.Kind.DELIVERY, project__in=_projects_of(hook)).delete()
    if event != "push" and event not in ABOUT_A_THREAD:
        return _answer("Nothing to do.", 200)
    if hook is None:
        UNREADABLE.failed("It was signed, but is not a payload of GitHub's.")
        return _answer("This is not a payload of GitHub's.", 400)
    UNREADABLE.succeeded()
    if event == "push":
        _pushed(hook)
    else:
        _touched(hook, event)
    return _answer("Accepted.", 202)


def _refuse(request: HttpRequest, why: str) -> HttpResponse:
    """Anyone can send this. So it makes at most one problem for each project, seldom, and in our own words."""
    if (
        "X-GitHub-Event" in request.headers
        and len(request.body) <= MOST_UNSIGNED_BYTES
        and (hook := _read(request.body))
    ):
        for project in _projects_of(hook):
            work = Work(Problem.Kind.DELIVERY, project.pk, project.pk)
            if not work.is_backing_off:
                work.failed(why)
    return _answer(why, 403)


def is_signed(body: bytes, signature: str) -> bool:
    digest = hmac.new(settings.GITHUB_WEBHOOK_SECRET.encode(), body, hashlib.sha256).hexdigest()
    return hmac.compare_digest(f"sha256={digest}".encode(), signature.encode(errors="replace"))


def _read(body: bytes) -> Hook | None:
    try:
        text = parse_qs(body.decode())["payload"][0] if body.startswith(b"payload=") else body
        return Hook.model_validate(json.loads(text))
    except (ValueError, KeyError, RecursionError):
        return None


def _projects_of(hook: Hook) -> QuerySet[Project]:
    """Those that take their commits or their issues from the repository."""
    name = hook.repository.full_name
    if len(name) > 200 or not re.fullmatch(r"[\w.-]+/[\w.-]+", name, re.ASCII):
        return Project.objects.none()
    linked = Issue.objects.filter(upstream_repository__iexact=name).values("project")
    return Project.objects.filter(_is_source(name) | Q(pk__in=linked))


def _is_source(name: str) -> Q:
    return Q(github_repository__iexact=name) | Q(location__iendswith=name) | Q(location__iendswith=f"{name}.git")


def _pushed(hook: Hook) -> None:
    ours = Project.objects.filter(_is_source(hook.repository.full_name))
    if hook.ref.startswith("refs/tags/") and hook.repository.full_name:
        ours.filter(kind=Project.Kind.GIT).update(polled_at=None)
    elif hook.ref.startswith("refs/heads/") and not hook.deleted:
        ours.filter(branch=hook.ref.removeprefix("refs/heads/")).update(polled_at=None)


def _touched(hook: Hook, event: str) -> None:
    name, number = hook.repository.full_name, hook.issue.number or hook.pull_request.number
    Thread.objects.filter(repository__iexact=name, number=number).update(polled_at=None)
    pulls = PullRequest.objects.filter(repository__iexact=name, number=number)
    if pulls.update(has_news=True) or event == "pull_request":
        PullList.objects.filter(repository__iexact=name).update(polled_at=None)
    if event == "issues":
        Project.objects.filter(github_repository__iexact=name).update(label_polled_at=None)


def _answer(text: str, status: int) -> HttpResponse:
    return HttpResponse(text, content_type="text/plain", status=status)
