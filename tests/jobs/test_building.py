"""A build that is under way, from its runner's messages to the terminal, the API and the pages."""

from datetime import timedelta

import pytest
from django.utils import timezone
from typer.testing import CliRunner

from tests.web.world import Visitor, World
from tracker.cli import app, narration
from tracker.jobs import building, leases
from tracker.models import Bisection, Build, Environment, Job, Lease, LiveBuild, Project, Runner
from tracker.ops.status import project_status
from tracker.review.issue import review_issue
from workers.protocol import BuildProgress, BuildReport, Progress


class Site(World):
    """One case, whose job for the newest revision the runner `mi300` has taken."""

    def __init__(self):
        super().__init__()
        self.issue = self.case().issue
        review_issue(self.issue.pk)
        self.runner = Runner.objects.create(name="mi300", seen_at=timezone.now())
        self.runner.offers.create(environment=self.environments[0])
        self.lease = self.new_lease()
        assert Job.objects.update(lease=self.lease) == 1

    def new_lease(self, at=-1):
        where = {"runner": self.runner, "environment": self.environments[0], "revision": self.revisions[at]}
        return Lease.objects.create(**where, expires_at=timezone.now() + timedelta(minutes=1))

    def report(self, lease=None, **facts):
        lease = lease or self.lease
        progress = BuildProgress(id=lease.pk, revision=lease.revision.name, **facts)
        assert leases.report(lease.pk, Progress(building=[progress]))


@pytest.fixture
def site(db):
    return Site()


@pytest.fixture
def told(site, monkeypatch, capsys):
    monkeypatch.setattr(narration, "SECONDS_BETWEEN_LOOKS", 0)
    monkeypatch.setattr(narration, "SECONDS_BETWEEN_COUNTS", 3600)
    narrator = narration.Narrator(site.project)

    def told():
        narrator.tell()
        return capsys.readouterr().out.splitlines()

    told()
    return told


