"""Decides what one reader may see of stored text. The pages and the API both ask a `Redactor`."""

import re
from functools import cached_property
from typing import Any

from django.http import HttpRequest

from tracker.base.text import clean, without_credentials
from tracker.models import Project, Run
from tracker.security.access import Ability, may
from tracker.security.masking import BUILD_COMMAND, Named, known_secrets, known_values, mask_of, words_of
from workers.harness.summary import NUMBER, UNMET
from workers.protocol import Outcome
from workers.shared.masking import Mask

# A run's reason, which ends in the last line of the build's log.
FAILED_BUILD = re.compile(r"The build [^:\n]{1,80}: .*")
# For each parameter of a URL, the lookup from a project to the record that it names.
PROJECT_LOOKUPS = {
    "project": "name",
    "case": "issues__cases",
    "run": "issues__cases__runs",
    "report": "issues__reports",
    "trial": "trials",
    "experiment": "issues__cases__experiments",
    "sweep": "environments__sweeps",
}

OUTCOME = "|".join(Outcome)
FIGURE = (
    rf"[\d,]+ of [\d,]+ elements|[\d.e+-]+% of elements|max diff [\d.e+infa-]+?|cosine {NUMBER}|SNR {NUMBER} dB|{UNMET}"
)
AFTER_FIGURES = rf"\.?\Z|; before, (?:{OUTCOME})\b|\. What changed: |\. The test of "
# As `Run.summary` words it: an outcome, and then either figures or the run's own words.
SUMMARY = rf"(?:\A|: |; before, )(?:{OUTCOME})(?=: (?!(?:{FIGURE})(?:, (?:{FIGURE})){{0,3}}(?:{AFTER_FIGURES})))"
# How each of the tracker's sentences runs up to where it quotes a log.
LEADS = (
    SUMMARY,
    r"(?:none can|could not) be made(?=: )",
    r"\ASet the expected pattern",
    r"\AGot the expected outputs(?= of )",
    r"\AChanged the tolerance of .*?(?= for the output |, masked by )",
    r"\ARead [\d,]+ cases?(?= from )",
    r"\A(?:Commented|Edited a comment) upstream",
    r"\ACould not use all of a post",
)
BEFORE_A_QUOTE = re.compile("|".join(LEADS))
QUOTED_OF_A_FAILURE = {"message": "", "excerpt": "", "command": None, "gpu": None}


class Redactor:
    """Masks text for one reader. `path` holds the URL's parameters. Each query is made once, when first needed."""

    def __init__(self, person: object, path: dict[str, object] | None = None) -> None:
        self._path = path or {}
        self.is_maintainer = may(person, Ability.CONFIGURE)
        self._sees_all_logs = may(person, Ability.READ_LOGS)

    @cached_property
    def hidden(self) -> list[Named]:
        return known_secrets() if self.is_maintainer else known_values()

    @cached_property
    def secrets(self) -> Mask:
        return self._mask if self.is_maintainer or not self.hidden else mask_of(known_secrets())

    def text(self, text: str) -> str:
        """Nobody sees a secret. Only maintainers see variables, the build command and the credentials in a URL."""
        text = self._mask.text(text)
        if self.is_maintainer:
            return text
        return without_credentials(FAILED_BUILD.sub(lambda reason: self._build_words.text(reason[0]), text))

    def build_log(self, log: str) -> str:
        return self.text(log) if self.is_maintainer else self._build_words.text(self.text(log))

    def live_log(self, lines: str) -> str:
        """Lines from the middle of a build's log."""
        return self.build_log(self._mask.excerpt(lines))

    def log(self, run: Run) -> str:
        """The log of a run whose build failed is the build's log."""
        return self.build_log(run.log) if FAILED_BUILD.search(run.reason) else self.text(run.log)

    def sentence(self, text: str, project: str = "") -> str:
        """A sentence of the tracker's own, which is cut short if it quotes a log that the reader may not see."""
        return self.text(text if self.sees_logs_of(project or self._project) else without_quotes(text))

    def location(self, project: Project) -> str:
        """A location that is neither a package nor a web address would reveal the server's folders or network."""
        is_plain = project.kind == Project.Kind.PYPI or project.location.startswith("https://")
        return self.text(project.location) if is_plain or self.sees_logs_of(project.name) else ""

    @property
    def sees_logs(self) -> bool:
        """Whether the reader may see the logs of the URL's project. If it names no project, the public may not."""
        return self.sees_logs_of(self._project)

    def sees_logs_of(self, project: str) -> bool:
        return self._sees_all_logs or project in self._with_public_logs

    @cached_property
    def _mask(self) -> Mask:
        return mask_of(self.hidden)

    @cached_property
    def _build_words(self) -> Mask:
        """A build's tools repeat their arguments one by one."""
        lines = [pair for pair in self.hidden if pair[0] == BUILD_COMMAND]
        return mask_of(word for line in lines for word in words_of(*line))

    @cached_property
    def _with_public_logs(self) -> set[str]:
        return set(Project.objects.filter(public_logs=True).values_list("name", flat=True))

    @cached_property
    def _project(self) -> str:
        part = next((part for part in PROJECT_LOOKUPS if part in self._path), None)
        if part is None or self._sees_all_logs or not self._with_public_logs:
            return ""
        named = Project.objects.filter(**{PROJECT_LOOKUPS[part]: clean(str(self._path[part]))})
        return named.values_list("name", flat=True).first() or ""


def redactor_for(request: HttpRequest) -> Redactor:
    if "redactor" not in vars(request):
        path = request.resolver_match.kwargs if request.resolver_match else {}
        vars(request)["redactor"] = Redactor(getattr(request, "user", None), path)
    redactor: Redactor = vars(request)["redactor"]
    return redactor


def without_quotes(sentence: str) -> str:
    """Cut a sentence where it starts to quote a log, a report or a pattern, as nothing marks where a quote ends."""
    found = BEFORE_A_QUOTE.search(sentence)
    return sentence[: found.end()] + "." * sentence.endswith(".") if found else sentence


def bare_failure(failure: dict[str, Any]) -> dict[str, Any]:
    """Keep only the name, kind and figures of a failure in JSON."""
    return {key: QUOTED_OF_A_FAILURE.get(key, value) for key, value in failure.items()}
