"""What is failing in the background, in the same words for the overview, `status`, `verify` and `doctor`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from tracker.base.home import full_disk
from tracker.base.text import count
from tracker.jobs.problems import Work, without_any_secret
from tracker.models import Issue, Outgoing, Problem, Project, PullList, Thread, Trial

MOST_CAUSES = 3  # shown for each kind of work in a project
# These end by themselves, since nothing may ever follow that proves them mended.
DELIVERY_SHOWN_FOR = timedelta(days=1)
REFUSAL_SHOWN_FOR = timedelta(days=7)

RETRIED = "It is tried again by itself, and by `allclose verify {project}`."
SYNCED = "`allclose github sync {project}` tries again now."
# By kind: what fails, and what to do.
WORDS = {
    "disk": ("Nothing can be stored or run", "Free some space. Work goes on by itself."),
    "loop": ("The {subject} fails", "It is tried again by itself. The server's log has more."),
    "poll": ("The poll for new revisions fails", "Let the server read it, then run `allclose verify {project}`."),
    "review": ("The review of {issues} fails", RETRIED),
    "sweep": ("A sweep cannot go on", RETRIED),
    "trial": ("A try on {issues} cannot finish", RETRIED),
    "sync": ("GitHub sync fails for {issues}", SYNCED),
    "label": ("Labelled issues cannot be imported from GitHub", SYNCED),
    "outbox": ("GitHub has yet to be told of {issues}", SYNCED),
    "refusal": ("GitHub refused a message about {issues}", "`allclose github sync {project} --retry` sends it again."),
    "pulls": ("Pull requests cannot be checked", SYNCED),
    "untold": ("GitHub has yet to be told of a check", SYNCED),
    "unheard": (
        "GitHub refused a check's status or comment",
        "`allclose doctor` may say why, and `allclose github sync {project} --retry` sends it again.",
    ),
    "webhook": ("The webhook fails", "Check its URL in the project's settings."),
    "delivery": (
        "A webhook delivery in GitHub's name was refused",
        "Give ALLCLOSE_GITHUB_WEBHOOK_SECRET and the webhook on GitHub the same secret, then redeliver it there.",
    ),
}


@dataclass(frozen=True)
class Listed:
    """Work of one kind that fails for one cause."""

    kind: str
    project: Project | None
    cause: str  # for those who may read logs
    issues: tuple[int, ...] = ()  # their numbers
    subject: str = ""

    def __str__(self) -> str:
        return f"{self.text}: {self.cause}"

    @property
    def text(self) -> str:
        first = f"#{self.issues[0]}" if self.issues else ""
        more = f" and {count(len(self.issues) - 1, 'other issue')}" if len(self.issues) > 1 else ""
        if self.kind == Problem.Kind.TRIAL and not self.issues:
            return "A check cannot finish"
        return WORDS[self.kind][0].format(issues=first + more, subject=self.subject)

    @property
    def remedy(self) -> str:
        return WORDS[self.kind][1].format(project=self.project)


def list_problems(project: Project | None = None) -> list[Listed]:
    """Of one project or of all, and of the server itself. The gravest first."""
    projects = {project.pk: Project.objects.get(pk=project.pk)} if project else Project.objects.in_bulk()
    found: dict[tuple[str, int | None, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for kind, project_id, subject, cause, number in _failures(projects):
        found[kind, project_id, subject][cause] += [number] if number else []
    listed = []
    for (kind, project_id, subject), by_cause in found.items():
        blank = Listed(kind, projects[project_id] if project_id else None, "", subject=subject)
        causes = sorted(by_cause, key=lambda cause: -len(by_cause[cause]))
        groups = [(without_any_secret(cause), by_cause[cause]) for cause in causes[:MOST_CAUSES]]
        if rest := causes[MOST_CAUSES:]:
            groups.append((f"{count(len(rest), 'other cause')}.", [n for cause in rest for n in by_cause[cause]]))
        listed += [replace(blank, cause=cause, issues=tuple(sorted(set(numbers)))) for cause, numbers in groups]
    return sorted(listed, key=lambda each: (list(WORDS).index(each.kind), str(each.project)))


def waiting_trials(project: Project | None = None) -> QuerySet[Trial]:
    trials = project.trials if project else Trial.objects
    waiting = trials.filter(Q(issue=None) | Q(issue__state=Issue.State.OPEN), base=None, finished_at=None)
    return waiting.select_related("project", "issue__project", "revision").order_by("-pk")


def _failures(projects: dict[int, Project]) -> Iterator[tuple[str, int | None, str, str, int | None]]:
    """Each is a kind, a project's id, a loop's name, a cause and an issue's number."""
    now = timezone.now()
    if disk := full_disk():
        yield "disk", None, "", disk, None
    for project in projects.values():
        if project.poll_error:
            yield "poll", project.pk, "", project.poll_error, None
    stored = Problem.objects.filter(Q(project__in=projects) | Q(project=None)).annotate(number=F("issue__number"))
    for problem in stored.exclude(kind=Problem.Kind.DELIVERY, failed_at__lt=now - DELIVERY_SHOWN_FOR).order_by("pk"):
        if not problem.project_id or _is_of_present_settings(problem, projects[problem.project_id]):
            name = problem.subject if problem.kind == Problem.Kind.LOOP else ""
            yield problem.kind, problem.project_id, name, problem.cause, problem.number
    still_linked = {"repository": F("issue__upstream_repository"), "number": F("issue__upstream_number")}
    refused = Q(state=Outgoing.State.FAILED, due_at__gt=now - REFUSAL_SHOWN_FOR, mode=F("issue__project__mode"))
    for kind, rows in (
        ("sync", Thread.objects.filter(**still_linked)),
        ("outbox", Outgoing.objects.filter(state=Outgoing.State.PENDING, setbacks__gt=0)),
        ("refusal", Outgoing.objects.filter(refused)),
    ):
        failing = rows.filter(issue__project__in=projects).exclude(error="").order_by("pk")
        for project_id, cause, number in failing.values_list("issue__project", "error", "issue__number"):
            yield kind, project_id, "", cause, number
    checking = [project for project in projects.values() if project.check_pull_requests]
    about_pulls = Outgoing.objects.filter(pull__project__in=checking).order_by("pk")
    untold = about_pulls.filter(state=Outgoing.State.PENDING, setbacks__gt=0)
    unheard = about_pulls.filter(state=Outgoing.State.FAILED, due_at__gt=now - REFUSAL_SHOWN_FOR)
    for kind, causes in (
        ("pulls", PullList.objects.filter(project__in=checking).values_list("project", "error")),
        ("untold", untold.values_list("pull__project", "error")),
        ("unheard", unheard.values_list("pull__project", "error")),
    ):
        yield from ((kind, project_id, "", cause, None) for project_id, cause in causes if cause)


def _is_of_present_settings(problem: Problem, project: Project) -> bool:
    match problem.kind:
        case Problem.Kind.WEBHOOK:
            return problem.subject == Work.webhook(project).subject
        case Problem.Kind.LABEL:
            return problem.subject == Work.label(project).subject
    return True
