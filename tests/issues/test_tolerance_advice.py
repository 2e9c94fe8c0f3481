"""Which runs are healthy, and what is advised, on histories whose figures come from the real comparison."""

import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.web.world import Visitor, World
from tracker.cli import app
from tracker.issues import cases, reproducers
from tracker.issues.tolerances import creeping
from tracker.issues.tolerances.advice import advice_for
from tracker.jobs.results import run_of
from tracker.models import Case, Job, Reproducer, Run
from tracker.policy.tolerance import Tolerance
from tracker.review.issue import review_issue
from workers.harness.judging import judge
from workers.protocol import Result

pytestmark = pytest.mark.django_db

EXPECTED = np.linspace(1, 2, 64, dtype="float32")
NOISE = np.random.default_rng(0).uniform(-1, 1, 64)


def noisy(share):
    """Rounding that uses about this share of the first tolerance."""
    return (EXPECTED * (1 + share * 1e-3 * NOISE)).astype("float32")


def faulty(share):
    return EXPECTED + np.float32(share * 2e-3) * (np.arange(64) == 63)


class History:
    """Of one model."""

    def __init__(self, name="dense", world=None):
        self.world = world or World(revisions=12, environments=("cpu", "gpu"))
        self.case = self.world.case(name, command=f"echo {name}")
        Reproducer.objects.update(kind="onnx")
        self.case = Case.objects.get(pk=self.case.pk)
        self.seeds = iter(range(10_000))

    def ran(self, position, actual, times=1, environment=0, outputs="y", **fields):
        self.case.refresh_from_db()
        sides = (dict.fromkeys(outputs, values) for values in (actual, EXPECTED))
        found = {"outcome": "crash"} if actual is None else judge(*sides, {}, *Tolerance.of(self.case))
        where = {"revision": self.world.revisions[position], "environment": self.world.environments[environment]}
        for _ in range(times):
            run = run_of(
                Job(purpose="head", seed=next(self.seeds), **where), self.case, Result(job=0, **found), "tests"
            )
            vars(run).update(fields)
            run.save()
        return self

    def held_to(self, rtol, atol=1e-5):
        cases.change_tolerance(self.case, rtol, atol, "why not", "tests")
        return self

    def reviewed(self):
        review_issue(self.case.issue_id, schedule=False)
        return self

    @property
    def advice(self):
        return advice_for(Case.objects.get(pk=self.case.pk)).as_data()


def sorted_as(advice):
    found = {"healthy": advice["healthy"]["runs"], "bug": advice["bug"]["runs"], **advice["left_out"]}
    return {name: runs for name, runs in found.items() if runs}


def too_tight():
    history = History().ran(0, noisy(0.5), 4).ran(0, noisy(3), 4, environment=1)
    return history.ran(1, faulty(500), 3).ran(1, faulty(500), 3, environment=1)


def test_an_environment_that_only_ever_fails_by_rounding_is_healthy():
    advice = too_tight().advice
    assert (advice["verdict"], sorted_as(advice)) == ("loosen", {"healthy": 8, "bug": 6})
    assert advice["healthy"] == {"runs": 8, "seeds": 8, "environments": 2, "revisions": 1, "failed_by_rounding": 4}
    assert advice["summary"] == (
        "The test looks too tight: it fails 4 of 8 healthy runs, by rounding. "
        "The advised tolerance passes all 8 healthy runs, and catches the bug in all 6 runs."
    )
    assert "tolerance accepted" in advice["closing"]


def test_following_the_advice_makes_no_bug_of_the_rounding_and_no_new_advice():
    history = too_tight()
    advised = history.advice["advised"]
    history.held_to(advised["rtol"], advised["atol"]).ran(2, noisy(3), 40, environment=1)
    assert (history.advice["verdict"], sorted_as(history.advice)) == ("keep", {"healthy": 48, "bug": 6})


def test_rounding_that_a_revision_brought_is_the_bug():
    advice = History().ran(0, noisy(0.8), 4).ran(1, noisy(1.5), 11).advice
    assert (advice["verdict"], sorted_as(advice)) == ("keep", {"healthy": 4, "bug": 11})


