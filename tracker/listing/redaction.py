"""What one reader may see of stored text. The pages and the API both ask here."""

import re
from functools import cached_property

from django.http import HttpRequest

from tracker.access import Ability, may
from tracker.masking import values
from tracker.masking.known import known_secrets, known_values, mask_of
from tracker.masking.quotes import without_quotes
from tracker.models import Project, Run
from tracker.text import clean, without_credentials
from workers.masking import Mask

FAILED_BUILD = re.compile(
    r"The build [^:\n]{1,80}: .*"
)  # a run's reason, which ends in the last line of the build's log
# From a project to what each part of a path names.
PATHS = {
    "project": "name",
    "case": "issues__cases",
    "run": "issues__cases__runs",
    "report": "issues__reports",
    "trial": "issues__trials",
    "experiment": "issues__cases__experiments",
    "sweep": "environments__sweeps",
}


class Redactor:
    """It reads the database once, when it is first needed."""

    def __init__(self, person: object, path: dict[str, object] | None = None) -> None:
        self._path = path or {}
        self.is_maintainer = may(person, Ability.CONFIGURE)
        self._sees_all_logs = may(person, Ability.READ_LOGS)

    @cached_property
    def hidden(self) -> list[values.Named]:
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

    def log(self, run: Run) -> str:
        """A run whose build failed has the build's."""
        return self.build_log(run.log) if FAILED_BUILD.search(run.reason) else self.text(run.log)

    def sentence(self, text: str, project: str = "") -> str:
        """One of the tracker's own, which may go on to quote a run."""
        return self.text(text if self.sees_logs_of(project or self._project) else without_quotes(text))

    def location(self, project: Project) -> str:
        """Any but a package or a web address tells of the server's folders or network."""
        is_plain = project.kind == Project.Kind.PYPI or project.location.startswith("https://")
        return self.text(project.location) if is_plain or self.sees_logs_of(project.name) else ""

    @property
    def sees_logs(self) -> bool:
        """Of the project that the path leads to. Where it leads to none, the public sees none."""
        return self.sees_logs_of(self._project)

    def sees_logs_of(self, project: str) -> bool:
        return self._sees_all_logs or project in self._open_projects

    @cached_property
    def _mask(self) -> Mask:
        return mask_of(self.hidden)

    @cached_property
    def _build_words(self) -> Mask:
        """A build's tools repeat their arguments one by one."""
        lines = [pair for pair in self.hidden if pair[0] == values.BUILD_COMMAND]
        return mask_of(word for line in lines for word in values.words_of(*line))

    @cached_property
    def _open_projects(self) -> set[str]:
        return set(Project.objects.filter(public_logs=True).values_list("name", flat=True))

    @cached_property
    def _project(self) -> str:
        part = next((part for part in PATHS if part in self._path), None)
        if part is None or self._sees_all_logs or not self._open_projects:
            return ""
        named = Project.objects.filter(**{PATHS[part]: clean(str(self._path[part]))})
        return named.values_list("name", flat=True).first() or ""


def redactor_for(request: HttpRequest) -> Redactor:
    if "redactor" not in vars(request):
        path = request.resolver_match.kwargs if request.resolver_match else {}
        vars(request)["redactor"] = Redactor(getattr(request, "user", None), path)
    redactor: Redactor = vars(request)["redactor"]
    return redactor
