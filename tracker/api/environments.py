from datetime import datetime
from typing import Annotated, Any

from ninja import Query, Router, Schema
from pydantic import AliasPath, Field

from tracker.actions import projects
from tracker.actions.environments import parse_variables
from tracker.actions.masked_edits import whole_settings
from tracker.api.auth import CONFIGURE, READ, Request
from tracker.api.fields import FOR_MAINTAINERS, Input, Logged, Redacted, Secret
from tracker.api.finding import PROJECT, one, project_at
from tracker.api.paging import Page, Paged, Paging
from tracker.errors import UserError
from tracker.models import Environment
from tracker.scheduling import fleet

router = Router(tags=["Environments"])

ENVIRONMENTS = PROJECT + "/environments"


class EnvironmentOut(Schema):
    name: str
    backend: str
    device: Logged
    python: Secret
    variables: Annotated[dict[str, str] | None, FOR_MAINTAINERS] = Field(description="Null except to maintainers.")
    secrets: Annotated[list[str] | None, FOR_MAINTAINERS] = Field(description="Their names, to maintainers.")
    allowed_paths: Annotated[list[str] | None, FOR_MAINTAINERS] = Field(description="Null except to maintainers.")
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
    variables: dict[str, str] | None = Field(None, description="Replaces all of them.")
    secrets: dict[str, str | None] | None = Field(None, description="Only those named change. Null or empty removes.")
    allowed_paths: list[str] | None = Field(None, description="Replaces all. Each from / or ~/, and may end in :ro.")
    sandbox: str | None = Field(None, description="Empty for the default confinement, `none`, or a wrapping command.")


class NewEnvironment(EnvironmentSettings):
    name: str


class EnvironmentChange(EnvironmentSettings):
    retired: bool | None = None


def with_valid_variables(settings: dict[str, Any]) -> dict[str, Any]:
    variables = settings.get("variables", {})
    if parse_variables(f"{name}={value}" for name, value in variables.items()) != variables:
        raise UserError("A variable's name cannot hold =.")
    if "secrets" in settings:
        settings["secrets"] = {name: value or "" for name, value in settings["secrets"].items()}
    return settings


@router.get(ENVIRONMENTS, auth=READ, response=Page[EnvironmentOut])
def list_environments(request: Request, project: str, paging: Query[Paging]) -> Paged:
    return paging.by_key(request, project_at(project).environments.all())


@router.post(ENVIRONMENTS, auth=CONFIGURE, response={201: EnvironmentOut})
def add_environment(request: Request, project: str, body: NewEnvironment) -> Environment:
    environment = Environment(**with_valid_variables(body.given()))
    projects.add_environment(project_at(project), environment)
    return environment


@router.patch(ENVIRONMENTS + "/{environment}", auth=CONFIGURE, response=EnvironmentOut)
def change_environment(request: Request, project: str, environment: str, body: EnvironmentChange) -> Environment:
    found = one(Environment.objects.all(), project__name=project, name=environment)
    changes = whole_settings(with_valid_variables(body.given()), found, request.auth.redactor)
    projects.update_environment(found, **changes)
    return found


@router.get("queues", auth=READ, response=Page[QueueOut])
def list_queues(request: Request, paging: Query[Paging]) -> Paged:
    """The work that waits for each environment, and whether a runner serves it."""
    return paging.by_offset(request, fleet.queues())
