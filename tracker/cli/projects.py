"""`project` and `env`: adding, changing and deleting projects and their environments."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracker.base.errors import UserError
from tracker.base.text import count, without_credentials
from tracker.cli.console import ProjectName, actor, load_project, say
from tracker.cli.environment_options import (
    Backend,
    BuildVariables,
    Device,
    Options,
    Packages,
    Paths,
    Python,
    Sandbox,
    Secrets,
    Variables,
    given_environment,
)
from tracker.ops.startup import open_database

if TYPE_CHECKING:
    from tracker.models import Environment, Project

project_app = typer.Typer(name="project", help="Add, list, change and delete projects.")
env_app = typer.Typer(name="env", help="Add, change, retire and delete the environments where cases run.")

NEW_NAME_NEEDED = "CI needs the new name, and so do runners when they next start."

Branch = Annotated[str | None, typer.Option(metavar="B", help="By default, the repository's own.")]
Build = Annotated[str | None, typer.Option(metavar="CMD", help="A shell line, run in each revision's checkout.")]
Incremental = Annotated[
    bool | None, typer.Option(help="Start each build from the files of the last, to compile only what changed.")
]
GitHub = Annotated[str | None, typer.Option(metavar="OWNER/REPO")]
OnnxVersion = Annotated[str | None, typer.Option(metavar="V", help="The onnx release to take conformance tests from.")]
Since = Annotated[str | None, typer.Option(metavar="REV", help="Ignore all revisions before this one.")]
Pre = Annotated[bool | None, typer.Option(help="Follow the package's pre-releases too, such as release candidates.")]
NightlyIndex = Annotated[
    str | None, typer.Option(metavar="URL", help="Follow its pre-releases on this index or page too. '' turns it off.")
]
CheckPulls = Annotated[bool | None, typer.Option(help="Check the repository's pull requests, and answer on each.")]
Mode = Annotated[str | None, typer.Option(help="What is sent upstream: dry-run (the default), comment or close.")]
PublicLogs = Annotated[
    bool | None, typer.Option(help="Under `serve --public`, show anyone its logs, reproducers and machines.")
]
Confirm = Annotated[str | None, typer.Option(metavar="NAME", help="Its name again, in place of typing it when asked.")]


@project_app.command("add")
def add_project(
    context: typer.Context,
    name: str,
    git: Annotated[str | None, typer.Option(metavar="URL", help="Track a branch of this repository.")] = None,
    pypi: Annotated[str | None, typer.Option(metavar="PACKAGE", help="Track the releases of this package.")] = None,
    branch: Branch = None,
    build: Build = None,
    incremental: Incremental = None,
    since: Since = None,
    pre: Pre = None,
    nightly_index: NightlyIndex = None,
    github: GitHub = None,
    mode: Mode = None,
    check_pull_requests: CheckPulls = None,
    onnx_version: OnnxVersion = None,
    public_logs: PublicLogs = None,
    backend: Backend = None,
    device: Device = None,
    python: Python = None,
    options: Options = None,
    variables: Variables = None,
    build_variables: BuildVariables = None,
    secrets: Secrets = None,
    paths: Paths = None,
    packages: Packages = None,
    sandbox: Sandbox = None,
) -> None:
    """Add a project, with a first environment named `local`."""
    source = source_of(git, pypi)
    open_database()
    from tracker.issues import projects
    from tracker.models import Project

    details = _given(
        branch=branch,
        build_command=build,
        incremental=incremental,
        since=since,
        pre_releases=pre,
        nightly_index=nightly_index,
        github_repository=github,
        mode=mode,
        check_pull_requests=check_pull_requests,
        onnx_version=onnx_version,
        public_logs=public_logs,
    )
    _check_repository(github, check_pull_requests=check_pull_requests)
    project = Project(name=name, **source, **details)
    environment = projects.new_environment(project, **given_environment(context))
    projects.add_project(project, environment)
    say(f"Added {project}, with {count(project.revisions.count(), 'revision')} and the environment local.")


@project_app.command("set")
def set_project(
    name: ProjectName,
    branch: Branch = None,
    build: Build = None,
    incremental: Incremental = None,
    since: Since = None,
    pre: Pre = None,
    nightly_index: NightlyIndex = None,
    github: GitHub = None,
    mode: Mode = None,
    check_pull_requests: CheckPulls = None,
    onnx_version: OnnxVersion = None,
    public_logs: PublicLogs = None,
    streak: Annotated[int | None, typer.Option(help="The fewest passes in a row that close a case.")] = None,
    flake_seconds: Annotated[int | None, typer.Option(help="Time for ruling out that a fix left a flake.")] = None,
    extra_run_minutes: Annotated[float | None, typer.Option(help="Time for checking one fix of one case.")] = None,
    builds_per_day: Annotated[int | None, typer.Option(help="Builds that bisection may spend.")] = None,
    test_path: Annotated[
        list[str] | None, typer.Option(help="More files that are test, or with a ! code. May be repeated.")
    ] = None,
    sweep: Annotated[bool | None, typer.Option(help="Run the conformance suite on every new revision.")] = None,
    poll_seconds: int | None = None,
    sync_label: Annotated[str | None, typer.Option(metavar="LABEL", help="Import the GitHub issues with it.")] = None,
    webhook: Annotated[str | None, typer.Option(metavar="URL", help="Slack-compatible. '' turns it off.")] = None,
) -> None:
    """Change a project's settings."""
    project = load_project(name)
    from tracker.issues.projects import update_project

    changes = _given(
        branch=branch,
        build_command=build,
        incremental=incremental,
        since=since,
        pre_releases=pre,
        nightly_index=nightly_index,
        github_repository=github,
        mode=mode,
        check_pull_requests=check_pull_requests,
        onnx_version=onnx_version,
        base_streak=streak,
        flake_seconds=flake_seconds,
        extra_run_minutes=extra_run_minutes,
        builds_per_day=builds_per_day,
        test_paths=test_path or None,
        sweep_each_revision=sweep,
        poll_seconds=poll_seconds,
        sync_label=sync_label,
        webhook_url=webhook,
        public_logs=public_logs,
    )
    _check_repository(
        github or project.github_repository, sync_label=sync_label, check_pull_requests=check_pull_requests
    )
    if not changes:
        raise UserError("Say what to change. See `allclose project set --help`.")
    update_project(project, **changes)
    say(f"Changed {project}.")


