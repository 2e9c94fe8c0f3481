"""The database is the queue of record, seen through the routes that runners call."""

import math

import pytest

from tests.support import BAD
from tracker.issues import cases, reproducers
from tracker.issues.actions import open_issue
from tracker.jobs import leases
from tracker.jobs.queue import request_runs, send_adhoc_runs
from tracker.models import AdhocRun, Case, Issue, Job, Lease, Project, Run, Token
from tracker.models.fields import insert_all
from tracker.models.issues import IssueQuerySet
from tracker.ops.status import project_status
from tracker.review.issue import review_issue
from workers.protocol import Outcome


class Runner:
    def __init__(self, client, environment, **scope):
        self.client, self.environment = client, environment
        _, self.secret = Token.issue(Token.Kind.RUNNER, **scope)

    def post(self, route, body):
        headers = {"Authorization": f"Bearer {self.secret}"}
        return self.client.post(f"/api/runner/{route}", body, content_type="application/json", headers=headers)

    def claim(self):
        response = self.post("claim", {"runner": "box", "environment": self.environment.pk, "installs_packages": True})
        return None if response.status_code == 204 else response.json()

    def report(self, batch, finished=False, **result):
        results = [{"job": job["id"], **result} for job in batch["jobs"]] if result else []
        return self.post(f"leases/{batch['lease']}/progress", {"results": results, "finished": finished}).status_code


@pytest.fixture
def tracked(repository, track):
    repository.commit(BAD)
    tracked = track()
    tracked.add()
    project = tracked.project
    request_runs(tracked.issue().cases.all(), list(project.revisions.all()), project.environments.all())
    return tracked


@pytest.fixture
def runner(client, tracked):
    return Runner(client, tracked.project.environments.get())


def lose_the_runner():
    Lease.objects.update(expires_at="2020-01-01T00:00Z")
    leases.take_back_expired()


def test_only_a_runner_token_opens_the_routes(runner):
    _, runner.secret = Token.issue(Token.Kind.API)
    for route in ("claim", "reproducers", "piece", "leases/00000000-0000-0000-0000-000000000000/progress"):
        assert runner.post(route, {}).status_code == 401


def test_a_token_for_one_project_claims_nothing_of_another(client, runner):
    other = Project.objects.create(name="other", kind="pypi", location="six")
    assert Runner(client, runner.environment, project=other).claim() is None
    assert runner.claim()


def test_a_job_is_leased_to_one_runner_and_a_repeated_result_counts_once(runner):
    batch = runner.claim()
    assert runner.claim() is None
    assert [runner.report(batch, outcome="crash") for _ in range(2)] == [204, 204]
    assert (Run.objects.count(), Job.objects.count()) == (1, 0)


def test_a_lost_runners_job_goes_to_another_and_its_late_result_is_refused(runner):
    lost = runner.claim()
    lose_the_runner()
    again = runner.claim()
    assert again["jobs"] == lost["jobs"]
    assert runner.report(lost, outcome="pass") == 410
    runner.report(again, outcome="crash", finished=True)
    assert Run.objects.get().outcome == "crash"


def test_a_job_that_keeps_losing_its_runner_ends_inconclusive(runner):
    for _ in range(leases.MOST_LEASES_LOST):
        assert runner.claim()
        lose_the_runner()
    assert (Run.objects.get().outcome, Job.objects.count()) == ("inconclusive", 0)


def test_a_job_handed_back_is_not_held_against_it(runner):
    for _ in range(leases.MOST_LEASES_LOST + 1):
        runner.report(runner.claim(), finished=True)
    assert (Run.objects.count(), Job.objects.get().leases_lost) == (0, 0)


def test_a_result_made_under_an_old_tolerance_is_dropped(tracked, runner):
    batch = runner.claim()
    cases.change_tolerance(tracked.issue().cases.get(), 1e-9, 0, "stricter", "ana")
    runner.report(batch, outcome="pass")
    assert not Run.objects.exists()


def test_odd_figures_and_text_survive_storage(tracked, runner):
    figures = {"max_abs_diff": "NaN", "max_rel_diff": "Infinity", "total": 2**40}
    output = {"name": "y\0", "outcome": "mismatch", "figures": figures}
    assert runner.report(runner.claim(), outcome="mismatch", figures=figures, outputs=[output], log="a\0b") == 204
    run = Run.objects.get()
    assert math.isnan(run.max_abs_diff)
    assert (run.log, run.outputs[0]["figures"]["max_abs_diff"]) == ("a\ufffdb", "nan")
    [shown] = project_status(tracked.project)["issues"][0]["cases"][0]["runs"]
    assert (shown["max_abs_diff"], shown["max_rel_diff"], shown["total"], shown["mismatched"]) == (
        "nan",
        "inf",
        2**40,
        None,
    )


def test_the_quick_insert_stores_what_django_would(tracked, runner):
    odd = "a\tb\\N\r\n\\.\n'\"%s é"
    output = {"name": odd, "outcome": "mismatch", "figures": {"max_abs_diff": 1e-320}}
    runner.report(
        runner.claim(), outcome="mismatch", figures=output["figures"], outputs=[output], log=odd, reason="\\N"
    )
    run = Run.objects.get()
    assert (run.log, run.reason, run.outputs[0]["name"], run.max_abs_diff) == (odd, "\\N", odd, 1e-320)
    run.pk, run.job_number, run.checks, run.outcome = None, None, None, Outcome.CRASH
    insert_all([run])
    run.save()
    _, quick, usual = Run.objects.order_by("pk").values()
    assert quick | {"id": 0} == usual | {"id": 0}
    assert Run.objects.filter(checks__isnull=True, outcome="crash").count() == 2


@pytest.mark.slow
def test_an_issue_of_over_a_thousand_cases_is_planned_and_shown(tracked):
    by_name = {f"case{number}": reproducers.from_command(f"exit {number}") for number in range(1010)}
    issue, _ = cases.add_cases(tracked.project, 2, by_name, cases.CaseOptions(), "ana")
    review_issue(issue.pk)
    assert Job.objects.filter(case__issue=issue).count() == 1010
    assert len(project_status(tracked.project)["issues"][1]["cases"]) == 1010


def test_an_adhoc_run_waits_behind_runs_and_makes_no_run(tracked, runner):
    job = Job.objects.get()
    send_adhoc_runs([AdhocRun(revision=job.revision, environment=job.environment, reproducer=job.case.reproducer)])
    batch = runner.claim()
    assert batch["jobs"][0]["id"] == job.pk
    runner.report(batch, outcome="pass", log="Ran 0 tests in 0.000s\n\nOK")
    assert (Run.objects.count(), AdhocRun.objects.get().outcome) == (1, "skipped")


def test_a_case_that_moves_while_its_result_waits_has_its_new_issue_reviewed(tracked, runner, monkeypatch):
    batch, target = runner.claim(), open_issue(tracked.project, None, "Elsewhere", "tests")
    Issue.objects.update(needs_review=False)
    mark = IssueQuerySet.mark_for_review

    def mark_as_it_moves(issues, **how):
        mark(issues, **how)
        Case.objects.update(issue=target)

    monkeypatch.setattr(IssueQuerySet, "mark_for_review", mark_as_it_moves)
    assert runner.report(batch, outcome="mismatch") == 204
    assert Issue.objects.get(pk=target.pk).needs_review
