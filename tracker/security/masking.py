"""What there is to hide, and masks that replace it with a name such as `$HF_TOKEN`.

There are three kinds. Nobody sees an environment's secrets. Only maintainers see settings, which are the variables, the
sandbox and the build command. Likely secrets are found by their look alone, and are taken out of what is sent away.
Secrets and settings are gathered from all projects, and stay hidden after they are changed or removed.
"""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from xml.sax.saxutils import escape

from tracker.base.text import without_credentials
from tracker.models import Environment, HiddenValue, Project
from workers.shared.masking import Mask
from workers.shared.variables import expand

SHORTEST_VALUE = 8  # hiding the "1" of DEBUG=1 would ruin a log and protect nothing
BUILD_COMMAND, SANDBOX = "BUILD_COMMAND", "SANDBOX"

# For finding the parts of a setting that may turn up in a log.
UNKNOWN = "\0"  # stands for what only the runner can expand
BETWEEN_STEPS = re.compile(r"[\n;|&]+")
ARGUMENT = re.compile(r"""(?:=|(?i:token|password|secret|key|bearer) +)["']?([^\s"'$;|&]+)""")
RANDOM = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{12}")
WORD = re.compile(r"""[^\s"'=;|&()<>]+""")

# For finding likely secrets.
HIDDEN = "[hidden]"
WORDS_FOR_A_SECRET = ("secret", "passw", "token", "key", "credential")
PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s@:]*:[^/\s@]+@")
ASSIGNMENT = re.compile(
    r"""
    (?P<name>
        (?: (?i: secret | passw(?:or)?d | token | credentials? | (?:api|access|private|secret)[_-]?key ) | _KEY )
        (?i: _(?:id|base|\d+) )?
    )
    (?P<sign> \\?["']\]?[ \t]*[:=] | [ \t]*= | (?<=[A-Z]): ) (?P<gap> [ \t]* )
    (?: (?P<quote> \\?["'] ) (?P<quoted> [^"'\n]{6,}? ) (?= (?P=quote) | $ )
      | (?P<bare> (?!=) [^\s"',;()\[\]{}]{6,} ) (?P<call> [(\[] )? )
    """,
    re.VERBOSE,
)
HARMLESS = re.compile(r"\$\w+|\[hidden\]|-?\d+\.\d[\d.e+-]*")

Named = tuple[str, str]  # a name, and the text that it stands for
Hide = Callable[[str], str]  # gives the text with something masked


def without_secrets(text: str) -> str:
    return mask_of(known_secrets()).text(text)


def for_outsiders(text: str) -> str:
    """Mask all three kinds in text that leaves the tracker. Call this before the text is cut or escaped."""
    return without_likely_secrets(mask_of(known_values()).text(text))


def mask_of(named: Iterable[Named]) -> Mask:
    """It also finds each value as JUnit XML and saved pages spell it."""
    return _mask(tuple(named))


@lru_cache(maxsize=8)  # an import masks thousands of texts, and a mask for a private key takes milliseconds to build
def _mask(named: tuple[Named, ...]) -> Mask:
    spellings = (str, escape, lambda value: escape(value, {'"': "&quot;"}), html.escape)
    return Mask(dict.fromkeys((name, spell(value)) for name, value in named for spell in spellings))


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
    for environment in Environment.objects.values(
        "name", "backend", "variables", "build_variables", "secrets", "sandbox"
    ):
        settings += _settings_of(environment["variables"], environment["build_variables"], environment["sandbox"])
        secrets += environment["secrets"].items()
        names += environment["name"], environment["backend"]
    for name, build_command in Project.objects.values_list("name", "build_command"):
        settings += _parts_of_shell_line(BUILD_COMMAND, build_command)
        names.append(name)
    return [*unless_public(settings, names), *secrets]


def remember_environment(environment: Environment) -> None:
    """Call this before the environment changes, since old logs and reproducers still hold its values."""
    _remember(_settings_of(environment.variables, environment.build_variables, environment.sandbox), is_secret=False)
    _remember(environment.secrets.items(), is_secret=True)


def remember_project(project: Project) -> None:
    _remember(_parts_of_shell_line(BUILD_COMMAND, project.build_command), is_secret=False)


def _remember(named: Iterable[Named], is_secret: bool) -> None:
    known = set(HiddenValue.objects.filter(is_secret=is_secret).values_list("name", "value"))
    new = [pair for pair in named if pair not in known]
    HiddenValue.objects.bulk_create(HiddenValue(name=name, value=value, is_secret=is_secret) for name, value in new)


def _settings_of(variables: dict[str, str], build_variables: dict[str, str], sandbox: str) -> Iterator[Named]:
    yield from _parts_of_shell_line(SANDBOX, sandbox)
    yield from parts_of_variables(variables, build_variables)


def parts_of_variables(*groups: Mapping[str, str]) -> Iterator[Named]:
    """Each value as it was written, and those parts of its expansion that do not depend on the runner's variables."""
    expanded: dict[str, str] = {}
    for name, value in (pair for variables in groups for pair in variables.items()):
        expanded[name] = expand(value, expanded, UNKNOWN)
        yield from _long_enough(name, [value, *expanded[name].split(UNKNOWN)])


def _parts_of_shell_line(name: str, line: str) -> Iterator[Named]:
    """The whole line, each step, and the arguments that may be keys. Its other words may be the names of tests."""
    steps = [step for step in map(str.strip, BETWEEN_STEPS.split(line)) if " " in step]
    keys = [word for word in WORD.findall(line) if RANDOM.search(word)]
    return _long_enough(name, [line.strip(), *steps, *ARGUMENT.findall(line), *keys])


def words_of(name: str, line: str) -> Iterator[Named]:
    return _long_enough(name, WORD.findall(line))


def unless_public(values: Iterable[Named], names: Iterable[str]) -> list[Named]:
    """Hiding a value that is also a project's name would only give it away."""
    public = " ".join(names)
    return [(name, value) for name, value in values if value not in public]


def _long_enough(name: str, texts: Iterable[str]) -> Iterator[Named]:
    return ((name, text) for text in dict.fromkeys(texts) if len(text) >= SHORTEST_VALUE)


def without_likely_secrets(text: str) -> str:
    """Without the credentials of URLs, or what is assigned to a name such as HF_TOKEN."""
    if "@" in text:
        text = PASSWORD_IN_URL.sub("", without_credentials(text))
    if not _mentions_a_secret(text):
        return text
    return "\n".join(
        ASSIGNMENT.sub(_hide_value, line) if _mentions_a_secret(line) else line for line in text.split("\n")
    )


def _mentions_a_secret(text: str) -> bool:
    """This is some twenty times quicker than ASSIGNMENT, which an upgrade would run over every log."""
    return any(map(text.lower().__contains__, WORDS_FOR_A_SECRET))


def _hide_value(found: re.Match[str]) -> str:
    if found["call"] or HARMLESS.fullmatch(found["quoted"] or found["bare"]):
        return found[0]
    return f"{found['name']}{found['sign']}{found['gap']}{found['quote'] or ''}{HIDDEN}"
