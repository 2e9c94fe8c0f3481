"""The environment variables that builds and reproducers get."""

import os
import re
from collections.abc import Mapping

HIDDEN = re.compile(
    r"(ALLCLOSE|DJANGO|CELERY|POSTGRES|REDIS|REDISCLI)_.*|PG(PASSWORD|PASSFILE|USER|HOST|PORT|DATABASE|SERVICE)"
    r"|DATABASE_URL|BROKER_URL|SECRET_KEY|(GH|GITHUB)_(ENTERPRISE_)?TOKEN"
    # These would aim git, pytest or Python at the runner's own repository, tests or installation.
    r"|GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR)|PYTEST_(CURRENT_TEST|XDIST_.*|VERSION)"
    r"|VIRTUAL_ENV|PYTHON(HOME|OPTIMIZE|INSPECT)|MAKE(FLAGS|LEVEL)|MFLAGS"
)
REFERENCE = re.compile(r"\$(?:(\w+)|\{(\w+)\}|\$)")


def inherited_variables(secret: str = "") -> dict[str, str]:
    """The runner's own, less Allclose's settings and any variable that holds the secret."""
    kept = {name: value for name, value in os.environ.items() if not HIDDEN.fullmatch(name)}
    kept = {name: value for name, value in kept.items() if len(secret) < 16 or secret not in value}
    return {**kept, "ORT_DISABLE_TELEMETRY": "1", "PYTHONUNBUFFERED": "1"}


def with_settings(variables: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """Adds `--set` values in order, with $NAME and ${NAME} expanded as a shell would. $$ is a dollar sign."""
    result = dict(variables)
    for name, value in settings.items():
        result[name] = REFERENCE.sub(lambda m: "$" if m[0] == "$$" else result.get(m[1] or m[2], ""), value)
    return result