@project_app.command("rename")
def rename_project(name: ProjectName, new_name: str) -> None:
    """Rename a project. Its pages move with it."""
    project = load_project(name)
    from tracker.issues.projects import update_project

    update_project(project, name=new_name)
    say(f"Renamed {name} to {project}. {NEW_NAME_NEEDED} Links to its old pages stop working.")


@project_app.command("delete")
def delete_project(name: ProjectName, confirm: Confirm = None) -> None:
    """Delete a project with all that it holds. Says what will go, and asks for its name."""
    _delete(load_project(name), confirm)


@project_app.command("list")
def list_projects() -> None:
    """List projects and their environments."""
    open_database()
    from tracker.models import Project
    from tracker.security.masking import without_secrets

    for project in Project.objects.prefetch_related("environments", "followings__runtime"):
        line = f"{project}: {without_credentials(project.location)} {project.branch}".rstrip()
        say(f"{line} (public logs)" if project.public_logs else line)
        for environment in project.environments.all():
            say(f"    {_describe(environment)}")
        if project.pre_releases:
            say("    It follows pre-releases.")
        if project.nightly_index:
            say(f"    Its nightlies come from {without_secrets(without_credentials(project.nightly_index))}")
        if runtimes := [following.runtime.name for following in project.followings.all()]:
            say(f"    It follows {', '.join(runtimes)}.")


