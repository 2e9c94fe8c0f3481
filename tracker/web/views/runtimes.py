"""Following runtimes in a project's settings, and the card that shows an issue's model cases across them."""

from collections.abc import Sequence
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse

from tracker.investigations.runtimes import following
from tracker.investigations.runtimes.results import lines_of
from tracker.issues.projects import find_project
from tracker.models import Case, Environment, Project
from tracker.security.access import Ability, may
from tracker.security.redaction import redactor_for
from tracker.web.charts.runtimes import RuntimesChart
from tracker.web.forms import actor_of, code_box, go_to, posted, valid, whole_number
from workers.harness.backends import backend_names


class NewRuntimeForm(forms.Form):
    name = forms.CharField(help_text="Of the project that is made for it.")
    kind = forms.ChoiceField(choices=Project.Kind.choices, initial=Project.Kind.PYPI)
    location = forms.CharField(label="Package or git URL")
    since = forms.CharField(label="Oldest revision", required=False)
    pre_releases = forms.BooleanField(label="Pre-releases", required=False, help_text="For PyPI.")
    nightly_index = forms.CharField(required=False, help_text="For PyPI. An index, or a page of wheels.")
    build_command = forms.CharField(required=False, widget=code_box(2), help_text="For git.")
    backend = forms.CharField(
        required=False, help_text=f"{', '.join(backend_names())} or a module. By default, the one named as it is."
    )
    history = forms.IntegerField(
        required=False, help_text="On how many of its newest revisions cases run. By default 10, or 1 if it is built."
    )


def settings_context(project: Project) -> dict[str, Any]:
    others = Project.objects.exclude(pk=project.pk).exclude(followers__project=project)
    return {
        "followings": project.followings.select_related("runtime"),
        "followers": project.followers.select_related("project"),
        "unfollowed": others.only("name"),
        "new_runtime": NewRuntimeForm(auto_id="runtime-%s"),
    }


def card_context(request: HttpRequest, project: Project, cases: Sequence[Case], charted: Case | None) -> dict[str, Any]:
    shown = [*cases, charted] if charted and charted not in cases else cases
    lines = lines_of(project, shown, redactor_for(request).sees_logs_of)
    chart = RuntimesChart(charted, lines[charted.pk]) if charted else None
    return {
        "across": [(case, lines[case.pk]) for case in shown if lines[case.pk]],
        "runtimes_chart": chart.figure() if chart and chart.rows else None,
    }


def add(request: HttpRequest, project: Project) -> str:
    given = valid(NewRuntimeForm(request.POST))
    environment, history = Environment(backend=given.pop("backend")), given.pop("history")
    return f"{project} follows {following.add_runtime(project, Project(**given), environment, history).runtime}."


def follow(request: HttpRequest, project: Project) -> str:
    history = whole_number(text, "the history") if (text := posted(request, "history")) else None
    followed = following.follow(project, find_project(posted(request, "runtime")), history)
    return f"{project} follows {followed.runtime}, with a history of {followed.history}."


def unfollow(request: HttpRequest, project: Project) -> str:
    following.unfollow(followed := following.find_following(project, posted(request, "runtime")))
    return f"{project} no longer follows {followed.runtime}, which stays as a project."


def track(request: HttpRequest, case: Case) -> HttpResponse:
    followed = following.find_following(case.issue.project, posted(request, "runtime"))
    copy = following.track(case, followed, actor_of(request), may_publish=may(request.user, Ability.CONFIGURE))
    return go_to(request, copy.issue.get_absolute_url(), f"Tracked as {copy.issue}.")
