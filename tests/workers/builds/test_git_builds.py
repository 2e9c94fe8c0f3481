import shutil

import pytest

from tests.workers.support import Repository, wait_until
from workers.builds.git import cached_builds
from workers.machine.cache import Cache, Entry
from workers.machine.limits import builds_at_once
from workers.machine.slots import Slot
from workers.shared import disk


def test_each_revision_is_built_once_and_runs_its_own_products(bench, repository, tmp_path):
    build = f'echo $ALLCLOSE_REVISION >> {tmp_path}/builds; cp value product; cp value "$ALLCLOSE_PREFIX"; pwd > where'
    old, new = (repository.commit({"value": value}, build) for value in ("old ", "new "))
    line = 'cat product "$ALLCLOSE_PREFIX/value" "$(cat where)/product"'
    for source, name, value in [(old, "a", "old "), (new, "a", "new "), (old, "b", "old ")]:
        assert bench.command(line, source=source, name=name, variables={"NAME": name}).log == value * 3
    assert (tmp_path / "builds").read_text().split() == [old.revision, new.revision]
    assert [report.cached for report in bench.builds] == [False, False, True]


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_build_tree_rebuilds_only_what_changed_and_is_out_of_a_runs_reach(bench, repository):
    makefile = "all: a.out b.out\n%.out: %.in\n\t@echo making $@; cp $< $@\n"
    build = 'ln -s "$ALLCLOSE_BUILD_TREE" tree; cd "$ALLCLOSE_BUILD_TREE" && make && cp *.out "$ALLCLOSE_PREFIX"'
    old = repository.commit({"Makefile": makefile, "a.in": "a1 ", "b.in": "b1"}, build)
    middle, new = (repository.commit({"b.in": value}, build) for value in ("b2", "b3"))
    logs = [bench.command('cat "$ALLCLOSE_PREFIX"/*', source=source).log for source in (middle, new, old)]
    assert logs == ["a1 b2", "a1 b3", "a1 b1"]
    assert [report.log for report in bench.builds[1:]] == ["making b.out\n"] * 2
    assert bench.command("cat tree/b.out", source=new).outcome == "error"


def test_a_failed_build_is_reported_and_makes_every_job_inconclusive(bench, repository):
    source = repository.commit({}, "echo 'x.c:1: syntax error'; exit 2")
    for result in bench.run(bench.job("command", "true"), bench.job("script", ""), source=source):
        assert result.outcome == "inconclusive"
        assert result.reason == "The build failed with exit status 2: x.c:1: syntax error"
    assert [(report.succeeded, report.log) for report in bench.builds] == [(False, "x.c:1: syntax error\n")]


def test_an_interrupted_build_is_neither_reported_nor_used(bench, repository, tmp_path):
    build = f'''cd "$ALLCLOSE_BUILD_TREE"; echo half >> product
    [ -e {tmp_path}/seen ] || {{ touch {tmp_path}/seen; sleep 600; }}
    echo whole >> product; cp product "$ALLCLOSE_CHECKOUT"'''
    source = repository.commit({}, build)
    bench.queue(bench.job("command", "true"), source=source)
    thread = bench.work_in_thread()
    wait_until((tmp_path / "seen").exists)
    bench.runner.stop()
    thread.join()
    assert (bench.builds, bench.results, bench.progress[-1].finished) == ([], {}, True)
    bench.runner = bench.new_runner()
    assert bench.command("cat product", source=source).log == "half\nwhole\n"


def test_a_tree_that_met_a_full_disk_is_not_built_on_by_one_who_waited_for_it(bench, repository, tmp_path, monkeypatch):
    (full := tmp_path / "full").touch()
    build = f"""cd "$ALLCLOSE_BUILD_TREE"; [ -e {full} ] && touch library
    [ -e library ] || echo whole > library; cp library "$ALLCLOSE_PREFIX\""""
    first, second = (repository.commit({"value": value}, build) for value in "ab")
    monkeypatch.setattr(disk, "is_full", lambda _: full.exists())
    monkeypatch.setattr(Cache, "evict", lambda _: None)  # it spares an entry that another slot waits for
    assert bench.command("true", source=first).outcome == "inconclusive"
    full.unlink()
    assert bench.command('cat "$ALLCLOSE_PREFIX/library"', source=second).log == "whole\n"


