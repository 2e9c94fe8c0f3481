"""Which runner gets which jobs. The runners here only claim and report."""

from contextlib import closing
from datetime import timedelta
from uuid import UUID

import pytest
from django.db.models import F
from django.utils import timezone

from tracker.issues import reproducers
from tracker.issues.cases import CaseOptions, add_cases
from tracker.jobs import claims, fleet, leases
from tracker.jobs.dispatch import Dispatcher
from tracker.jobs.placement import Placement
from tracker.models import Build, CaseStatus, Environment, Job, Project, Runner, Token
from workers.protocol import IN_MEMORY, BuildReport, Claim, Confinement, Heartbeat, Progress, runner_queue_name
from workers.shared.broker import make_app

BUILD_SECONDS = 100


class Fleet:
    def __init__(self):
        self.project = Project.objects.create(name="p", kind="git", location="/nowhere", build_command="make")
        self.environment = Environment.objects.create(project=self.project, name="local")
        self.revisions = {name: self.project.revisions.create(name=name, position=ord(name)) for name in "abc"}
        issue, _ = add_cases(self.project, 1, {"k": reproducers.from_command("true")}, CaseOptions(), "tests")
        self.case = issue.cases.get()
        timed = {"succeeded": True, "seconds": BUILD_SECONDS, "finished_at": timezone.now()}
        Build.objects.create(revision=self.revisions["a"], environment=self.environment, **timed)

    def beat(self, runner, builds="", slots=1):
        offered = {"slots": slots, "builds": {"local": list(builds)}, "confinement": Confinement(method="landlock")}
        fleet.take_heartbeat(Heartbeat(runner=runner, environments=["p/local"], **offered), Token())

    def queue(self, revision, jobs=1, seconds=1.0):
        same = {"case": self.case, "environment": self.environment, "revision": self.revisions[revision]}
        Job.objects.bulk_create(
            Job(**same, purpose="streak", seed=seed, likely_seconds=seconds, rank=timezone.now())
            for seed in range(jobs)
        )

    def claim(self, runner):
        """The revision and the number of jobs."""
        self.batch = claims.claim(Claim(runner=runner, environment=self.environment.pk), Token())
        return self.batch and (self.batch.source.revision, len(self.batch.jobs))

    def report(self, batch, **progress):
        leases.report(UUID(batch.lease), Progress(**progress))

    def woken(self):
        return Placement(self.environment).wakings(Job.objects.filter(lease=None))

    def wait(self, seconds):
        Job.objects.update(held_since=F("held_since") - timedelta(seconds=seconds))


@pytest.fixture
def team(db, monkeypatch):
    monkeypatch.setattr("tracker.jobs.dispatch.FIRST_REMINDER_SECONDS", 60)
    team = Fleet()
    team.beat("has", builds="a")
    team.beat("lacks")
    return team


def test_a_job_is_left_to_the_runner_with_its_build_which_is_woken(team):
    team.queue("a")
    team.queue("b")
    assert team.claim("lacks") == ("b", 1)
    assert team.woken() == {"has": 1}
    assert team.claim("has") == ("a", 1)


def test_so_is_one_that_takes_its_tests_from_another_revision(team):
    team.queue("a")
    Job.objects.update(tests_from=team.revisions["b"])
    assert (team.claim("lacks"), team.claim("has")) == (None, ("a", 1))


def test_an_unmerged_commit_is_held_as_long_as_such_builds_take(team):
    team.revisions["m"] = merge = team.project.revisions.create(name="m", position=None)
    timed = {"succeeded": True, "seconds": 10 * BUILD_SECONDS, "finished_at": timezone.now()}
    Build.objects.create(revision=merge, environment=team.environment, **timed)
    team.beat("has", builds="am")
    team.beat("third")
    team.queue("m")
    team.queue("a")
    assert team.claim("lacks") is None
    team.wait(BUILD_SECONDS + 1)
    assert (team.claim("lacks"), team.claim("third")) == (("a", 1), None)