def test_a_leap_in_rounding_is_the_bug_even_beside_a_test_that_is_too_tight():
    advice = History().ran(0, noisy(0.8), 4).ran(0, noisy(1.1), 2).ran(1, noisy(10), 3).advice
    assert (advice["verdict"], sorted_as(advice)) == ("loosen", {"healthy": 6, "bug": 3})


def test_nothing_is_advised_that_would_pass_the_bug():
    advice = History().ran(0, noisy(0.1), 4).ran(0, noisy(5), 4, environment=1).ran(1, faulty(3), 2).advice
    assert (advice["verdict"], advice["advised"], advice["command"]) == ("overlap", None, "")
    assert advice["tightest"]["bug"] == {"passes": 2, "fails": 0, "unknown": 0}


def test_the_lucky_passes_of_a_bug_are_not_healthy_and_ask_for_a_tighter_tolerance():
    history = History().ran(0, noisy(0.01), 25).ran(2, faulty(3), 5).ran(2, faulty(0.7), 5)
    advice = history.ran(1, faulty(0.9)).ran(3, faulty(0.9)).ran(4, noisy(0.01), 25).advice
    assert (advice["verdict"], sorted_as(advice)) == ("tighten", {"healthy": 50, "bug": 10, "lucky": 2})
    assert advice["advised"]["bug"]["fails"] == 10
    assert advice["closing"].endswith("If the case then fails, the issue stays open.")


def test_a_bug_that_leaves_no_trace_on_some_seeds_is_beyond_any_tolerance():
    advice = History().ran(0, noisy(0.1), 30).ran(1, faulty(30), 5).ran(1, noisy(0.1), 5).advice
    assert (advice["verdict"], advice["advised"]) == ("overlap", None)


def test_exact_healthy_runs_get_room_below_the_bug():
    advice = History().ran(0, EXPECTED, 30).ran(1, faulty(3), 5).ran(1, faulty(0.5), 5).advice
    assert (advice["tightest"]["rtol"], advice["tightest"]["atol"]) == (0, 0)
    assert 1e-4 < advice["advised"]["rtol"] < 5e-4


def test_the_passes_of_a_loosened_case_are_not_healthy():
    history = History().ran(0, noisy(0.1), 4).ran(1, faulty(20), 3).held_to(0.1)
    advice = history.ran(1, faulty(20)).ran(2, faulty(20), 30).ran(3, noisy(0.1), 2).advice
    assert (advice["verdict"], sorted_as(advice)) == ("tighten", {"healthy": 6, "bug": 4, "loosened": 30})


def test_a_test_that_passes_where_another_shows_the_bug_vouches_for_nothing():
    history = History().ran(0, noisy(0.1), 4, tests_digest="old").ran(1, faulty(20), 3, tests_digest="old")
    history.ran(2, EXPECTED, tests_digest="new").ran(2, faulty(20), tests_digest="old", crossed=True)
    advice = history.ran(3, EXPECTED, 9, tests_digest="new").advice
    assert sorted_as(advice) == {"healthy": 4, "bug": 5, "loosened": 9}


def test_a_tests_own_tolerance_is_that_of_its_newest_version():
    history = History().ran(0, noisy(3), 4, tests_digest="old").ran(1, faulty(20), 2, tests_digest="old")
    history.held_to(0.1).ran(2, noisy(0.5), tests_digest="new")
    for table in (Case, Run):  # as if the repository had loosened it
        table.objects.update(rtol=None, atol=None)
    present = history.advice["present"]
    assert (present["healthy"]["fails"], present["bug"]["fails"], history.advice["verdict"]) == (0, 0, "tighten")


def test_an_earlier_reproducer_gives_no_figures_but_shows_where_the_bug_is():
    history = History().ran(0, noisy(0.9), 4).ran(1, faulty(20), 3)
    cases.edit_case(history.case, reproducers.from_command("another"), cases.CaseOptions(), "tests")
    Reproducer.objects.update(kind="onnx")
    assert sorted_as(history.ran(1, noisy(0.1), 2).advice) == {"bug": 2}


def test_void_and_reported_runs_and_retired_environments_count_for_nothing():
    history = History().ran(0, noisy(0.1), 4).ran(1, faulty(20), 3)
    before = history.advice
    history.ran(0, faulty(9), voided=True).ran(0, noisy(0.9), purpose="reported").ran(0, noisy(4), environment=1)
    history.world.project.environments.filter(name="gpu").update(retired=True)
    assert history.advice == before


