"""The settings of projects and their environments."""

from typing import TYPE_CHECKING, Any

from django import forms
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from tracker.base.environments import parse_options, parse_secrets, parse_variables
from tracker.issues import deleting, projects
from tracker.issues.masked_edits import whole_settings
from tracker.models import Environment, Issue, Project
from tracker.security.redaction import redactor_for
from tracker.web.forms import RemembersInitial, actor_of, code_box, go_to, posted, valid
from tracker.web.tags import link
from tracker.web.views import runtimes
from workers.harness.backends import backend_names

if TYPE_CHECKING:
    _ModelForm = forms.ModelForm[Any]
else:
    _ModelForm = forms.ModelForm

SECTIONS = {
    "Source": ["location", "branch", "build_command", "incremental", "since", "poll_seconds", "onnx_version"],
    "Before a release": ["pre_releases", "nightly_index"],
    "Sweeps": ["sweep_each_revision"],
    "Upstream and notices": ["github_repository", "mode", "check_pull_requests", "sync_label", "webhook_url"],
    "The public": ["public_logs"],
    "Evidence": ["base_streak", "flake_seconds", "extra_run_minutes", "builds_per_day", "test_paths"],
}
LABELS = {"mode": "Closing mode", "poll_seconds": "Seconds between polls", "onnx_version": "ONNX version"}
HELP = {
    "branch": "For git. By default, the repository's own.",
    "build_command": "For git. A shell line, run in each revision's checkout. It may install into $ALLCLOSE_PREFIX.",
    "incremental": "Each build starts from the files of the last, and so compiles only what changed.",
    "since": "Nothing older is tried.",
    "pre_releases": "For PyPI. Follows the package's release candidates and other pre-releases too.",
    "nightly_index": "For PyPI. The URL of an index, or of a page of wheels, with more pre-releases of the package.",
    "check_pull_requests": "For git. Runs the cases on each pull request's merge, and answers there.",
    "onnx_version": "The onnx release that conformance cases come from.",
    "sweep_each_revision": "Runs ONNX's conformance suite on the newest revision, after all other work.",
    "github_repository": "OWNER/REPO",
    "mode": "What is sent to a linked upstream issue. The issue here closes in every mode.",
    "sync_label": "The repository's issues with this label are imported.",
    "webhook_url": "Slack-compatible. It is told of regressions and closes.",
    "test_paths": "Files that are test and not code, besides the usual ones. As in .gitignore: a ! takes one away.",
    "base_streak": "Passes in a row that a fix needs. A flaky case needs more.",
    "flake_seconds": "For more passes, to rule out that a fix left a rare flake.",
    "extra_run_minutes": "For each case's streaks, controls and bisection.",
    "builds_per_day": "For bisection, and for one commit's tests with another's code.",
    "backend": f"{', '.join(backend_names())}, or a module of yours.",
    "python": "The interpreter on the runner. By default, the runner's own.",
    "options": "One KEY=VALUE a line, for the backend's sessions or its compiler.",
    "variables": "One KEY=VALUE a line, for runs. Only maintainers see them.",
    "build_variables": "The same for builds, such as CXX=clang++. TOKEN=$TOKEN passes on a variable or a secret.",
    "secrets": "One KEY=VALUE a line adds or changes one, and KEY= removes it. A value is never shown again.",
    "allowed_paths": "One a line, from / or ~/ on the runner. Confined code may write there, or with :ro only read.",
    "packages": "One a line, such as scipy or onnx==1.16.1. Runners install them for every run.",
    "sandbox": "Empty is the default confinement, and none turns it off. Any other line wraps reproducers instead.",
    "public_logs": "Under serve --public, anyone may then read its logs, reports, reproducers and machines' details.",
    "retired": "Nothing runs here any more, and no case waits for it. Its history stays.",
}


class Lines(forms.CharField):
    """A list, or a mapping as KEY=VALUE, with one item on each line."""

    widget = code_box(4)

    def prepare_value(self, value: object) -> object:
        if isinstance(value, dict):
            value = [f"{name}={setting}" for name, setting in value.items()]
        return "\n".join(value) if isinstance(value, list) else value

    def clean(self, value: str | None) -> list[str]:
        return [line.strip() for line in (value or "").split("\n") if line.strip()]


class NewProjectForm(RemembersInitial, _ModelForm):
    class Meta:
        model = Project
        fields = [
            "name",
            "kind",
            "location",
            "branch",
            "build_command",
            "incremental",
            "since",
            "pre_releases",
            "nightly_index",
            "github_repository",
            "onnx_version",
        ]
        labels = LABELS
        help_texts = HELP
        widgets = {"build_command": code_box(2)}


class ProjectForm(RemembersInitial, _ModelForm):
    test_paths = Lines(required=False, help_text=HELP["test_paths"])

    class Meta(NewProjectForm.Meta):
        fields = [name for names in SECTIONS.values() for name in names]

    def sections(self) -> dict[str, list[forms.BoundField]]:
        return {title: [self[name] for name in names] for title, names in SECTIONS.items()}


