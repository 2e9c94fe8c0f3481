"""Projects, their environments, and the work that waits for each environment."""

from datetime import datetime
from typing import Annotated, Any, Literal

from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.api.auth import CONFIGURE, READ, Request
from tracker.api.fields import BY_VALUE, FOR_MAINTAINERS, LOGGED, Input, Logged, Name, Number, Redacted, Secret, Text
from tracker.api.lookups import PROJECT, Page, Paged, Paging, one, project_at
from tracker.base.environments import parse_options, parse_variables
from tracker.base.errors import UserError
from tracker.issues import deleting, projects
from tracker.issues.masked_edits import whole_settings
from tracker.jobs import fleet
from tracker.models import Environment, Project

project_router = Router(tags=["Projects"])
environment_router = Router(tags=["Environments"])
ROUTERS = (project_router, environment_router)

ENVIRONMENTS = PROJECT + "/environments"
MOST_MINUTES = 1e6

Kind = Literal["git", "pypi"]
Location = Annotated[str, Field(max_length=1000, description="A git URL, or the name of a package.")]


class EnvironmentOut(Schema):
    name: str
    backend: str
    device: Logged
    python: Secret
    options: Annotated[dict[str, str], LOGGED]
    variables: Annotated[dict[str, str] | None, FOR_MAINTAINERS] = Field(description="Null except to maintainers.")
    build_variables: Annotated[dict[str, str] | None, FOR_MAINTAINERS] = Field(
        description="Null except to maintainers."
    )
    secrets: Annotated[list[str] | None, FOR_MAINTAINERS] = Field(description="Their names, to maintainers.")
    allowed_paths: Annotated[list[str] | None, FOR_MAINTAINERS] = Field(description="Null except to maintainers.")
    packages: Annotated[list[str] | None, FOR_MAINTAINERS] = Field(description="Null except to maintainers.")
    sandbox: Secret
    retired: bool

    @staticmethod
    def resolve_secrets(environment: Environment) -> list[str]:
        return list(environment.secrets)


class QueueOut(Schema):
    project: str = Field(validation_alias=AliasPath("environment", "project", "name"))
    environment: str = Field(validation_alias=AliasPath("environment", "name"))
    waiting: int
    running: int
    oldest_waiting: datetime | None
    slots: int = Field(description="Of the live runners that serve it.")
    trouble: Redacted

    @staticmethod
    def resolve_trouble(queue: fleet.Queue, context: dict[str, Request]) -> str:
        sees_logs = context["request"].auth.redactor.sees_logs_of(queue.environment.project.name)
        return "not served" if queue.trouble and not sees_logs else queue.trouble


class EnvironmentSettings(Input):
    backend: str | None = None
    device: str | None = None
    python: str | None = None
    options: dict[str, str] | None = Field(None, description="For the backend. Replaces all of them.")
    variables: dict[str, str] | None = Field(None, description="Replaces all of them.")
    build_variables: dict[str, str] | None = Field(None, description="Replaces all of them. Only builds get these.")
    secrets: dict[str, str | None] | None = Field(None, description="Only those named change. Null or empty removes.")
    allowed_paths: list[str] | None = Field(None, description="Replaces all. Each from / or ~/, and may end in :ro.")
    packages: list[str] | None = Field(None, description="Replaces all. Each as `scipy` or `onnx==1.16.1`.")
    sandbox: str | None = Field(None, description="Empty for the default confinement, `none`, or a wrapping command.")


class NewEnvironment(EnvironmentSettings):
    name: str


class EnvironmentChange(EnvironmentSettings):
    name: str | None = Field(None, description="Renames it.")
    retired: bool | None = None


class ProjectOut(Schema):
    name: str
    kind: Kind
    location: str
    branch: str
    since: str
    pre_releases: bool
    nightly_index: Secret
    build_command: Secret
    incremental: bool
    onnx_version: str
    github_repository: str
    mode: Project.Mode
    sync_label: str
    check_pull_requests: bool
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
    pre_releases: bool | None = Field(None, description="Whether it follows the package's pre-releases too.")
    nightly_index: str | None = Field(None, description="An index or page with more of them. Empty turns it off.")
    build_command: str | None = None
    incremental: bool | None = Field(None, description="Whether each build starts from the files of the last.")
    onnx_version: Name | None = None
    github_repository: str | None = None
    mode: Annotated[Project.Mode, BY_VALUE] | None = None
    sync_label: str | None = None
    check_pull_requests: bool | None = Field(None, description="Whether the repository's pull requests are checked.")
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
    name: str | None = Field(None, description="Renames it, which moves its routes and its pages.")
    location: Location | None = None


