from datetime import datetime
from typing import Annotated, Literal

from ninja import Query, Router, Schema
from pydantic import Field

from tracker.actions import projects
from tracker.actions.masked_edits import whole_settings
from tracker.api.auth import CONFIGURE, READ, Request
from tracker.api.environments import EnvironmentSettings, with_valid_variables
from tracker.api.fields import BY_VALUE, Input, Name, Number, Redacted, Secret
from tracker.api.finding import PROJECT, project_at
from tracker.api.paging import Page, Paged, Paging
from tracker.models import Environment, Project

router = Router(tags=["Projects"])

MOST_MINUTES = 1e6

Kind = Literal["git", "pypi"]
Location = Annotated[str, Field(max_length=1000, description="A git URL, or the name of a package.")]


class ProjectOut(Schema):
    name: str
    kind: Kind
    location: str
    branch: str
    since: str
    build_command: Secret
    onnx_version: str
    github_repository: str
    mode: Project.Mode
    sync_label: str
    webhook_url: Secret
    public_logs: bool
    test_paths: list[str]
    base_streak: int
    flake_seconds: int
    extra_run_minutes: float
    builds_per_day: int
    sweep_each_revision: bool
    poll_seconds: int
    polled_at: datetime | None
    poll_error: Redacted

    @staticmethod
    def resolve_location(project: Project, context: dict[str, Request]) -> str:
        return context["request"].auth.redactor.location(project)

    @staticmethod
    def resolve_poll_error(project: Project, context: dict[str, Request]) -> str:
        if project.poll_error and not context["request"].auth.redactor.sees_logs_of(project.name):
            return "New revisions cannot be read."
        return project.poll_error


class ProjectSettings(Input):
    branch: Name | None = None
    since: Name | None = Field(None, description="The oldest revision.")
    build_command: str | None = None
    onnx_version: Name | None = None
    github_repository: str | None = None
    mode: Annotated[Project.Mode, BY_VALUE] | None = None
    sync_label: str | None = None
    webhook_url: str | None = Field(None, description="Slack-compatible. Empty turns it off.")
    public_logs: bool | None = Field(None, description="Whether the public sees its logs, reproducers and machines.")
    test_paths: list[str] | None = None
    base_streak: Number | None = None
    flake_seconds: int | None = Field(None, ge=0, le=60 * MOST_MINUTES)
    extra_run_minutes: float | None = Field(None, ge=0, le=MOST_MINUTES)
    builds_per_day: int | None = Field(None, ge=0, le=2**31 - 1)
    sweep_each_revision: bool | None = None
    poll_seconds: Number | None = None


class NewProject(ProjectSettings):
    name: str
    kind: Kind
    location: Location
    environment: EnvironmentSettings | None = Field(None, description="Of the first one, `local`.")


class ProjectChange(ProjectSettings):
    location: Location | None = None


@router.get("projects", auth=READ, response=Page[ProjectOut])
def list_projects(request: Request, paging: Query[Paging]) -> Paged:
    return paging.by_offset(request, Project.objects.all())


@router.post("projects", auth=CONFIGURE, response={201: ProjectOut})
def add_project(request: Request, body: NewProject) -> Project:
    """Its revisions are read first, which may take a while."""
    settings = body.given()
    environment = Environment(**with_valid_variables(settings.pop("environment", {})))
    project = Project(**settings)
    projects.add_project(project, environment)
    return project


@router.get(PROJECT, auth=READ, response=ProjectOut)
def get_project(request: Request, project: str) -> Project:
    return project_at(project)


@router.patch(PROJECT, auth=CONFIGURE, response=ProjectOut)
def change_project(request: Request, project: str, body: ProjectChange) -> Project:
    found = project_at(project)
    projects.update_project(found, **whole_settings(body.given(), found, request.auth.redactor))
    return found
