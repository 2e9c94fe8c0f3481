"""Checks of a ref before it merges, and tries of one as the fix of an issue."""

from typing import NamedTuple

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render

from tracker.investigations import trials
from tracker.investigations.trial_lines import Line, in_order
from tracker.issues.uploads.unmerged_results import results_for
from tracker.jobs.building import awaited_by
from tracker.models import Build, Issue, Project, Trial
from tracker.models.addresses import site_url
from tracker.ops.checks import TRIALS, Telling, ask_for_check, lines_in
from tracker.policy.trend import CHANGES
from tracker.security.redaction import Redactor, redactor_for
from tracker.web.forms import actor_of, go_to, page_of, person_of, posted
from tracker.web.tags import link
from workers.protocol import Outcome

PAGE_SIZE = 50


class Log(NamedTuple):
    side: str
    summary: str
    text: str


def index(request: HttpRequest, project: Project) -> HttpResponse:
    listed = TRIALS.filter(project=project).select_related("issue__project").order_by("-pk")
    return render(request, "checks/list.html", {"project": project, "page": page_of(request, listed, PAGE_SIZE)})


def show(request: HttpRequest, trial: int) -> HttpResponse:
    found, reader = get_object_or_404(TRIALS, pk=trial), redactor_for(request)
    project, telling = found.project, Telling(found.project, reader)
    shows_all = bool(found.issue) or request.GET.get("cases") == "all"
    listed = found.tried.all() if shows_all else found.tried.exclude(change__in=("", "same"), caveat="")
    page = page_of(request, in_order(listed), PAGE_SIZE)
    tally = dict(found.tried.values_list("change").annotate(Count("pk")))
    failed = Build.objects.filter(revision__in=[found.merge_id, found.base_id], succeeded=False)
    context: dict[str, object] = {
        "trial": found,
        "project": project,
        "issue": found.issue,
        "check": telling.in_detail(found),
        "broken": found.tried.filter(change="broke").values("case").distinct().count(),
        "not_compared": tally.get("not compared"),
        "tally": [(change, tally[change]) for change in CHANGES if change in tally],
        "troubles": telling.troubles(found),
        "builds": awaited_by(trials.jobs_of(found)),
        "failed_builds": failed.select_related("environment").order_by("pk") if found.merge_id else [],
        "shows_all": shows_all,
        "page": page,
        "rows": [(line, telling.case(line), _log_of(line, reader)) for line in lines_in(page)],
        "from_ci": results_for(project, found.revision.name, found.pull_number),
    }
    if repository := found.pull_repository or project.github_repository:
        context["changes_url"] = f"{site_url()}/{repository}/compare/{project.branch}...{found.revision.name}"
    if found.pull_number:
        context["pull_url"] = f"{site_url()}/{found.pull_repository}/pull/{found.pull_number}"
    return render(request, "checks/page.html", context)


def start(request: HttpRequest, project: Project) -> HttpResponse:
    return go_to(request, link("trial", ask_for_check(project, posted(request, "ref"), person_of(request))))


def try_fix(request: HttpRequest, issue: Issue) -> HttpResponse:
    trial = trials.ask_for_ref(issue.project, posted(request, "ref"), actor_of(request), issue)
    return go_to(request, link("trial", trial))


def approve(request: HttpRequest, trial: int) -> str:
    """A trial's commit never changes, so what is approved is what was shown."""
    found = get_object_or_404(Trial, pk=trial)
    trials.approve(found, posted(request, "commit"), actor_of(request))
    return f"Approved {found.revision}."


def cancel(request: HttpRequest, trial: int) -> str:
    trials.cancel(found := get_object_or_404(Trial, pk=trial), f"{actor_of(request)} cancelled it.")
    return "Cancelled." if found.verdict == Trial.Verdict.CANCELLED else "It has finished already."


def _log_of(line: Line, reader: Redactor) -> Log | None:
    """Of the side that did not pass, and of the merge if neither did."""
    for side, run in (("After", line.after), ("Before", line.before)):
        if run and run.outcome != Outcome.PASS and reader.sees_logs:
            summary = reader.text(run.summary)
            return Log(side, summary, reader.log(run) or reader.text(run.diagnosis_text) or summary)
    return None
