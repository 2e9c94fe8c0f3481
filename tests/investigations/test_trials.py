import pytest

from tests.investigations.sweeps.support import printed_json
from tests.support import BAD, GOOD
from tests.web.world import Visitor
from tracker.base.errors import UserError
from tracker.investigations import trials
from tracker.investigations.trial_lines import lines_of
from tracker.jobs.revisions import poll
from tracker.models import Build, Job, Run
from tracker.server.foreground import run_trial


def on_branch(repository, name, kernel=None, **details):
    repository.git("checkout", "-q", "-B", name, name if repository.git("branch", "--list", name) else "main")
    commit = repository.commit(kernel, **details)
    repository.git("checkout", "-q", "main")
    return commit


def tried(issue, ref):
    trial = trials.ask_for_ref(issue.project, ref, "tests", issue)
    trials.approve(trial, trial.revision.name, "tests")
    run_trial(trial, lambda: None)
    return trial


def test_the_command_reports_before_and_after(repository, track):
    base, fix = repository.commit(BAD), on_branch(repository, "fix", GOOD)
    track().add()
    result = printed_json("try", "kernels", "--issue", 1, "--ref", "fix")
    [case] = result["cases"]
    assert (result["base"], result["revision"], case["change"]) == (base, fix, "fixed")
    assert (case["before"]["mismatched"], case["after"]["outcome"]) == (3, "pass")


@pytest.mark.slow
def test_a_trial_touches_neither_history_nor_closing_nor_the_branchs_builds(repository, track, tmp_path):
    repository.commit(BAD)
    seen = tmp_path / "seen"
    tracked = track(build_command=f'cd "$ALLCLOSE_BUILD_TREE"; echo $ALLCLOSE_REVISION >> left; cp left {seen}')
    issue, first = tracked.add().issue, tracked.project.tip.name
    fix = on_branch(repository, "fix", GOOD)
    assert tried(issue, "fix").summary == "1 fixed"
    assert (Run.objects.count(), tracked.issue().is_open, tracked.project.tip.name) == (0, True, first)
    assert not Build.objects.filter(for_probe=True).exists()

    repository.git("merge", "-q", "--ff-only", "fix")
    poll(tracked.project)
    assert not Build.objects.filter(revision__name=fix).exists()
    tracked.verify(fix)
    assert seen.read_text().split() == [first, fix]  # built once in the branch's tree, and only after the merge


def test_a_commit_that_does_not_build_is_an_error(repository, track):
    repository.commit(BAD)
    issue = track(build_command="test ! -e broken").add().issue
    on_branch(repository, "fix", GOOD, files={"broken": ""})
    [line] = lines_of(trial := tried(issue, "fix"))
    assert (trial.verdict, line.change, line.after.outcome) == ("error", "not compared", "inconclusive")
    assert trial.problem.startswith("The merge does not build on local. The build failed")


def test_nothing_runs_until_a_maintainer_approves_the_very_commit(repository, track):
    repository.commit(BAD)
    issue = track().add().issue
    triager, maintainer = Visitor("triager"), Visitor("maintainer")

    def ask():
        return triager.does(issue.get_absolute_url() + "try/", ref="fix")["HX-Redirect"]

    old, stale = on_branch(repository, "fix", GOOD), ask()
    assert ask() == stale
    new, page = on_branch(repository, "fix"), ask()
    assert "a newer commit" in maintainer.is_refused(stale + "approve/", commit=old)
    assert "not the commit" in maintainer.is_refused(page + "approve/", commit=old)
    assert triager.send(page + "approve/", commit=new).status_code == 403
    assert not Job.objects.exists()
    on_branch(repository, "fix")
    for _ in range(2):
        maintainer.does(page + "approve/", commit=new)
    trials.advance_trials()
    assert list(Job.objects.filter(revision__position=None).values_list("revision__name", flat=True)) == [new]
    assert "0 of 1 case done" in triager.read(page)


def test_a_ref_is_a_branch_a_tag_a_commit_or_a_pull_requests_head(repository, track):
    repository.commit(BAD)
    issue = track().add().issue
    fix, pull = on_branch(repository, "fix", GOOD), on_branch(repository, "gone")
    repository.git("tag", "-a", "-m", "A candidate", "rc", fix)
    repository.git("update-ref", "refs/pull/7/head", pull)
    repository.git("branch", "-q", "-D", "gone")
    refs = {fix[:8]: fix, "rc": fix, pull: pull, "refs/pull/7/head": pull}
    assert {ref: trials.ask_for_ref(issue.project, ref, "tests", issue).revision.name for ref in refs} == refs
    repository.git("tag", "fix", pull)
    for ref, why in {
        "fix": "ambiguous",
        "nothing": "has no",
        "0" * 40: "has no",
        "--all": "Name",
        "a:b": "Name",
    }.items():
        with pytest.raises(UserError, match=why):
            trials.ask_for_ref(issue.project, ref, "tests", issue)
