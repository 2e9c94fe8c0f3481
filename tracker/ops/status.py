"""A project's issues, cases and runs as plain data: what `allclose status --json` prints."""

from collections import defaultdict
from typing import Any

from django.db.models import F, Prefetch, prefetch_related_objects

from tracker.base.text import to_json
from tracker.jobs.building import under_way
from tracker.models import Bisection, Blocker, Case, Issue, LiveBuild, Project, Revision, Run
from tracker.models.runs import FIGURES, basis_of
from tracker.ops.problems import list_problems, waiting_trials
from tracker.policy.checks import basis_text
from tracker.policy.types import Purpose
from tracker.review.findings import FAILURE_FIELDS, diagnosis_of, findings_of, with_concluded
from tracker.review.waiting import explain_waits


def issues_to_show(project: Project) -> list[Issue]:
    """With their bisections, and with blockers that say which build they wait for."""
    issues = project.issues.select_related("fixed_from", "fixed_by", "broken_from", "broken_by").order_by("number")
    blockers = Prefetch("blockers", Blocker.objects.select_related("run", "case").defer("case__reported"))
    found = list(issues.prefetch_related(blockers, Prefetch("bisections", Bisection.objects.to_show())))
    explain_waits(project, (blocker for issue in found for blocker in issue.blockers.all()))
    return found


def project_status(project: Project) -> dict[str, Any]:
    runs, issues = _runs_by_case(project), issues_to_show(project)
    # Joined, since prefetching a thousand foreign keys makes a query that SQLite refuses.
    cases = Prefetch("cases", Case.objects.select_related("reproducer"))
    prefetch_related_objects(issues, cases, with_concluded("cases__experiments"))
    found = [_issue(issue, runs) for issue in issues]
    builds = [_build(each) for each in under_way(environment__project=project)]
    problems = [
        {"kind": each.kind, "text": each.text, "cause": each.cause, "issues": each.issues}
        for each in list_problems(project)
    ]
    waiting = [(each, {"ref": each.ref, "commit": each.revision.name}) for each in waiting_trials(project)]
    lists = {"issues": found, "builds": builds, "problems": problems}
    lists["waiting_tries"] = [{"issue": each.issue.number, **facts} for each, facts in waiting if each.issue]
    lists["waiting_checks"] = [{"id": each.pk, **facts} for each, facts in waiting if not each.issue]
    return {"project": project.name, **to_json(lists)}


def _build(build: LiveBuild) -> dict[str, Any]:
    return {
        "revision": build.revision.name,
        "tests_from": build.tests_from and build.tests_from.name,
        "environment": build.environment.name,
        "runner": build.runner.name,
        **{name: getattr(build, name) for name in ("stage", "seconds", "usual_seconds", "quiet_seconds", "last_line")},
    }


def _issue(issue: Issue, runs: dict[int, list[dict[str, Any]]]) -> dict[str, Any]:
    return {
        "number": issue.number,
        "title": issue.title,
        "url": issue.get_absolute_url(),
        "upstream": issue.upstream_url or None,
        "upstream_state": issue.upstream_state or None,
        "state": issue.state,
        "resolution": issue.resolution or None,
        **_change("fixed", issue.fixed_from, issue.fixed_by),
        "fixed_in": issue.fixed_in or None,
        **_change("broken", issue.broken_from, issue.broken_by),
        "evidence_at": issue.evidence_at and issue.evidence_at.isoformat(),
        "blockers": [str(blocker) for blocker in issue.blockers.all()],
        "test_diffs": [blocker.run.test_diff for blocker in issue.blockers.all() if blocker.run],
        "bisections": [each.as_data() for each in issue.bisections.all()],
        "streak": issue.streak,
        "cases": [_case(case, runs[case.pk]) for case in issue.cases.all()],
    }


def _change(verb: str, first: Revision | None, last: Revision | None) -> dict[str, Any]:
    """No one revision is blamed when untestable ones hide the answer."""
    if last and first and first != last:
        return {f"{verb}_by": None, f"{verb}_range": [first.name, last.name]}
    return {f"{verb}_by": last and last.name, f"{verb}_range": None}


def _case(case: Case, runs: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        "name": case.name,
        "reproducer": case.reproducer and case.reproducer.kind,
        "approved": case.approved,
        "waived": case.waived,
        "rtol": case.rtol,
        "atol": case.atol,
        "criteria": case.criteria,
        "against": case.reproducer and case.reproducer.against_text,
        "origin": (case.reproducer and case.reproducer.origin) or None,
        "reported": {key: value for key, value in case.reported.items() if key != "excerpt"} or None,
        "experiments": [finding.as_data() for finding in findings_of(case.experiments.all())],
        "runs": [run | diagnosis_of(run, case.experiments.all()) for run in runs],
    }


def _runs_by_case(project: Project) -> dict[int, list[dict[str, Any]]]:
    runs = Run.with_reported.filter(case__issue__project=project).order_by("pk")
    diagnosed = ("diagnosis", "diagnosis_text")
    plain = ("id", "case", "outcome", "reason", *FIGURES, *diagnosed, "purpose", "seed", "voided", "created_at")
    by_case = defaultdict(list)
    names = {"at": F("revision__name"), "on": F("environment__name"), "tests": F("tests_from__name")}
    for run in runs.values(*dict.fromkeys(plain + FAILURE_FIELDS), "crossed", "checks", **names):
        basis = basis_of(run["outcome"], run.pop("checks"))
        run.update(basis=basis or None, basis_text=basis_text(basis) or None)
        run.update(revision=run.pop("at"), environment=run.pop("on"), created_at=run["created_at"].isoformat())
        tests_from = run.pop("tests")
        run["tests_from"] = tests_from if run.pop("crossed") else None
        run["reported"] = run["purpose"] == Purpose.REPORTED
        by_case[run.pop("case")].append(run)
    return by_case
