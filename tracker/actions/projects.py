import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.db import transaction
from django.utils import timezone
from packaging.version import InvalidVersion, Version

from tracker.actions.editing import save_valid
from tracker.actions.environments import change_secrets, check_paths
from tracker.errors import UserError
from tracker.masking.known import remember_environment, remember_project
from tracker.masking.scrubbing import scrub
from tracker.models import Environment, Issue, Job, Project, Run
from tracker.revisions import sync
from tracker.revisions.listing import Listed
from tracker.text import clean

FIRST_ENVIRONMENT = "local"
SOURCE_FIELDS = {"location", "branch", "since"}


def find_project(name: str) -> Project:
    if project := Project.objects.filter(name=clean(name)).first():
        return project
    known = ", ".join(Project.objects.values_list("name", flat=True))
    hint = f"There is: {known}." if known else "Make one with `allclose project add`."
    raise UserError(f"There is no project named {name!r}. {hint}")


def find_environment(project: Project, name: str) -> Environment:
    if environment := project.environments.filter(name=clean(name)).first():
        return environment
    raise UserError(f"The project {project} has no environment named {name!r}.")


def add_project(project: Project, environment: Environment) -> None:
    """Save a new project with its revisions and its first environment, if its source can be read."""
    if Project.objects.filter(name=clean(project.name)).exists():
        raise UserError(f"There is already a project named {project.name!r}.")
    listed = _read_source(project)
    with transaction.atomic():
        save_valid(project)
        sync.store(project, listed)
        environment.name = environment.name or FIRST_ENVIRONMENT
        _add_environment(project, environment)
    scrub(environment.secrets.items())


def update_project(project: Project, **changes: Any) -> None:
    draft = Project.objects.get(pk=project.pk)
    changes = {name: value for name, value in changes.items() if getattr(draft, name) != value}
    for name, value in changes.items():
        setattr(draft, name, value)
    listed = _read_source(draft) if SOURCE_FIELDS & changes.keys() else None
    _check(draft)
    with transaction.atomic():
        current = Project.objects.select_for_update(no_key=True).get(pk=project.pk)
        remember_project(current)
        for name in changes:
            setattr(current, name, getattr(draft, name))
        save_valid(current)
        if listed is not None:
            sync.store(current, listed)
        current.issues.all().mark_for_review()
        if "test_paths" in changes:
            _forget_crossings(current)
    project.refresh_from_db()


def _forget_crossings(project: Project) -> None:
    """They parted the tests from the code along another line."""
    runs = Run.objects.filter(case__issue__in=project.issues.filter(state=Issue.State.OPEN))
    runs.filter(crossed=True).update(voided=True)
    runs.filter(crossed=False).exclude(tests_digest=None).update(tests_from=None, tests_digest=None)
    Job.objects.filter(environment__project=project).exclude(tests_from=None).delete()


def add_environment(project: Project, environment: Environment) -> None:
    _add_environment(project, environment)
    scrub(environment.secrets.items())


@transaction.atomic
def _add_environment(project: Project, environment: Environment) -> None:
    if project.environments.filter(name=clean(environment.name)).exists():
        raise UserError(f"The project {project} already has an environment named {environment.name!r}.")
    environment.project = project
    secrets, environment.secrets = environment.secrets, {}
    _save_environment(environment, secrets)


def update_environment(environment: Environment, secrets: Mapping[str, str] | None = None, **changes: Any) -> None:
    """`retired=True` drops it from every case, and keeps its history. Only the secrets that are named change."""
    with transaction.atomic():
        current = Environment.objects.select_for_update(no_key=True).get(pk=environment.pk)
        remember_environment(current)
        for name, value in changes.items():
            setattr(current, name, value)
        _save_environment(current, secrets or {})
        if current.retired:
            current.jobs.all().delete()
    environment.refresh_from_db()
    scrub((name, value) for name, value in (secrets or {}).items() if value)


def _save_environment(environment: Environment, secrets: Mapping[str, str]) -> None:
    change_secrets(environment, secrets)
    check_paths(environment.allowed_paths)
    environment.sandbox = environment.sandbox.strip()
    save_valid(environment)
    environment.project.issues.all().mark_for_review()


def _read_source(project: Project) -> list[Listed]:
    _check(project)
    if project.kind == Project.Kind.GIT:
        # Runners start in other folders.
        with suppress(OSError, RuntimeError):
            project.location = str(Path(project.location).expanduser().resolve(strict=True))
        project.branch = project.branch or sync.mirror_of(project).default_branch()
        if project.since:
            sync.mirror_of(project).fetch(f"refs/heads/{project.branch}")
            project.since = sync.mirror_of(project).resolve(project.since) or project.since
    listed = sync.list_revisions(project)
    if project.since and listed[0].name != project.since:
        raise UserError(f"Unknown revision {project.since!r}.")
    project.polled_at = timezone.now()
    return listed


def _check(project: Project) -> None:
    if not project.location.strip() or clean(project.location) != project.location:
        raise UserError("Give a git URL or the name of a package.")
    if project.kind == Project.Kind.PYPI and (project.branch or project.build_command):
        raise UserError("Releases from PyPI have no branch and no build command.")
    if re.search(r"[\s:*?\[\\^~\0]", project.branch):
        raise UserError(f"{project.branch!r} is not the name of a branch.")
    try:
        Version(project.onnx_version or "0")
    except InvalidVersion as error:
        raise UserError(f"{project.onnx_version!r} is not an onnx release number, such as 1.14.1.") from error