@env_app.command("add")
def add_environment(
    context: typer.Context,
    project_name: ProjectName,
    name: str,
    backend: Backend = None,
    device: Device = None,
    python: Python = None,
    options: Options = None,
    variables: Variables = None,
    build_variables: BuildVariables = None,
    secrets: Secrets = None,
    paths: Paths = None,
    packages: Packages = None,
    sandbox: Sandbox = None,
) -> None:
    """Add an environment. Every case of the project runs on it."""
    project = load_project(project_name)
    from tracker.issues import projects

    environment = projects.new_environment(project, name=name, **given_environment(context))
    projects.add_environment(project, environment)
    say(f"Added {_describe(environment)}.")


@env_app.command("set")
def set_environment(
    context: typer.Context,
    project_name: ProjectName,
    name: str,
    backend: Backend = None,
    device: Device = None,
    python: Python = None,
    options: Options = None,
    variables: Variables = None,
    build_variables: BuildVariables = None,
    secrets: Secrets = None,
    paths: Paths = None,
    packages: Packages = None,
    sandbox: Sandbox = None,
    retired: Annotated[bool | None, typer.Option("--retire/--restore", help="Retiring keeps its history.")] = None,
) -> None:
    """Change an environment. Each of --option, --set, --build-set, --allow-path and --with replaces all its values.

    '' clears any of the five. Secrets change one by one.
    """
    project = load_project(project_name)
    from tracker.issues import projects

    environment = projects.find_environment(project, name)
    changes = given_environment(context) | _given(retired=retired)
    projects.update_environment(environment, **changes)
    say(f"Now {_describe(environment)}.")


@env_app.command("rename")
def rename_environment(project_name: ProjectName, name: str, new_name: str) -> None:
    """Rename an environment. It keeps its runs."""
    project = load_project(project_name)
    from tracker.issues import projects

    projects.update_environment(projects.find_environment(project, name), name=new_name)
    say(f"Renamed {name} to {new_name}. {NEW_NAME_NEEDED}")


@env_app.command("delete")
def delete_environment(project_name: ProjectName, name: str, confirm: Confirm = None) -> None:
    """Delete an environment with its runs. Says what will go, and asks for its name."""
    project = load_project(project_name)
    from tracker.issues.projects import find_environment

    _delete(find_environment(project, name), confirm)


def source_of(git: str | None, pypi: str | None) -> dict[str, str]:
    if (git is None) == (pypi is None):
        raise UserError("Give either --git URL or --pypi PACKAGE.")
    return {"kind": "pypi" if git is None else "git", "location": git or pypi or ""}


def _check_repository(repository: str | None, **options: object) -> None:
    for name, value in options.items():
        if value and not repository:
            raise UserError(f"--{name.replace('_', '-')} needs the project's repository: give --github OWNER/REPO too.")


def _delete(record: "Project | Environment", typed_name: str | None) -> None:
    from tracker.issues import deleting

    for line in deleting.consequences(record):
        say(line)
    if typed_name is None:
        print(f"To confirm, type {record}: ", end="", flush=True)
        if not (typed_name := sys.stdin.readline()):
            say()
            raise UserError(f"Nothing was deleted. Where nobody can type the name, add --confirm {record}.")
    deleting.delete(record, typed_name, actor())
    say(f"Deleted {record}.")


def _describe(environment: "Environment") -> str:
    details = [environment.backend, environment.device, environment.python, "retired" * environment.retired]
    options = [f"{name}={value}" for name, value in environment.options.items()]
    named = {"options": options, "with": environment.packages, "builds get": environment.build_variables}
    lists = [f"{label}: {' '.join(names)}" for label, names in named.items() if names]
    return f"{environment} ({'; '.join([', '.join(filter(None, details)), *lists, *environment.exceptions])})"


def _given(**options: Any) -> dict[str, Any]:
    """The options that were on the command line."""
    return {name: value for name, value in options.items() if value is not None}
