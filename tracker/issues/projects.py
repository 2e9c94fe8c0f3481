"""Adding and changing projects and their environments, with the environments' variables, secrets and paths."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import Value
from django.db.models.functions import Replace
from django.utils import timezone
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from tracker.base.environments import check_paths, check_secret, checked_packages
from tracker.base.errors import UserError
from tracker.base.text import clean
from tracker.issues import listing
from tracker.issues.editing import save_valid
from tracker.issues.scrubbing import scrub
from tracker.jobs import revisions
from tracker.jobs.sources import Listed
from tracker.models import Environment, HiddenValue, Issue, Job, Outgoing, Project, Run
from tracker.models.signals import environment_renaming
from tracker.security.masking import remember_environment, remember_project
from workers.builds.nightlies import LOGIN, secrets_of
from workers.harness.backends import backend_names
from workers.shared.imports import family
from workers.shared.masking import SHORTEST_SECRET

FIRST_ENVIRONMENT = "local"
NIGHTLY_INDEX = re.compile(r"https?://((?P<login>[^\s/?#@\[\]]+)@)?([\w.-]+|\[[\da-f:]+\])(:\d+)?(/[^\s?#@]*)?")
BUILD_FIELDS = {"location", "build_command"}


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


def find_environments(project: Project, names: Iterable[str]) -> list[Environment]:
    """A name that is given twice counts once."""
    return [find_environment(project, name) for name in dict.fromkeys(names)]


def backend_for(project: Project) -> str:
    """The built-in backend that is named as its package or itself is, if there is one."""
    backends = {family(name): name for name in backend_names() if name != "reference"}
    names = [project.location, project.name] if project.kind == Project.Kind.PYPI else [project.name]
    return next(filter(None, (backends.get(family(name)) for name in names)), "")


def usual_backend(project: Project) -> str:
    """For an environment that names none. A package's releases are to run its models, if it has a backend."""
    own = backend_for(Project(kind=project.kind, location=project.location))
    return own or str(Environment._meta.get_field("backend").default)


def new_environment(project: Project, **settings: Any) -> Environment:
    """Unsaved."""
    return Environment(**{"backend": usual_backend(project)} | settings)


def add_project(project: Project, environment: Environment) -> None:
    """Save a new project with its revisions and its first environment, if its source can be read."""
    _check_project_name(project.name)
    listed = _read_source(project)
    with transaction.atomic():
        save_valid(project)
        _hide_login(project)
        revisions.store_revisions(project, listed)
        environment.name = environment.name or FIRST_ENVIRONMENT
        _add_environment(project, environment)
    scrub(environment.secrets.items())


def update_project(project: Project, **changes: Any) -> None:
    edited = Project.objects.get(pk=project.pk)
    changes = {name: value for name, value in changes.items() if getattr(edited, name) != value}
    for name, value in changes.items():
        setattr(edited, name, value)
    listed = _read_source(edited) if revisions.SOURCE_FIELDS & changes.keys() else None
    _check_settings(edited)
    with transaction.atomic():
        current = Project.objects.select_for_update(no_key=True).get(pk=project.pk)
        # First, as a new name waits for every review that writes, and those must not be waiting for us.
        current.issues.all().mark_for_review()
        remember_project(current)
        if "name" in changes:
            _follow_project_rename(current, edited.name)
        for name in changes:
            setattr(current, name, getattr(edited, name))
        save_valid(current)
        _hide_login(current)
        if listed is not None:
            revisions.store_revisions(current, listed)
        if BUILD_FIELDS & changes.keys():
            current.environments.update(changed_at=timezone.now())
        if "test_paths" in changes:
            _forget_crossings(current)
    project.refresh_from_db()


def add_environment(project: Project, environment: Environment) -> None:
    _add_environment(project, environment)
    scrub(environment.secrets.items())


def update_environment(environment: Environment, secrets: Mapping[str, str] | None = None, **changes: Any) -> None:
    """`retired=True` drops it from every case, and keeps its history. Only the secrets that are named change."""
    with transaction.atomic():
        Project.objects.select_for_update(no_key=True).filter(pk=environment.project_id).first()  # for its drafts
        current = Environment.objects.select_for_update(no_key=True).filter(pk=environment.pk).first()
        if current is None:
            raise UserError(f"The environment {environment} has been deleted.")
        remember_environment(current)
        if changes.get("name", current.name) != current.name:
            _check_environment_name(current.project, changes["name"])
            listing.follow_rename(current, changes["name"])
            environment_renaming.send(Environment, environment=current, name=clean(changes["name"]))
        changed = {name for name, value in changes.items() if getattr(current, name) != value}
        if secrets or changed - {"name", "retired"}:
            current.changed_at = timezone.now()
        for name, value in changes.items():
            setattr(current, name, value)
        _save_environment(current, secrets or {})
        if current.retired:
            current.jobs.all().delete()
    environment.refresh_from_db()
    scrub((name, value) for name, value in (secrets or {}).items() if value)


def _check_project_name(name: str) -> None:
    if Project.objects.filter(name=clean(name)).exists():
        raise UserError(f"There is already a project named {name!r}.")


