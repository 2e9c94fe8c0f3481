from typing import TYPE_CHECKING

import typer

from tracker.cli.console import AsJson, ProjectName, open_project, print_json, say
from tracker.text import count

if TYPE_CHECKING:
    from tracker.models import Project

app = typer.Typer()

DIFF_LINES = 20
BLOCKERS_SHOWN = 8


@app.command()
def status(project_name: ProjectName, as_json: AsJson = False) -> None:
    """Show each issue's state, and what keeps it open."""
    project = open_project(project_name)
    from tracker.review.issue import review_issue
    from tracker.status import project_status

    for issue_id in project.issues.filter(needs_review=True).values_list("pk", flat=True):
        review_issue(issue_id, schedule=False)
    if as_json:
        print_json(project_status(project))
    else:
        print_issues(project)


def print_issues(project: "Project") -> None:
    from django.conf import settings
    from django.utils.timesince import timesince

    from tracker.scheduling import fleet

    issues = project.issues.select_related("fixed_from", "fixed_by", "broken_from", "broken_by").order_by("number")
    for issue in issues.prefetch_related("blockers__run"):
        facts = [
            "open" if issue.is_open else f"closed as {issue.get_resolution_display()}",
            issue.broken_text and f"broken by {issue.broken_text}",
            issue.fixed_text and f"fixed by {issue.fixed_text}",
        ]
        if issue.is_open and issue.evidence_at:
            facts.append(f"newest evidence {timesince(issue.evidence_at, depth=1)} old")
        say(f"#{issue.number} {issue.title}: {', '.join(filter(None, facts))}")
        if issue.flake_text:
            say(f"    {issue.flake_text}")
        blockers = list(issue.blockers.all())
        for blocker in blockers[:BLOCKERS_SHOWN]:
            say(f"    {blocker}")
            if blocker.run and (diff := blocker.run.test_diff.splitlines()):
                rest = [f"`allclose run show {project} {blocker.run.pk}` has the rest."] * (len(diff) > DIFF_LINES)
                for line in diff[:DIFF_LINES] + rest:
                    say(f"        {line}")
        if len(blockers) > BLOCKERS_SHOWN:
            say(f"    And {count(len(blockers) - BLOCKERS_SHOWN, 'more blocker')}; --json lists them all.")
    if settings.REDIS_URL:
        for queue in fleet.queues(project):
            if queue.trouble:
                say(f"The environment {queue.environment} has {count(queue.waiting, 'job')} waiting: {queue.trouble}.")
    if not issues:
        say(f"{project} has no issues yet. Add one with `allclose import` or `allclose case add`.")