def test_two_runners_on_one_home_share_a_build(bench, repository, tmp_path):
    source = repository.commit({}, f"echo built >> {tmp_path}/builds; sleep 0.2; touch product")
    for _ in range(2):
        bench.queue(bench.job("command", "test -e product"), source=source)
    for thread in [bench.work_in_thread(bench.new_runner()) for _ in range(2)]:
        thread.join()
    assert [result.outcome for result in bench.results.values()] == ["pass", "pass"]
    assert (tmp_path / "builds").read_text() == "built\n"


def test_submodules_are_at_the_commits_that_the_revision_pins(bench, repository, tmp_path):
    library = Repository(tmp_path / "library")
    library.commit({"value": "pinned"})
    repository.git("submodule", "add", "../library", "third party/library")
    library.commit({"value": "newer"})
    assert bench.command("cat third*/library/value", source=repository.commit({})).log == "pinned"


def test_a_commit_that_was_force_pushed_away_still_runs(bench, repository):
    repository.commit({"value": "first"})
    lost = repository.commit({"value": "lost"})
    repository.git("reset", "--hard", "HEAD~")
    assert bench.command("cat value", source=repository.commit({"value": "new"})).log == "new"
    assert bench.command("cat value", source=lost).log == "lost"


@pytest.mark.parametrize("change", [{"location": "--version"}, {"revision": "--help"}, {"revision": "1" * 40}])
def test_a_source_that_cannot_be_fetched_is_no_evidence_against_the_revision(bench, change):
    result = bench.command("true", source=bench.source.model_copy(update=change | {"ref": "--all"}))
    assert result.outcome == "inconclusive" and next(iter(change.values()))[:10] in result.reason
    assert bench.builds == []


@pytest.mark.slow
def test_an_unmerged_commit_shares_no_build_tree_and_evicts_nothing_of_the_branchs(bench, repository):
    bench.runner = bench.new_runner(cache_bytes=1)
    build = 'cd "$ALLCLOSE_BUILD_TREE"; cat value >> left; cp left "$ALLCLOSE_PREFIX"'
    merged, first, second = (repository.commit({"value": value}, build) for value in "abc")
    first, second = (source.model_copy(update={"unmerged": True}) for source in (first, second))
    logs = [bench.command('cat "$ALLCLOSE_PREFIX/left"', source=each).log for each in (merged, first, second, merged)]
    assert logs == ["a", "b", "c", "a"]
    assert bench.builds[-1].cached
    assert len(list((bench.home / "unmerged").glob("git-*"))) == 1


def test_a_build_starts_though_one_that_waits_for_it_has_just_made_its_folder(bench, repository, monkeypatch):
    clear = Entry.clear

    def clear_as_another_arrives(entry):
        clear(entry)
        entry.folder.mkdir()

    monkeypatch.setattr(Entry, "clear", clear_as_another_arrives)
    assert bench.command("cat product", source=repository.commit({}, "printf built > product")).log == "built"


def test_a_build_gets_its_own_variables_and_the_toolchains_and_they_tell_builds_apart(bench, repository):
    source = repository.commit(
        {"build.sh": 'echo "$LEVEL $GPU_TARGETS ${TRACE-none} $TOKEN" | tee made'}, "sh build.sh"
    )
    given = {"variables": {"GPU_TARGETS": "gfx90a", "TRACE": "1"}, "secrets": {"TOKEN": "made-up-9f3kq7x2"}}
    for level in "112":
        build_variables = {"LEVEL": f"O{level}$TRACE", "TOKEN": "$TOKEN"}
        result = bench.command("echo ${LEVEL-unset}; cat made", source=source, build_variables=build_variables, **given)
        assert result.log == f"unset\nO{level}1 gfx90a none $TOKEN\n"
    assert [report.cached for report in bench.builds] == [False, True, False]
    assert bench.builds[0].log == "O11 gfx90a none $TOKEN\n"