def _read_source(project: Project) -> list[Listed]:
    _check_settings(project)
    if project.kind == Project.Kind.GIT:
        # Runners start in other folders.
        with suppress(OSError, RuntimeError):
            project.location = str(Path(project.location).expanduser().resolve(strict=True))
        project.branch = project.branch or revisions.mirror_of(project).default_branch()
        if project.since:
            revisions.mirror_of(project).fetch(f"refs/heads/{project.branch}")
            project.since = revisions.commit_named(project, project.since) or project.since
    listed = revisions.list_revisions(project)
    if project.since and listed[0].name != project.since:
        raise UserError(f"Unknown revision {project.since!r}.")
    project.polled_at = timezone.now()
    return listed


def _check_settings(project: Project) -> None:
    if not project.location.strip() or clean(project.location) != project.location:
        raise UserError("Give a git URL or the name of a package.")
    if project.kind == Project.Kind.PYPI and (project.branch or project.build_command or project.incremental):
        raise UserError("Releases from PyPI have no branch and no build command.")
    if project.kind == Project.Kind.PYPI and project.check_pull_requests:
        raise UserError("Releases from PyPI have no pull requests to check.")
    if project.kind == Project.Kind.GIT and (project.pre_releases or project.nightly_index):
        raise UserError("Only a package from PyPI has pre-releases and a nightly index.")
    if project.nightly_index:
        _check_nightly_index(project.nightly_index)
    if re.search(r"[\s:*?\[\\^~\0]", project.branch):
        raise UserError(f"{project.branch!r} is not the name of a branch.")
    try:
        Version(project.onnx_version or "0")
    except InvalidVersion as error:
        raise UserError(f"{project.onnx_version!r} is not an onnx release number, such as 1.14.1.") from error


def _check_nightly_index(url: str) -> None:
    """Whatever in it is secret must be where it can be told from the rest. A refusal does not repeat it."""
    if not (address := NIGHTLY_INDEX.fullmatch(url)) or not (url.isascii() and url.isprintable()):
        raise UserError(
            "Give the nightly index as https://HOST/PATH or https://USER:PASSWORD@HOST/PATH, with no query. "
            "In a password, write @ as %40 and / as %2F."
        )
    if f"${LOGIN}" in url:
        raise UserError("A hidden login does not follow the index to another address. Type it again.")
    if address["login"] and len(address["login"]) < SHORTEST_SECRET:
        raise UserError(
            f"The index's login needs at least {SHORTEST_SECRET} characters, or masking it would ruin logs."
        )


def _hide_login(project: Project) -> None:
    for name, value in secrets_of(project.nightly_index):
        if not HiddenValue.objects.filter(name=name, value=value, is_secret=True).exists():
            HiddenValue.objects.create(name=name, value=value, is_secret=True)


def _follow_project_rename(project: Project, name: str) -> None:
    """Mend saved views and unsent messages. A message that may have arrived stays, as it is looked for by its words."""
    _check_project_name(name)
    listing.follow_rename(project, name)
    old, new = (Value(f"/projects/{clean(each)}/issues/") for each in (project.name, name))
    unsent = Outgoing.objects.of(project).filter(commented_at=None, in_doubt="")
    unsent.exclude(state=Outgoing.State.SENT).update(body=Replace("body", old, new))
    project.notices.update(text=Replace("text", old, new))


def _forget_crossings(project: Project) -> None:
    """Earlier crossings told tests from code by the old test paths, so they no longer count."""
    runs = Run.objects.filter(case__issue__in=project.issues.filter(state=Issue.State.OPEN))
    runs.filter(crossed=True).update(voided=True)
    runs.filter(crossed=False).exclude(tests_digest=None).update(tests_from=None, tests_digest=None)
    Job.objects.filter(environment__project=project).exclude(tests_from=None).delete()


@transaction.atomic
def _add_environment(project: Project, environment: Environment) -> None:
    _check_environment_name(project, environment.name)
    environment.project = project
    secrets, environment.secrets = environment.secrets, {}
    _save_environment(environment, secrets)


def _save_environment(environment: Environment, secrets: Mapping[str, str]) -> None:
    _change_secrets(environment, secrets)
    check_paths(environment.allowed_paths)
    if environment.build_variables and environment.project.kind == Project.Kind.PYPI:
        raise UserError("Releases from PyPI are not built, so they take no build variables.")
    environment.packages = checked_packages(environment.packages)
    _check_packages(environment.packages, environment.project)
    environment.sandbox = environment.sandbox.strip()
    environment.project.issues.all().mark_for_review()  # first, as in `update_project`
    save_valid(environment)


def _check_environment_name(project: Project, name: str) -> None:
    if project.environments.filter(name=clean(name)).exists():
        raise UserError(f"The project {project} already has an environment named {name!r}.")


def _change_secrets(environment: Environment, changes: Mapping[str, str]) -> None:
    """One by one, since nobody can read the others back. An empty value removes one."""
    for name, value in changes.items():
        check_secret(name, value)
        if not value:
            if environment.secrets.pop(name, None) is None:
                raise UserError("A secret's value is empty, and there is none of that name to remove.")
        else:
            environment.secrets[name] = value
            environment.variables = {key: each for key, each in environment.variables.items() if key != name}
    if both := sorted(environment.secrets.keys() & environment.variables.keys()):
        raise UserError(f"{both[0]} is a secret. To make it a plain variable, remove it too: --secret {both[0]}=")


def _check_packages(packages: list[str], project: Project) -> None:
    for name in (Requirement(each).name for each in packages):
        if project.kind == Project.Kind.PYPI and family(name) == family(project.location):
            raise UserError(f"{name} would take the place of {project.location}, whose releases are under test.")