@project_router.get("projects", auth=READ, response=Page[ProjectOut])
def list_projects(request: Request, paging: Query[Paging]) -> Paged:
    return paging.by_offset(request, Project.objects.all())


@project_router.post("projects", auth=CONFIGURE, response={201: ProjectOut})
def add_project(request: Request, body: NewProject) -> Project:
    """Its revisions are read first, which may take a while."""
    settings = body.given()
    environment = valid_environment(settings.pop("environment", {}))
    project = Project(**settings)
    projects.add_project(project, projects.new_environment(project, **environment))
    return project


@project_router.get(PROJECT, auth=READ, response=ProjectOut)
def get_project(request: Request, project: str) -> Project:
    return project_at(project)


@project_router.patch(PROJECT, auth=CONFIGURE, response=ProjectOut)
def change_project(request: Request, project: str, body: ProjectChange) -> Project:
    found = project_at(project)
    projects.update_project(found, **whole_settings(body.given(), found, request.auth.redactor))
    return found


@project_router.delete(PROJECT, auth=CONFIGURE, response={204: None})
def delete_project(request: Request, project: str, confirm: Text = "") -> None:
    """With all that it holds, for good. `confirm` must be its name; without it, the refusal says what would go."""
    _delete_confirmed(request, project_at(project), confirm)


@environment_router.get(ENVIRONMENTS, auth=READ, response=Page[EnvironmentOut])
def list_environments(request: Request, project: str, paging: Query[Paging]) -> Paged:
    return paging.by_key(request, project_at(project).environments.all())


@environment_router.post(ENVIRONMENTS, auth=CONFIGURE, response={201: EnvironmentOut})
def add_environment(request: Request, project: str, body: NewEnvironment) -> Environment:
    found = project_at(project)
    environment = projects.new_environment(found, **valid_environment(body.given()))
    projects.add_environment(found, environment)
    return environment


@environment_router.patch(ENVIRONMENTS + "/{environment}", auth=CONFIGURE, response=EnvironmentOut)
def change_environment(request: Request, project: str, environment: str, body: EnvironmentChange) -> Environment:
    found = one(Environment.objects.all(), project__name=project, name=environment)
    changes = whole_settings(valid_environment(body.given()), found, request.auth.redactor)
    projects.update_environment(found, **changes)
    return found


@environment_router.delete(ENVIRONMENTS + "/{environment}", auth=CONFIGURE, response={204: None})
def delete_environment(request: Request, project: str, environment: str, confirm: Text = "") -> None:
    """With its runs, for good. `confirm` must be its name; without it, the refusal says what would go."""
    _delete_confirmed(request, one(Environment.objects.all(), project__name=project, name=environment), confirm)


@environment_router.get("queues", auth=READ, response=Page[QueueOut])
def list_queues(request: Request, paging: Query[Paging]) -> Paged:
    """The work that waits for each environment, and whether a runner serves it."""
    return paging.by_offset(request, fleet.queues())


def valid_environment(settings: dict[str, Any]) -> dict[str, Any]:
    for field, parse in (
        ("options", parse_options),
        ("variables", parse_variables),
        ("build_variables", parse_variables),
    ):
        given = settings.get(field, {})
        if parse(f"{name}={value}" for name, value in given.items()) != given:
            raise UserError("The name of a variable or an option cannot hold =.")
    if "secrets" in settings:
        settings["secrets"] = {name: value or "" for name, value in settings["secrets"].items()}
    return settings


def _delete_confirmed(request: Request, record: Project | Environment, confirm: str) -> None:
    if not confirm:
        raise UserError(" ".join([f"To go ahead, add ?confirm={record}.", *deleting.consequences(record)]))
    deleting.delete(record, confirm, request.auth.name)
