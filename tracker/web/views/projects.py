"""Settings of projects and their environments."""

from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from tracker.actions import projects
from tracker.actions.masked_edits import whole_settings
from tracker.listing.redaction import redactor_for
from tracker.models import Environment, Issue, Project
from tracker.web.forms.projects import EnvironmentForm, NewProjectForm, ProjectForm
from tracker.web.inputs import valid
from tracker.web.links import link
from tracker.web.replies import go_to


def index(request: HttpRequest) -> HttpResponse:
    listed = Project.objects.annotate(open=Count("issues", filter=Q(issues__state=Issue.State.OPEN))).order_by("name")
    return render(request, "settings/projects.html", {"listed": listed.prefetch_related("environments")})


def new_form(request: HttpRequest) -> HttpResponse:
    return render(request, "settings/new_project.html", {"form": NewProjectForm(initial={"kind": Project.Kind.GIT})})


def add(request: HttpRequest) -> HttpResponse:
    project = Project(**valid(NewProjectForm(request.POST)))
    projects.add_project(project, Environment())
    return go_to(request, link("project-settings", project), f"Added {project}. Next, give it an issue.")


def show(request: HttpRequest, project: Project) -> HttpResponse:
    environments = [
        (environment, EnvironmentForm(instance=environment, auto_id=f"environment{environment.pk}-%s"))
        for environment in project.environments.all()
    ]
    context = {"project": project, "form": ProjectForm(instance=project), "environments": environments}
    return render(request, "settings/project.html", context | {"new": EnvironmentForm(auto_id="new-%s")})


def update(request: HttpRequest, project: Project) -> HttpResponse:
    changes = whole_settings(ProjectForm(request.POST).changes(), project, redactor_for(request))
    projects.update_project(project, **changes)
    return go_to(request, link("project-settings", project), "Project saved.")


def add_environment(request: HttpRequest, project: Project) -> HttpResponse:
    projects.add_environment(project, Environment(**valid(EnvironmentForm(request.POST))))
    return go_to(request, link("project-settings", project), "Environment added.")


def update_environment(request: HttpRequest, environment: int) -> HttpResponse:
    stored = get_object_or_404(Environment, pk=environment)
    changes = whole_settings(EnvironmentForm(request.POST).changes(), stored, redactor_for(request))
    projects.update_environment(stored, **changes)
    return go_to(request, link("project-settings", stored.project), "Environment saved.")