@pytest.mark.parametrize(
    ("script", "advice"),
    [("echo Set SDK first.; echo Stopped; exit 1", "SDK=$SDK"), ("set -u; echo $FLAVOUR", "FLAVOUR=VALUE")],
)
def test_a_build_that_lacks_a_variable_says_how_to_give_it(bench, repository, script, advice):
    result = bench.command(
        "true", source=repository.commit({"build.sh": script}, "sh build.sh"), variables={"SDK": "1"}
    )
    assert result.reason.endswith(f"add --build-set '{advice}'.")


def test_a_runner_names_the_builds_that_it_still_has(bench, repository):
    bench.runner = bench.new_runner(cache_bytes=1)
    for source in [repository.commit({"value": value}, "true") for value in "ab"]:
        bench.command("true", source=source)
        assert cached_builds(bench.runner.cache) == {"local": [source.revision]}


@pytest.mark.slow
def test_a_machine_makes_only_a_few_builds_at_once(bench, repository, tmp_path):
    (hold := tmp_path / "hold").touch()
    source = repository.commit({}, f"touch {tmp_path}/started-$N; while [ -e {hold} ]; do sleep 0.02; done")
    for number in range(builds_at_once() + 1):
        bench.queue(bench.job("command", "true"), source=source, build_variables={"N": str(number)})
    threads = [bench.work_in_thread() for _ in range(builds_at_once() + 1)]
    wait_until(lambda: bench.is_at_stage("awaits_turn"))
    wait_until(lambda: len(list(tmp_path.glob("started-*"))) == builds_at_once())
    hold.unlink()
    for thread in threads:
        thread.join()
    assert [result.outcome for result in bench.results.values()] == ["pass"] * len(threads)


def run_at_once(bench, lines, **options):
    jobs = [bench.job("command", line, seed=seed, timeout=20) for seed, line in enumerate(lines)]
    for job in jobs:
        bench.queue(job, **options)
    for thread in [bench.work_in_thread() for _ in jobs]:
        thread.join()
    return [bench.results[job.id] for job in jobs]


@pytest.mark.slow
def test_runs_that_write_nothing_in_the_checkout_overlap_and_run_once(bench, tmp_path):
    bench.runner = bench.new_runner(slots=[Slot(), Slot()])
    meets = f"mkdir {tmp_path}/$ALLCLOSE_SEED && until [ -e {tmp_path}/$((1 - ALLCLOSE_SEED)) ]; do sleep 0.02; done"
    results = run_at_once(bench, [f"mkdir -p __pycache__; {meets}"] * 2)
    assert [result.outcome for result in results] == ["pass"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("tidies", ["", "; rm -f out"])
def test_runs_that_write_the_same_file_each_get_their_own_result(bench, tidies):
    bench.runner = bench.new_runner(slots=[Slot(), Slot()])
    lines = [f"mkdir -p __pycache__; echo {word} >> out; sleep 0.5; cat out{tidies}" for word in ("right", "wrong")]
    for _ in range(2):
        assert [result.log for result in run_at_once(bench, lines)] == ["right\n", "wrong\n"]


@pytest.mark.slow
def test_a_long_run_beside_it_keeps_no_runs_files_for_the_next(bench, tmp_path):
    bench.runner = bench.new_runner(slots=[Slot(), Slot()])
    bench.queue(bench.job("command", f"touch {tmp_path}/started; sleep 1"))
    thread = bench.work_in_thread()
    wait_until((tmp_path / "started").exists)
    results = bench.run(*(bench.job("command", "test -e left && echo found; touch left") for _ in range(2)))
    thread.join()
    assert [result.log for result in results] == ["", ""]


def test_a_failed_builds_reason_is_its_first_error(bench, repository):
    build = 'echo "$PWD/a.c:3: error: no semicolon"; echo "b.c:1: error: too"; echo ninja: build stopped; exit 1'
    result = bench.command("true", source=repository.commit({}, build))
    assert result.reason == "The build failed with exit status 1: a.c:3: error: no semicolon"