def test_a_runner_is_told_in_its_own_queue_once_and_again_when_its_wait_is_over(team):
    def messages(runner):
        with make_app(IN_MEMORY).connection() as connection:
            return connection.SimpleQueue(runner_queue_name(team.environment.pk, runner)).clear() or 0

    team.queue("a")
    with closing(Dispatcher(IN_MEMORY)) as dispatcher:
        for _ in range(2):
            dispatcher.announce(Job.objects.all())
        assert (messages("has"), messages("lacks"), team.claim("lacks")) == (1, 0, None)
        team.wait(BUILD_SECONDS)
        dispatcher.announce(Job.objects.all())
        assert (messages("has"), messages("lacks")) == (0, 1)


@pytest.mark.parametrize("is_busy", [True, False])
def test_a_busy_or_deaf_runner_holds_a_job_for_as_long_as_a_build_takes(team, is_busy):
    if is_busy:
        team.beat("has", builds="ac")
        team.queue("c")
        team.claim("has")
    team.queue("a")
    assert not is_busy or team.claim("has") is None
    assert team.claim("lacks") is None
    team.wait(BUILD_SECONDS - 10)
    assert (team.woken()["lacks"], team.claim("lacks")) == (0, None)
    team.wait(10)
    assert (team.woken()["lacks"], team.claim("lacks")) == (1, ("a", 1))


@pytest.mark.parametrize("loss", ["dies", "evicts"])
def test_nothing_is_held_for_a_dead_runner_or_an_evicted_build(team, loss):
    team.queue("a")
    assert team.claim("lacks") is None
    if loss == "dies":
        Runner.objects.filter(name="has").update(seen_at=timezone.now() - timedelta(minutes=1))
    else:
        team.beat("has", builds="")
    assert team.claim("lacks") == ("a", 1)


@pytest.mark.parametrize("succeeded", [True, False])
def test_a_runner_makes_one_build_at_a_time_and_is_waited_for(team, succeeded):
    team.queue("b")
    team.claim("lacks")
    building = team.batch
    team.queue("b")
    assert (team.claim("has"), team.claim("lacks")) == (None, None)
    team.queue("c")
    assert (team.claim("lacks"), team.woken()) == (None, {"has": 1})
    team.report(building, build=BuildReport(succeeded=succeeded, seconds=BUILD_SECONDS), finished=True)
    assert team.claim("has") == (("c", 1) if succeeded else ("b", 2))


def test_a_streak_is_spread_over_the_slots_that_have_the_build(team):
    team.beat("has", builds="a", slots=4)
    team.queue("a", jobs=20)
    assert (team.claim("lacks"), team.woken()) == (None, {"has": 4})
    assert [team.claim("has") for _ in range(5)] == [("a", 5)] * 4 + [None]


def test_another_runner_joins_in_if_its_build_is_cheap_against_the_work(team):
    Build.objects.update(seconds=2)
    team.queue("a", jobs=20)
    assert (team.claim("has"), team.woken(), team.claim("lacks")) == (("a", 10), {"lacks": 1}, ("a", 10))


@pytest.mark.parametrize(("jobs", "seconds", "device"), [(500, 0.05, ""), (8, 0.2, ""), (20, 1, "cuda:1")])
def test_quick_jobs_and_those_of_one_chosen_gpu_stay_together(team, jobs, seconds, device):
    Environment.objects.update(device=device)
    team.beat("has", builds="a", slots=4)
    team.queue("a", jobs, seconds)
    assert team.claim("has") == ("a", jobs)


@pytest.mark.parametrize("flaky", [False, True])
def test_a_runner_is_told_that_a_case_is_flaky(team, flaky):
    CaseStatus.objects.create(case=team.case, environment=team.environment, flaky=flaky)
    team.queue("a")
    team.claim("has")
    assert [job.flaky for job in team.batch.jobs] == [flaky]
