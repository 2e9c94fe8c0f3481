"""Checks of a whole project, on real repositories."""

from datetime import timedelta
from uuid import UUID

import pytest
from django.utils import timezone

from tests.investigations.test_trials import on_branch
from tests.support import BAD, GOOD, mismatch
from tracker.investigations import trials
from tracker.investigations.trial_lines import fixed_issues, lines_of
from tracker.issues import reproducers
from tracker.issues.cases import CaseOptions, add_cases
from tracker.jobs import claims, fleet, leases
from tracker.models import AdhocRun, Case, CaseStatus, Environment, Issue, Job, Run, Runner, Token
from tracker.server.foreground import run_trial
from workers.protocol import Claim, Confinement, Heartbeat, Progress, Result

ABLE = dict.fromkeys(("installs_packages", "sets_build_variables", "runs_whole_models", "builds_merges"), True)


def start(project, ref):
    trial = trials.ask_for_ref(project, ref, "tests")
    trials.approve(trial, trial.revision.name, "tests")
    return trial


def check(project, ref):
    run_trial(trial := start(project, ref), lambda: None)
    return trial


def changes(trial):
    return {line.case.name: (line.change, line.test_changed) for line in lines_of(trial)}


@pytest.mark.slow
def test_a_changed_test_neither_hides_a_break_nor_makes_a_fix(repository, track):
    names = ("hidden", "reverted", "loosened", "mended", "renamed", "grown")
    kernels = {f"src/{name}.sh": BAD for name in names}
    repository.commit(files=kernels | {f"tests/{name}.sh": f". ./src/{name}.sh" for name in names})
    repository.commit(files=dict.fromkeys(("src/hidden.sh", "src/reverted.sh", "src/renamed.sh"), GOOD))
    tracked = track()
    for number, name in enumerate((*names, "added"), 1):
        tracked.add(f"sh tests/{name}.sh", name=name, issue=number)
    repository.commit(files={"src/added.sh": BAD})
    files = {"src/hidden.sh": BAD, "tests/hidden.sh": GOOD, "src/reverted.sh": BAD, "tests/reverted.sh": None}
    files |= {"tests/loosened.sh": GOOD, "src/mended.sh": GOOD, "tests/renamed.sh": None}
    files |= {"src/added.sh": GOOD, "tests/added.sh": ". ./src/added.sh", "src/grown.sh": mismatch(max_diff=8)}
    on_branch(repository, "mixed", files=files)
    repository.commit()
    trial = check(tracked.project, "mixed")
    assert changes(trial) == {
        "hidden": ("broke", True),
        "reverted": ("broke", False),
        "loosened": ("changed", True),
        "mended": ("fixed", False),
        "renamed": ("changed", False),
        "grown": ("worse", False),
        "added": ("fixed", False),
    }
    assert (trial.verdict, [issue.number for issue in fixed_issues(lines_of(trial))]) == ("broke", [4, 7])
    assert (AdhocRun.objects.count(), Run.objects.count(), Job.objects.count()) == (14, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("test", "is_verified"), [(GOOD, False), ("exit 77", True)])
def test_a_bug_that_main_s_changed_test_would_miss_is_still_caught(repository, track, test, is_verified):
    repository.commit(BAD)
    tracked = track()
    tracked.add()
    tracked.verify()
    repository.commit(GOOD)
    assert not tracked.verify().is_open
    for files in ({"tests/check.sh": test}, {"src/other.sh": ""}):
        repository.commit(files=files)
        assert not (is_verified and tracked.verify().is_open)
    on_branch(repository, "back", BAD)
    assert changes(check(tracked.project, "back")) == {"dense": ("broke", True)}


def test_a_project_that_compiles_runs_only_the_first_held_versions(repository, track, monkeypatch):
    for _ in range(7):
        repository.commit(GOOD)
    on_branch(repository, "change")
    tracked = track(build_command="make")
    versions, environment = list(tracked.project.revisions.order_by("position")), tracked.project.environments.get()
    held = {(tracked.add(name=str(at)).pk, environment.pk): versions[at % 6].pk for at in range(7)}
    monkeypatch.setattr("tracker.investigations.trial_history.held_tests", lambda trial: held)
    trial = start(tracked.project, "change")
    trials.advance_trials()
    assert list(trial.tried.order_by("pk").values_list("old_tests__position", flat=True)) == [0, 1, 2, 3, None, None, 0]


