"""What there is to hide, of all projects: the present values, and those that have been changed or removed."""

import html
from collections.abc import Iterable, Iterator
from functools import lru_cache
from xml.sax.saxutils import escape

from tracker.masking import values
from tracker.masking.patterns import without_likely_secrets
from tracker.masking.values import BUILD_COMMAND, SANDBOX, Named
from tracker.models import Environment, HiddenValue, Project
from workers.masking import Mask


def known_secrets() -> list[Named]:
    present = [pair for each in Environment.objects.values_list("secrets", flat=True) for pair in each.items()]
    return [*HiddenValue.objects.filter(is_secret=True).values_list("name", "value"), *present]


def known_values() -> list[Named]:
    """The settings that only maintainers see, and the secrets. A later name for the same text wins."""
    settings: list[Named] = []
    secrets: list[Named] = []
    names: list[str] = []
    for name, value, is_secret in HiddenValue.objects.values_list("name", "value", "is_secret"):
        (secrets if is_secret else settings).append((name, value))
    for environment in Environment.objects.values("name", "backend", "variables", "secrets", "sandbox"):
        settings += _settings_of(environment["variables"], environment["sandbox"])
        secrets += environment["secrets"].items()
        names += environment["name"], environment["backend"]
    for name, build_command in Project.objects.values_list("name", "build_command"):
        settings += values.of_shell_line(BUILD_COMMAND, build_command)
        names.append(name)
    return [*values.unless_public(settings, names), *secrets]


def mask_of(named: Iterable[Named]) -> Mask:
    return _mask(tuple(named))


def without_secrets(text: str) -> str:
    return mask_of(known_secrets()).text(text)


def for_outsiders(text: str) -> str:
    """For what leaves the tracker. Call it before the text is cut or escaped."""
    return without_likely_secrets(mask_of(known_values()).text(text))


def remember_environment(environment: Environment) -> None:
    """Before it changes, since old logs and reproducers still hold its values."""
    _remember(_settings_of(environment.variables, environment.sandbox), is_secret=False)
    _remember(environment.secrets.items(), is_secret=True)


def remember_project(project: Project) -> None:
    _remember(values.of_shell_line(BUILD_COMMAND, project.build_command), is_secret=False)


def _settings_of(variables: dict[str, str], sandbox: str) -> Iterator[Named]:
    yield from values.of_shell_line(SANDBOX, sandbox)
    yield from values.of_variables(variables)


def _remember(named: Iterable[Named], is_secret: bool) -> None:
    known = set(HiddenValue.objects.filter(is_secret=is_secret).values_list("name", "value"))
    new = [pair for pair in named if pair not in known]
    HiddenValue.objects.bulk_create(HiddenValue(name=name, value=value, is_secret=is_secret) for name, value in new)


@lru_cache(maxsize=8)
def _mask(named: tuple[Named, ...]) -> Mask:
    """Also as JUnit XML and saved pages spell them."""
    spellings = (str, escape, lambda value: escape(value, {'"': "&quot;"}), html.escape)
    return Mask(dict.fromkeys((name, spell(value)) for name, value in named for spell in spellings))