def allclose(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout


def action(site):
    return project_status(site.project)["issues"][0]["blockers"][0].partition("yet. ")[2]


def test_a_build_is_shown_everywhere_against_the_usual_time(site, client, settings):
    settings.PUBLIC = True
    for revision, seconds, succeeded in zip(site.revisions, (80, 95, 900, 0, 1), (1, 1, 1, 1, 0), strict=False):
        where = {"revision": revision, "environment": site.environments[0], "finished_at": timezone.now()}
        Build.objects.create(**where, succeeded=succeeded, seconds=seconds)
    site.report(seconds=3, lines=2, log="\x1b[32mone\x1b[0m\n10%\r100%\x07 of two\r\n")
    site.report(seconds=45, quiet_seconds=42, lines=2)

    line = "kernels 1.5 is installing on mi300 (local): 45 s so far, usually 1 min 35 s, no output for 42 s\n"
    assert allclose("status", "kernels").endswith(f"{line}    100% of two\n")
    assert allclose("build", "log", "kernels") == f"{line}one\n100% of two\n"
    assert action(site) == "Waiting for the installation of 1.5: 45 s so far, usually 1 min 35 s."
    [build] = project_status(site.project)["builds"]
    assert (build["runner"], build["usual_seconds"], build["last_line"]) == ("mi300", 95, "100% of two")
    [build] = client.get("/api/v1/projects/kernels/builds").json()["items"]
    assert (build["revision"], build["seconds"], build["runner"], build["log"]) == ("1.5", 45, "", "")
    [blocker] = client.get("/api/v1/projects/kernels/issues/1/blockers").json()["items"]
    assert blocker["action"] == action(site)
    viewer = Visitor("viewer")
    for page in ("/", "/runners/", "/projects/kernels/issues/1/", "/projects/kernels/revisions/1.5/"):
        assert all(words in viewer.read(page) for words in ("on mi300 (local)", "usually 1 min 35 s", "100% of two"))


def test_a_blocker_says_what_its_runs_wait_for(site):
    assert action(site) == "Nothing to do: the runs are queued."
    Job.objects.update(lease=None)
    site.report(site.new_lease(0), seconds=2, stage="awaits_tree")
    assert action(site) == (
        "The runs are queued behind the installation of 1.0, which is waiting for the build tree: 2 s so far."
    )
    Lease.objects.all().delete()
    Runner.objects.update(seen_at=timezone.now() - timedelta(hours=1))
    assert action(site) == "The runs are queued. Start them with `allclose verify kernels` or `allclose serve`."


def test_status_folds_blockers_that_differ_only_in_their_case(site):
    for name in ("conv", "pool"):
        site.case(name, issue=1)
    site.case("other", issue=1, command="")
    site.report(seconds=5)
    Job.objects.all().delete()
    review_issue(site.issue.pk)
    assert allclose("status", "kernels").splitlines()[1:-1] == [
        "    dense has not run on local yet. Waiting for the installation of 1.5: 5 s so far.",
        "        The same holds for 2 more cases.",
        "    other has no reproducer. Attach one, or waive the case.",
    ]
    assert len(project_status(site.project)["issues"][0]["blockers"]) == 4


def test_a_slot_that_waits_for_the_same_build_is_listed_only_with_the_runners(site):
    site.report(site.new_lease(), stage="awaits_build")
    site.report()
    assert "waiting for" not in allclose("status", "kernels")
    assert "is waiting for another slot" in Visitor("viewer").read("/runners/")


def test_a_killed_runners_build_goes_with_its_lease(site, told):
    site.report(seconds=7)
    told()
    LiveBuild.objects.update(reported_at=timezone.now() - timedelta(seconds=20))
    assert "no word from its runner for 20 s" in allclose("status", "kernels")
    Lease.objects.update(expires_at=timezone.now())
    assert building.under_way() == []
    assert told() == ["The installation of kernels 1.5 was cut short after 7 s"]

    leases.take_back_expired()
    LiveBuild.objects.update(reported_at=timezone.now() - building.KEPT)
    site.report(site.new_lease(), seconds=1)
    assert LiveBuild.objects.get().seconds == 1


@pytest.mark.slow
def test_a_long_build_gets_few_lines_in_a_file(site, told):
    lines = []
    for seconds in range(1, 200, 4):
        site.report(seconds=seconds, lines=seconds, log=f"step {seconds}\n")
        lines += told()
    assert lines[1::2] == [f"    step {seconds}" for seconds in (1, 13, 25, 41, 65, 101, 153)]


def test_a_failure_is_told_once_with_its_cause(site, told):
    log = "[1/9] a.o\na.c:3:1: error: expected ';'\n" + "more\n" * 5 + "ninja: build stopped\n"
    site.report(seconds=2)
    told()
    site.report(ending="failed", log=log)
    leases.report(site.lease.pk, Progress(build=BuildReport(succeeded=False, log=log)))
    hint = "    `allclose build log kernels 1.5` has the whole log."
    assert told() == ["kernels 1.5 does not install", "    a.c:3:1: error: expected ';'", hint]
    assert allclose("build", "log", "kernels", "1.5") == f"kernels 1.5 does not install\n{log}"


def test_a_build_with_other_tests_is_named_and_its_end_is_told(site, told):
    Project.objects.update(kind="git", branch="main", build_command="make")
    Job.objects.update(tests_from=site.revisions[1])
    site.report(other_tests=True, seconds=1)
    assert told() == ["kernels 1.5 with the tests of 1.1 is building on mi300 (local): 1 s so far"]
    site.report(other_tests=True, seconds=9, ending="failed", log="no such function\n")
    leases.report(site.lease.pk, Progress(finished=True))
    assert told() == ["The build of kernels 1.5 with the tests of 1.1 failed after 9 s", "    no such function"]


def test_what_only_the_tracker_knows_is_hidden_even_at_an_edge(site):
    secrets = {"TOKEN": "made-up-token", "KEY": "first half\nsecond half"}
    Environment.objects.create(project=site.project, name="gpu", secrets=secrets, variables={"A": "private\nsetting"})
    site.report(lines=3, log="second half\nmade-\x1b[1mup\x1b[0m-token\nfirst half\n")
    assert LiveBuild.objects.get().log == "$KEY\n$TOKEN\n$KEY\n"
    site.report(lines=4, log="value: private\n")
    assert "value: $A" in Visitor("viewer").read("/projects/kernels/revisions/1.5/")


def test_public_logs_show_no_build_variable(site, client, settings):
    settings.PUBLIC = True
    Project.objects.update(public_logs=True)
    Environment.objects.update(build_variables={"SDK": "/opt/private-sdk"})
    site.report(lines=1, log="Using /opt/private-sdk\n")
    assert client.get("/api/v1/projects/kernels/builds").json()["items"][0]["log"] == "Using $SDK\n"


def test_a_bisection_is_told_at_each_step(site, told):
    first, middle, last = site.revisions[1:4]
    step = Bisection.objects.create(issue=site.issue, sought="fix", trying=middle, first=first, last=last, suspects=3)
    assert (told(), told()) == ([f"kernels #1: {step}"], [])
    assert project_status(site.project)["issues"][0]["bisections"] == [
        {"sought": "fix", "trying": "1.2", "range": ["1.1", "1.3"], "suspects": 3, "builds_left": None}
    ]
    assert "among the 3 revisions from <a" in Visitor("viewer").read(site.issue.get_absolute_url())
