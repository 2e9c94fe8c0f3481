"""`allclose changes` with real git, a real runner and the real command."""

import json

import pytest

from tests.support import BAD, CHECK, GOOD, mismatch
from tests.web.world import Visitor
from tracker.investigations.changes import running
from tracker.investigations.changes.answer import Answer
from tracker.investigations.changes.ends import fetch_end
from tracker.models import Comparison, Job, Offshoot
from tracker.policy.types import Purpose
from tracker.server.foreground import run_until_done

pytestmark = pytest.mark.slow

RUN = "/projects/kernels/compare/run/"


def changes(tracked, *names):
    ends = [fetch_end(tracked.project, name) for name in names]
    comparison = running.ask(*ends)
    while running.advance(comparison):
        run_until_done(tracked.project, running.jobs_of(comparison), Purpose.COMPARE, lambda: None)
    return {line.case.name: line for line in Answer(*ends)}


def words(lines):
    return {name: line.change for name, line in lines.items()}


def test_the_command_prints_only_the_notes_and_a_second_time_runs_nothing(allclose, repository):
    sources = {"fixed": (BAD, GOOD), "broke": (GOOD, BAD), "worse": (mismatch(1, 0.1), BAD), "same": (GOOD, GOOD)}
    for at, tag in enumerate(["v1", "v2"]):
        kernels = {f"src/{name}.sh": each[at] for name, each in sources.items()}
        repository.commit(files=kernels | {"tests/check.sh": ". ./src/$1.sh"})
        repository.git("tag", tag)
    allclose("project", "add", "p", "--git", repository.path)
    for number, name in enumerate(sources, 1):
        allclose("case", "add", "p", "--issue", number, "--name", name, "--command", f"{CHECK} {name}")
    assert json.loads(allclose("changes", "p", "v1", "v2", "--json", "--no-run"))["counts"] == {"not compared": 4}
    notes, progress = allclose.start("changes", "p", "v1", "v2").communicate(timeout=120)
    assert progress.startswith("Comparing v1 with v2: 8 runs to make.")
    assert notes.startswith(
        "# Numerical changes in `p` from `v1` to `v2`\n\n4 cases on 1 environment: 1 broke, 1 fixed"
    )
    assert "`broke`: pass → mismatch (3 of 4 elements, max diff 0.5).\n" in notes
    assert allclose("changes", "p", "v1", "v2") == notes  # with nothing on stderr
    cases = json.loads(allclose("changes", "p", "v1", "v2", "--json"))["cases"]
    assert [(each["issue"], each["environment"], each["change"]) for each in cases] == [
        (list(sources).index(each["name"]) + 1, "local", each["name"]) for each in cases
    ]
    assert "no branch, tag or commit named v3" in allclose.refuses("changes", "p", "v1", "v3")


def test_a_flake_a_loosened_test_and_a_dead_machine_make_no_line(repository, track, tmp_path):
    tests = {"tests/loosened.sh": ". ./src/kernel.sh", "tests/luck.sh": ". ./src/luck.sh"}
    old = repository.commit(BAD, tests | {"src/luck.sh": GOOD})
    once = f"mkdir {tmp_path}/spent && {{ {BAD}; }}; {GOOD}"
    new = repository.commit(files={"tests/loosened.sh": GOOD, "src/luck.sh": once})
    tracked = track()
    tracked.add("sh tests/loosened.sh", name="loosened")
    tracked.add("sh tests/luck.sh", name="unlucky", issue=2)
    tracked.add(f"test -e {tmp_path}/sick && kill -SEGV $$; {GOOD}", name="sick", issue=3)
    tracked.verify(old)
    (tmp_path / "sick").touch()
    lines = changes(tracked, old, new)
    assert words(lines) == {"loosened": "changed", "unlucky": "flaky", "sick": "flaky"}
    assert lines["loosened"].test_changed


def test_a_break_that_a_looser_test_hides_is_found_with_no_history(repository, track):
    test = "import numpy, kernel\nnumpy.testing.assert_allclose(kernel.one, 1.0, rtol={})"
    old, new = (
        repository.commit(files={"kernel.py": f"one = {value}", "test_it.py": test.format(rtol)})
        for value, rtol in ((1.0, 0.001), (1.05, 0.1))
    )
    tracked = track()
    tracked.add("python test_it.py")
    assert words(changes(tracked, old, new)) == {"dense": "broke"}


def test_tags_on_release_branches_with_a_test_that_came_with_the_fix(repository, track):
    def release(tag, start, pick=None):
        repository.git("checkout", "-q", "-B", "release", start)
        repository.commit(files={"VERSION": tag})
        if pick:
            repository.git("cherry-pick", pick)
        repository.git("tag", "-a", "-m", tag, tag)
        repository.git("checkout", "-q", "main")

    first = repository.commit(BAD, {"tests/check.sh": GOOD})
    repository.commit()
    fix = repository.commit(GOOD, {"tests/check.sh": ". ./src/kernel.sh"})
    repository.commit()
    release("v1.0", first)
    release("v1.0.1", "v1.0", pick=fix)
    release("v1.1", "main")
    tracked = track()
    tracked.add(CHECK)
    assert tracked.verify().fixed_by.name == fix
    events = tracked.issue().events.count()
    [line] = changes(tracked, "v1.0", "v1.1").values()
    assert (line.change, line.basis, line.fixed_by[1].name) == ("fixed", "measured", fix)
    [line] = changes(tracked, "v1.0", "v1.0.1").values()
    assert (line.change, line.fixed_by) == ("fixed", None)
    assert words(changes(tracked, "v1.0.1", "v1.1")) == {"dense": "same"}
    assert words(changes(tracked, "v1.1", "v1.0")) == {"dense": "broke"}
    assert (tracked.verify().state, tracked.issue().events.count()) == ("closed", events)
    assert "Fixed by" in Visitor("viewer").read("/projects/kernels/compare/", before="v1.0", after="v1.1")


def test_a_page_runs_a_commit_off_the_branch_only_for_a_maintainer_and_never_a_forks(repository, track):
    repository.commit(BAD)
    aside, fork = (repository.git("commit-tree", "-p", "HEAD", "-m", name, "HEAD^{tree}") for name in "ab")
    repository.git("branch", "release/1", aside)
    repository.git("update-ref", "refs/pull/7/head", fork)
    track().add()
    triager, maintainer = Visitor("triager"), Visitor("maintainer")
    assert "Fetch and run" in maintainer.read("/projects/kernels/compare/", before="main", after="release/1")
    assert "No tag or commit" in triager.is_refused(f"{RUN}?before=main&after=release/1")
    for name in ("refs/pull/7/head", fork):
        assert "may not run" in maintainer.is_refused(f"{RUN}?before=main&after={name}")
    assert "only a maintainer" in triager.is_refused(f"{RUN}?before=main&after={fork}")
    assert not (Comparison.objects.exists() or Offshoot.objects.exists())
    maintainer.does(f"{RUN}?before=main&after=release/1")
    running.advance_comparisons()
    assert Job.objects.filter(revision__name=aside).count() == 1


def test_a_revision_that_does_not_build_is_said_to_and_is_built_once(repository, track, tmp_path):
    old = repository.commit(BAD, {"build.sh": f"echo >> {tmp_path}/builds; exit 1"})
    new = repository.commit(GOOD, {"build.sh": "true"})
    tracked = track(build_command="sh build.sh")
    tracked.add()
    for _ in range(2):
        [line] = changes(tracked, old, new).values()
        assert (line.change, line.note) == ("not compared", f"{old[:10]} does not build.")
    assert (tmp_path / "builds").read_text() == "\n"