@pytest.mark.slow
def test_a_bug_that_raises_is_caught_though_its_test_is_reverted_with_the_fix(repository, track):
    bug = {"solver.py": "def solve(x): raise ValueError('no convergence')"}
    repository.commit(files=bug | {"test_solver.py": "import solver; assert solver.solve(0) == 0"})
    tracked = track()
    tracked.add("python -S test_solver.py")
    tracked.verify("main")
    repository.commit(files={"solver.py": "def solve(x): return x"})
    on_branch(repository, "back", files=bug | {"test_solver.py": "import solver"})
    renamed = {"solver.py": "def root(x): return x", "test_solver.py": "import solver; assert solver.root(0) == 0"}
    on_branch(repository, "renamed", files=renamed)
    assert changes(check(tracked.project, "back")) == {"dense": ("broke", True)}
    assert changes(check(tracked.project, "renamed")) == {"dense": ("changed", True)}


@pytest.mark.slow
def test_a_pass_that_needs_a_loosened_tolerance_is_no_fix(repository, track):
    repository.commit(files={"kernel.py": "ERROR = 0.5"})
    tracked = track()
    script = "import kernel, numpy; numpy.testing.assert_allclose(1 + kernel.ERROR, 1.0)"
    tracked.add(script=script, rtol=0.01, atol=0)
    tracked.verify("main")
    tracked.add(script=script, rtol=0.1, atol=0)
    for error, change in ((0.05, "changed"), (0.005, "fixed")):
        on_branch(repository, "less", files={"kernel.py": f"ERROR = {error}"})
        assert changes(trial := check(tracked.project, "less")) == {"dense": (change, change == "changed")}
    assert fixed_issues(lines_of(trial)) == [tracked.issue()]
    tracked.add(name="added since")
    assert not fixed_issues(lines_of(trial))


@pytest.mark.slow
def test_a_check_whose_cases_never_reach_the_code_has_not_passed(repository, track):
    repository.commit(GOOD)
    tracked = track()
    tracked.add("python -S -c 'import absent'")
    on_branch(repository, "back", BAD)
    trial = check(tracked.project, "back")
    assert (trial.verdict, trial.summary) == ("error", "nothing compared")
    assert trial.problem.endswith("It fails on both sides before it checks anything.")


@pytest.mark.slow
def test_a_flaky_bug_that_was_fixed_can_be_brought_back(repository, track, tmp_path):
    (counter := tmp_path / "runs").touch()
    race = f"n=$(wc -l < {counter}); echo >> {counter}; [ $((n % 2)) != 0 ] && exit 0; {BAD}"
    repository.commit(race)
    tracked = track()
    tracked.add()
    tracked.verify()
    on_branch(repository, "fix", GOOD)
    assert changes(check(tracked.project, "fix")) == {"dense": ("fixed", False)}
    repository.git("merge", "-q", "fix")
    assert not tracked.verify().is_open
    on_branch(repository, "back", race)
    counter.write_text("\n")  # its first run passes
    CaseStatus.objects.update(status="checking")  # as after any change to the tests
    assert check(tracked.project, "back").verdict == "broke"


@pytest.mark.slow
@pytest.mark.parametrize(("first", "then", "outcome"), [(GOOD, BAD, "mismatch"), (BAD, GOOD, "pass")])
def test_a_machine_that_has_changed_since_the_head_was_built_is_not_the_branch_s_doing(
    repository, track, tmp_path, first, then, outcome
):
    (library := tmp_path / "library").write_text(first)
    repository.commit('. "$ALLCLOSE_PREFIX/linked"')
    tracked = track(build_command=f'cp {library} "$ALLCLOSE_PREFIX/linked"')
    tracked.add()
    tracked.verify("main")
    library.write_text(then)
    on_branch(repository, "innocent")
    trial = check(tracked.project, "innocent")
    [line] = lines_of(trial)
    assert (trial.verdict, line.change, line.before.outcome) == ("passed", "same", outcome)
    assert line.caveat.startswith("The head fails too on ") == (then == BAD)


class Team:
    """Runners that only claim and report."""

    def __init__(self, project):
        self.project, self.environment = project, project.environments.first()

    def beat(self, *runners):
        served = {"environments": [f"{self.project}/{self.environment}"], "confinement": Confinement(method="landlock")}
        for runner in runners:
            fleet.take_heartbeat(Heartbeat(runner=runner, slots=1, **served, **ABLE), Token())

    def work(self, runner, outcome):
        """Answers one batch, and gives it."""
        trials.advance_trials()
        if batch := claims.claim(Claim(runner=runner, environment=self.environment.pk, **ABLE), Token()):
            results = [Result(job=job.id, outcome=outcome, tests_digest="") for job in batch.jobs]
            leases.report(UUID(batch.lease), Progress(results=results, finished=True))
        return batch