class EnvironmentForm(RemembersInitial, _ModelForm):
    options = Lines(required=False, help_text=HELP["options"], widget=code_box(2))
    variables = Lines(required=False, help_text=HELP["variables"], widget=code_box(3))
    build_variables = Lines(required=False, help_text=HELP["build_variables"], widget=code_box(2))
    secrets = Lines(required=False, help_text=HELP["secrets"], widget=code_box(2))  # not the model's, so never filled
    allowed_paths = Lines(required=False, help_text=HELP["allowed_paths"], widget=code_box(2))
    packages = Lines(required=False, help_text=HELP["packages"], widget=code_box(2))
    field_order = [
        "name",
        "backend",
        "device",
        "options",
        "python",
        "packages",
        "variables",
        "build_variables",
        "secrets",
    ]

    class Meta:
        model = Environment
        fields = [
            "name",
            "backend",
            "device",
            "options",
            "python",
            "packages",
            "variables",
            "build_variables",
            "allowed_paths",
            "sandbox",
            "retired",
        ]
        help_texts = HELP
        widgets = {"sandbox": code_box(2)}

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        secrets = self.fields["secrets"]
        secrets.show_hidden_initial = False
        secrets.widget.attrs["autocomplete"] = "off"
        if self.instance.secrets:
            secrets.help_text = f"It has {', '.join(self.instance.secrets)}. {HELP['secrets']}"

    def clean_options(self) -> dict[str, str]:
        return parse_options(self.cleaned_data["options"])

    def clean_variables(self) -> dict[str, str]:
        return parse_variables(self.cleaned_data["variables"])

    def clean_build_variables(self) -> dict[str, str]:
        return parse_variables(self.cleaned_data["build_variables"])

    def clean_secrets(self) -> dict[str, str]:
        return parse_secrets(self.cleaned_data["secrets"])


def index(request: HttpRequest) -> HttpResponse:
    listed = Project.objects.annotate(open=Count("issues", filter=Q(issues__state=Issue.State.OPEN))).order_by("name")
    return render(request, "settings/projects.html", {"listed": listed.prefetch_related("environments")})


def new_form(request: HttpRequest) -> HttpResponse:
    return render(request, "settings/new_project.html", {"form": NewProjectForm(initial={"kind": Project.Kind.GIT})})


def add(request: HttpRequest) -> HttpResponse:
    project = Project(**valid(NewProjectForm(request.POST)))
    projects.add_project(project, projects.new_environment(project))
    return go_to(request, link("project-settings", project), f"Added {project}. Next, give it an issue.")


def show(request: HttpRequest, project: Project) -> HttpResponse:
    environments = [
        (environment, EnvironmentForm(instance=environment, auto_id=f"environment{environment.pk}-%s"))
        for environment in project.environments.all()
    ]
    context = {"project": project, "form": ProjectForm(instance=project), "environments": environments}
    context |= runtimes.settings_context(project)
    new = EnvironmentForm(auto_id="new-%s", initial={"backend": projects.usual_backend(project)})
    return render(request, "settings/project.html", context | {"new": new})


def update(request: HttpRequest, project: Project) -> HttpResponse:
    changes = whole_settings(ProjectForm(request.POST).changes(), project, redactor_for(request))
    projects.update_project(project, **changes)
    return go_to(request, link("project-settings", project), "Project saved.")


def rename(request: HttpRequest, project: Project) -> HttpResponse:
    projects.update_project(project, name=posted(request, "name"))
    return go_to(request, link("project-settings", project), f"The project is now named {project}.")


def confirm_deletion(request: HttpRequest, project: Project) -> HttpResponse:
    return _confirm(request, project, project, "project-delete")


def delete(request: HttpRequest, project: Project) -> HttpResponse:
    deleting.delete(project, posted(request, "confirm"), actor_of(request))
    return go_to(request, link("projects"), f"Deleted {project}.")


def add_environment(request: HttpRequest, project: Project) -> str:
    projects.add_environment(project, Environment(**valid(EnvironmentForm(request.POST))))
    return "Environment added."


def update_environment(request: HttpRequest, environment: int) -> str:
    stored = get_object_or_404(Environment, pk=environment)
    changes = whole_settings(EnvironmentForm(request.POST).changes(), stored, redactor_for(request))
    projects.update_environment(stored, **changes)
    return "Environment saved."


def confirm_environment_deletion(request: HttpRequest, environment: int) -> HttpResponse:
    stored = get_object_or_404(Environment, pk=environment)
    return _confirm(request, stored.project, stored, "environment-delete")


def delete_environment(request: HttpRequest, environment: int) -> HttpResponse:
    stored = get_object_or_404(Environment, pk=environment)
    deleting.delete(stored, posted(request, "confirm"), actor_of(request))
    return go_to(request, link("project-settings", stored.project), f"Deleted {stored}.")


def _confirm(request: HttpRequest, project: Project, record: Project | Environment, route: str) -> HttpResponse:
    context = {"project": project, "record": record, "route": route, "consequences": deleting.consequences(record)}
    return render(request, "settings/delete.html", context)