@pytest.mark.parametrize("outputs", ["y", "yz"])
def test_pruned_runs_still_count(outputs):
    history = History().ran(0, noisy(0.1), 2, outputs=outputs).ran(1, noisy(0.6), outputs=outputs)
    history.ran(2, faulty(90), outputs=outputs).ran(3, faulty(20), outputs=outputs)
    before = history.advice
    Run.objects.filter(revision__position__in=(1, 3)).update(pruned=True, outputs=[])
    assert history.advice == before


def test_a_crash_is_caught_at_any_tolerance_and_other_failures_are_left_out():
    history = History().ran(0, noisy(0.1), 4).ran(1, None, 2).ran(2, None, outcome="timeout").ran(2, noisy(0.9))
    assert history.advice["summary"].endswith("passes all 4 healthy runs, and any tolerance catches the bug.")
    assert sorted_as(history.advice) == {"healthy": 4, "bug": 2, "other": 2}


def test_runs_with_no_figures_prove_nothing():
    case = World().case("bare", {"outcome": "pass"}, {"outcome": "mismatch"})
    advice = advice_for(case).as_data()
    assert (advice["verdict"], advice["tightest"]) == ("unknown", None)
    assert advice["summary"] == "Cannot tell what a healthy run needs, as none has figures."


@pytest.mark.parametrize(
    "criteria",
    [
        None,
        {"min_cosine": 0.9999999, "elementwise": False},
        {"min_snr": 60.0},
        {"outputs": {"y": {"atol": 1e-4}}},
        {"outputs": {"y": {"min_snr": 60.0}}, "elementwise": False},
    ],
)
@pytest.mark.slow
def test_the_command_sets_the_advised_tolerance(criteria, monkeypatch):
    monkeypatch.setattr("tracker.issues.cases.names_in", lambda reproducer: ([], ["y"]))
    history = History()
    Case.objects.update(criteria=criteria)
    advice = history.ran(0, noisy(3), 4).ran(1, faulty(900), 2).advice
    assert CliRunner().invoke(app, shlex.split(advice["command"])[1:], catch_exceptions=False).exit_code == 0
    assert history.advice["present"] == advice["advised"]
    outcomes = [history.ran(at, values).case.runs.last().outcome for at, values in enumerate([noisy(3), faulty(900)])]
    assert outcomes == ["pass", "mismatch"]


@pytest.mark.slow
def test_the_page_and_the_api_advise_and_keep_the_names_of_outputs_from_the_public(settings):
    settings.PUBLIC, history = True, History()
    Case.objects.update(criteria={"outputs": {"hush": {"atol": 1e-4}}})
    path = f"/cases/{history.ran(0, noisy(3), 4, outputs=['hush']).case.pk}/"
    assert "--tolerance hush=atol:" in Visitor("triager").read(path)
    for address in (path, f"{path}advice/", f"/api/v1{path}advice"):
        text = Visitor().read(address)
        assert "too tight" in text
        assert "hush" not in text


def grown(name, shares, world=None):
    history = History(name, world)
    for position, share in enumerate(shares):
        history.ran(position, noisy(share), 2)
    return history.reviewed()


def test_the_list_names_where_an_error_grew_and_leaves_out_what_was_always_near_or_was_tightened(monkeypatch):
    world = grown("step", [0.1] * 7 + [0.7] * 5).world
    grown("drift", np.linspace(0.1, 0.9, 12), world)
    grown("near", [0.9] * 12, world)
    tightened = grown("tightened", [0.05] * 6, world).held_to(1e-4, 1e-6)
    for position in range(6, 12):
        tightened.ran(position, noisy(0.05))
    tightened.reviewed()
    listed = Visitor("viewer").get("/projects/kernels/creeping/").context["page"]
    assert [(each.status.case.name, each.creep.is_gradual) for each in listed] == [("drift", True), ("step", False)]
    assert str(listed[1]) == "On cpu it uses 69% of its tolerance, up from 10%. It grew at 1.7."
    monkeypatch.setattr(creeping, "MOST_EXAMINED", 2)
    assert creeping.survey(world.project) == (list(listed), 2)