@pytest.fixture
def team(repository, track):
    repository.commit(GOOD)
    on_branch(repository, "change")
    tracked = track()
    tracked.add()
    return Team(tracked.project)


def test_the_runner_that_saw_a_failure_must_pass_the_head_unless_it_is_lost(team):
    team.beat("sick", "well")
    trial = start(team.project, "change")
    assert team.work("sick", "mismatch").source.revision == trial.revision.name
    assert team.work("well", "pass").source.revision == trial.base.name
    assert team.work("well", "pass") is None
    Runner.objects.filter(name="sick").update(seen_at=timezone.now() - timedelta(hours=1))
    while batch := team.work("well", "pass"):
        assert all(job.fresh for job in batch.jobs)
    trial.refresh_from_db()
    assert (trial.verdict, trial.summary) == ("passed", "1 flaky")


@pytest.mark.parametrize(("showed_a_fixed_bug", "verdict"), [(False, "passed"), (True, "error")])
def test_an_environment_with_no_runner_is_given_up(team, showed_a_fixed_bug, verdict):
    gpu = Environment.objects.create(project=team.project, name="gpu")
    Issue.objects.update(state="closed", resolution="fixed")
    CaseStatus.objects.create(case=Case.objects.get(), environment=gpu, reproduced=showed_a_fixed_bug)
    team.beat("well")
    trial = start(team.project, "change")
    while team.work("well", "pass"):
        pass
    assert not trials.advance_trials()
    assert trials.advance_trials(patience=timedelta(0)) == [trial]
    trial.refresh_from_db()
    assert (trial.verdict, lines_of(trial)[-1].caveat) == (verdict, "Nothing runs on gpu: no live runner.")
    assert not Job.objects.exists()


@pytest.mark.slow
def test_a_sound_runner_takes_over_from_a_sick_one(team):
    team.beat("sick", "well")
    trial = start(team.project, "change")
    team.work("sick", "mismatch")
    team.work("well", "pass")
    while batch := team.work("sick", "mismatch"):
        assert batch.source.revision == trial.base.name
    assert team.work("well", "pass").source.revision == trial.revision.name
    trials.advance_trials()
    assert [(line.change, line.after.outcome) for line in lines_of(trial)] == [("same", "pass")]


@pytest.mark.slow
def test_a_case_that_is_edited_meanwhile_starts_again(team):
    add_cases(team.project, 1, {"other": reproducers.from_command("true")}, CaseOptions(), "tests")
    team.beat("well")
    trial = start(team.project, "change")
    team.work("well", "mismatch")
    team.work("well", "pass")
    trials.advance_trials()
    add_cases(team.project, 1, {"dense": reproducers.from_command("sh new.sh")}, CaseOptions(), "tests")
    while team.work("well", "pass"):
        pass
    assert changes(trial) == {"dense": ("same", False), "other": ("flaky", False)}


@pytest.mark.slow
def test_a_push_cancels_the_check_before_it_and_so_does_the_last_asker(team, repository):
    first = start(team.project, "change")
    trials.advance_trials()
    on_branch(repository, "change")
    second, joined = (start(team.project, "change") for _ in range(2))
    first.refresh_from_db()
    assert (first.verdict, joined, Job.objects.count()) == ("cancelled", second, 0)
    trials.withdraw(second)
    assert trials.running_trials().get() == second
    trials.withdraw(second)
    assert not trials.running_trials().exists()


@pytest.mark.slow
def test_the_cases_whose_fix_is_touched_run_first_and_the_head_s_runs_are_not_made_again(repository, track):
    names = ("failing", "other", "softmax", "touched")
    repository.commit(files={f"src/{number}.sh": BAD for number in range(4)})
    tracked = track()
    for number, name in enumerate(names):
        tracked.add(f"cat src/$(({number})).sh | sh", name=name, issue=number + 1)
    tracked.verify()
    for number in (1, 2, 3):
        repository.commit(files={f"src/{number}.sh": GOOD})
    tracked.verify()
    add_cases(tracked.project, 5, {"obsolete": reproducers.from_command("true")}, CaseOptions(), "tests")
    Issue.objects.filter(number=5).update(state="closed", resolution="obsolete")
    on_branch(repository, "change", files={"src/3.sh": f"{GOOD} still", "src/ops/FusedSoftmax.cpp": ""})
    trial = start(tracked.project, "change")
    trials.advance_trials()
    queued = trials.jobs_of(trial).order_by("rank", "pk").values_list("adhoc_run__tried__case__name", flat=True)
    assert list(queued) == ["touched", "softmax", "other", "failing"]
