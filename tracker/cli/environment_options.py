"""The options that describe an environment, which `project add`, `env` and `diff` share. They need no database."""

import os
from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer

from tracker.base.errors import UserError
from workers.harness.backends import backend_names

BACKENDS = ", ".join(["onnxruntime (the default)", *backend_names()[1:]])
Backend = Annotated[str | None, typer.Option(help=f"{BACKENDS} or a module. A package on PyPI defaults to its own.")]
Device = Annotated[str | None, typer.Option(metavar="D", help="An execution provider or a target.")]
Python = Annotated[str | None, typer.Option(metavar="PATH", help="The interpreter on the runner.")]
Options = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="KEY=VALUE", help="A session or compile option of the backend. May be repeated."),
]
Variables = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A variable for runs. May be repeated.")
]
BuildVariables = Annotated[
    list[str] | None, typer.Option("--build-set", metavar="KEY=VALUE", help="A variable for builds. May be repeated.")
]
Secrets = Annotated[
    list[str] | None,
    typer.Option(
        "--secret",
        metavar="KEY=VALUE",
        help="A variable that is never shown again. KEY alone takes it from this shell, and KEY= removes it. "
        "May be repeated.",
    ),
]
Paths = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-path",
        metavar="PATH[:ro]",
        help="A path on the runner that confined code may write to, or with :ro only read. May be repeated.",
    ),
]
Packages = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="PACKAGE",
        help="A package to install for every run, such as scipy or onnx==1.16.1. May be repeated.",
    ),
]
Sandbox = Annotated[
    str | None,
    typer.Option(
        metavar="CMD",
        help="'' is the default confinement, and none turns it off. Any other line wraps reproducers in its place.",
    ),
]


def given_environment(context: typer.Context) -> dict[str, Any]:
    """For a command that takes every option of an environment, under the names that `environment_settings` has."""
    return environment_settings(**{name: context.params[name] for name in signature(environment_settings).parameters})


def environment_settings(
    *,
    backend: str | None,
    device: str | None,
    python: str | None,
    options: list[str] | None,
    variables: list[str] | None,
    secrets: list[str] | None,
    paths: list[str] | None,
    packages: list[str] | None,
    sandbox: str | None,
    build_variables: list[str] | None = None,
) -> dict[str, Any]:
    """The fields of an environment that were on the command line."""
    from tracker.base.environments import parse_options, parse_secrets, parse_variables

    # Runs start in other folders. Links are kept, as a virtual environment's interpreter is one.
    if python and "/" in python and not python.startswith("$"):
        python = str(Path(python).expanduser().absolute())
    settings = {
        "backend": backend,
        "device": device,
        "python": python,
        "options": parse_options(filter(None, options)) if options else None,
        "variables": parse_variables(filter(None, variables)) if variables else None,
        "build_variables": parse_variables(filter(None, build_variables)) if build_variables else None,
        "secrets": parse_secrets(map(_with_value, secrets)) if secrets else None,
        "allowed_paths": [_absolute(path) for path in paths if path] if paths else None,
        "packages": list(filter(None, packages)) if packages else None,
        "sandbox": sandbox,
    }
    return {name: value for name, value in settings.items() if value is not None}


def _with_value(secret: str) -> str:
    if "=" in secret:
        return secret
    if not os.environ.get(secret):  # the message must not repeat it, as it may be a value with no name
        raise UserError("--secret KEY takes its value from this shell, which exports no such variable.")
    return f"{secret}={os.environ[secret]}"


def _absolute(allowed: str) -> str:
    """~ is left for the runner, whose home may be another."""
    path = allowed.removesuffix(":ro")
    if not path or path.startswith("~"):
        return allowed
    return os.path.abspath(path) + allowed[len(path) :]  # noqa: PTH100, since links are the runner's to follow
