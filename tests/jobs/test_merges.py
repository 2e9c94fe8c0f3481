"""Merges are made with real git, and built by a real runner that has a mirror of its own."""

import os
import shutil
import subprocess

import pytest

from tests.support import GOOD, Repository, Tracked
from tracker.base.errors import UserError
from tracker.issues import reproducers
from tracker.jobs.checkouts import source_of
from tracker.jobs.claims import claim
from tracker.jobs.fleet import queues, take_heartbeat
from tracker.jobs.merges import Conflict, changed_paths, is_on_a_branch, merge_of, unmerged_revision
from tracker.jobs.queue import send_adhoc_runs
from tracker.jobs.revisions import mirror_of
from tracker.models import AdhocRun, Job, Merge, Revision, Token
from tracker.policy.types import Purpose
from tracker.server.foreground import run_until_done
from workers.protocol import Claim, Confinement, Heartbeat

LINES = "\n".join(f"line {number}" for number in range(20))
TREE = "git rev-parse HEAD^{tree}"


def edited(*numbers):
    return "\n".join(f"{line}!" if at in numbers else line for at, line in enumerate(LINES.split("\n")))


def on_topic(repository, files, name="topic"):
    repository.git("checkout", "-q", "-B", name, name if repository.git("branch", "--list", name) else "main")
    commit = repository.commit(files=files)
    repository.git("checkout", "-q", "main")
    return commit


def diverge(repository, ours, theirs, common=None):
    repository.commit(GOOD, {"code": LINES, **(common or {})})
    on_topic(repository, theirs)
    repository.commit(files=ours)


def merged(project, ref="topic"):
    revision = unmerged_revision(project, ref)
    return merge_of(project.tip, revision)


def tree_by_git(repository):
    repository.git("checkout", "-q", "--detach", "main")
    repository.git("merge", "-q", "--no-edit", "topic")
    tree = repository.git("rev-parse", "HEAD^{tree}")
    repository.git("checkout", "-q", "main")
    return tree


def queue(revision, command, tests_from=None):
    reproducer = reproducers.from_command(command).store()
    run = AdhocRun(revision=revision, environment=revision.project.environments.get(), reproducer=reproducer)
    send_adhoc_runs([run])
    Job.objects.filter(adhoc_run=run).update(tests_from=tests_from)
    return run


def result_on(revision, command, tests_from=None):
    run = queue(revision, command, tests_from)
    run_until_done(revision.project, Job.objects.all(), Purpose.ADHOC, lambda: None)
    run.refresh_from_db()
    return run.result


def printed_on(revision, command, tests_from=None):
    result = result_on(revision, command, tests_from)
    assert result["exit_status"] == 0, result["reason"]
    return result["log"].split()


@pytest.mark.slow
def test_a_runner_builds_what_git_merge_gives(repository, track):
    common = {".gitattributes": "NEWS merge=union\n* text eol=crlf", "NEWS": "old", "run": "", "gone": "soon"}
    diverge(repository, {"code": None, "src/moved": edited(1), "NEWS": "ours"}, {"code": edited(18)}, common)
    repository.git("checkout", "-q", "topic")
    (repository.path / "run").chmod(0o755)
    repository.commit(files={"NEWS": "theirs", "gone": None})
    repository.git("checkout", "-q", "main")
    project = track(build_command="grep -c ! src/moved > built").project
    merge = merged(project)
    assert changed_paths(project.tip, merge) == ["NEWS", "gone", "run", "src/moved"]
    assert printed_on(merge, f"cat built; {TREE}") == ["2", tree_by_git(repository)]
    assert (merged(project), merge.position, project.tip.name) == (merge, None, repository.git("rev-parse", "main"))


def test_no_merge_is_made_where_none_is_needed(repository, track):
    diverge(repository, {"code": edited(1), "more": ""}, {"code": edited(1)})
    ahead = on_topic(repository, {"new": ""}, "ahead")
    project = track().project
    assert merged(project) == merged(project, repository.git("rev-parse", "main~")) == project.tip
    assert (merge := merged(project, "ahead")).name == ahead
    assert (changed_paths(project.tip, merge), changed_paths(project.tip, project.tip)) == (["new"], [])
    assert not Merge.objects.exists()


def test_a_conflict_names_its_files(repository, track):
    diverge(repository, {"code": "ours", "d/é f": "ours", "a": "a"}, {"code": None, "d/é f": "theirs", "b": "b"})
    with pytest.raises(Conflict, match=r"conflicts with \w{10} in code, d/é f\. Merge the branch"):
        merged(track().project)


def test_a_runner_that_is_too_old_gets_no_merge(repository, track):
    diverge(repository, {"a": ""}, {"b": ""})
    project = track().project
    merge, environment = merged(project), project.environments.get()
    queue(merge, "true")
    queue(project.tip, "true", tests_from=merge)
    beat = Heartbeat(runner="old", environments=["kernels/local"], slots=1, confinement=Confinement(method="landlock"))
    take_heartbeat(beat, Token())
    asking = Claim(runner="old", environment=environment.pk)
    assert claim(asking, Token()) is None and "too old to build the result of a merge" in queues()[0].trouble
    take_heartbeat(beat.model_copy(update={"builds_merges": True}), Token())
    assert not queues()[0].trouble
    assert list(claim(asking.model_copy(update={"builds_merges": True}), Token()).source.merges) == [merge.name]


@pytest.mark.slow
def test_the_id_owes_nothing_to_the_users_settings(repository, track, tmp_path, monkeypatch):
    diverge(repository, {"code": edited(1)}, {"code": edited(18)}, {".gitattributes": "* merge=own filter=own"})
    project = track().project
    first = merged(project).name
    Revision.objects.filter(name=first).delete()
    (hooks := tmp_path / "hooks").mkdir()
    (trap := hooks / "post-index-change").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    trap.chmod(0o755)
    (tmp_path / "git").mkdir()
    (tmp_path / "git/attributes").write_text("* -merge\n")
    (tmp_path / "git/config").write_text(
        f'[merge "own"]\ndriver = {trap}\n[filter "own"]\nsmudge = {trap}\n[core]\nhooksPath = {hooks}\n'
        f"[commit]\ngpgSign = true\n[gpg]\nprogram = {trap}\n[i18n]\ncommitEncoding = latin1\n[merge]\nff = only\n"
    )
    variables = {"XDG_CONFIG_HOME": tmp_path, "GIT_CONFIG_GLOBAL": tmp_path / "git/config", "TZ": "Asia/Tokyo"}
    variables |= {"GIT_AUTHOR_NAME": "Ana", "EMAIL": "ana@example.com", "GIT_CONFIG_PARAMETERS": "'pull.twohead=ours'"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert merged(project).name == first and not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_criss_cross_history_with_binary_files_and_a_submodule(repository, track, tmp_path):
    library = Repository(tmp_path / "library")
    old, new = library.commit(files={"version": "old"}), library.commit(files={"version": "new"})

    def pin(commit):
        repository.git("update-index", "--add", "--cacheinfo", f"160000,{commit},library")
        repository.git("commit", "-q", "--allow-empty", "-m", "Pin")

    repository.commit(
        GOOD, {".gitmodules": f'[submodule "l"]\npath = library\nignore = all\nurl = {library.path}', "blob": "\0a"}
    )
    (repository.path / "library").mkdir()
    pin(old)
    diverge(repository, {"code": edited(1)}, {"code": edited(9)})
    ours = repository.git("rev-parse", "main")
    repository.git("merge", "-q", "--no-edit", "topic")
    repository.commit(files={"code": edited(9, 14), "blob": "\0b"})
    repository.git("checkout", "-q", "topic")
    repository.git("merge", "-q", "--no-edit", ours)
    repository.commit(files={"code": edited(1, 18)})
    pin(new)
    repository.git("checkout", "-q", "main")
    assert len(repository.git("merge-base", "--all", "main", "topic").split()) == 2
    project = track().project
    assert changed_paths(project.tip, merge := merged(project)) == ["code", "library"]
    assert printed_on(merge, f"cat library/version; grep -c ! code; {TREE}") == ["new", "2", tree_by_git(repository)]


@pytest.mark.slow
def test_a_repository_that_uses_sha256(repository, track):
    shutil.rmtree(repository.path / ".git")
    repository.git("init", "-q", "-b", "main", "--object-format=sha256")
    diverge(repository, {"code": edited(1)}, {"code": edited(18)})
    merge = merged(track().project)
    assert len(merge.name) == 64 and printed_on(merge, TREE) == [tree_by_git(repository)]


@pytest.mark.slow
def test_a_merge_gets_the_lfs_files_of_both_sides(repository, track, tmp_path, monkeypatch):
    if not shutil.which("git-lfs"):
        pytest.skip("It needs git-lfs.")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    repository.git("lfs", "install", "--local", "--skip-repo")
    attributes = {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text"}
    diverge(repository, {"a.bin": "ours"}, {"b.bin": "theirs"}, attributes)
    project = track().project
    assert printed_on(merged(project), "cat a.bin b.bin") == ["ours", "theirs"]
    on_topic(repository, {"a.bin": "theirs"})
    with pytest.raises(Conflict, match=r"in a\.bin\."):
        merged(project)


@pytest.mark.slow
def test_crossings_with_unmerged_commits_keep_out_of_the_branchs_tree(repository, track, tmp_path):
    old, new = {"value": "head"}, {"value": "merge", "tests/check.sh": "echo new; cat value"}
    repository.commit(GOOD, {**old, "tests/check.sh": "echo old; cat value"})
    pull = on_topic(repository, new)
    repository.git("update-ref", "refs/pull/1/head", pull)
    repository.git("branch", "-q", "-D", "topic")
    repository.commit()
    build = f'cd "$ALLCLOSE_BUILD_TREE"; for each in left ~/left; do echo x >> $each; cat $each; done > {tmp_path}/seen'
    project = track(build_command=build).project
    head, merge, check = project.tip, merged(project, "refs/pull/1/head"), "sh tests/check.sh"
    assert printed_on(head, check) == ["old", "head"]
    for revision, tests_from, printed in [
        (head, merge, ["new", "head"]),
        (merge, head, ["old", "merge"]),
        (head, Revision.objects.get(name=pull), ["new", "head"]),
    ]:
        assert source_of(revision, tests_from).unmerged
        assert printed_on(revision, check, tests_from) == printed
        assert (tmp_path / "seen").read_text().split() == ["x", "x"]


@pytest.mark.slow
def test_a_folder_that_was_split_in_two_is_a_conflict_too(repository, track):
    split = {"d/a": None, "d/b": None, "x/a": "a", "y/b": "b"}
    diverge(repository, split, {"d/c": "c"}, {"d/a": "a", "d/b": "b"})
    with pytest.raises(Conflict, match="Unclear where to rename d"):
        merged(track().project)


@pytest.mark.slow
def test_histories_that_do_not_meet(repository, track, tmp_path):
    diverge(repository, {"a": ""}, {"b": ""})
    repository.git("branch", "pages", repository.git("commit-tree", "-m", "Pages", "main^{tree}"))
    with pytest.raises(UserError, match="histories are unrelated"):
        merged(track().project, "pages")
    shallow = Repository(tmp_path / "shallow")
    shallow.git("fetch", "-q", "--update-head-ok", "--depth=1", repository.path.as_uri(), "main:main", "topic:topic")
    project = Tracked(shallow, "shallow").project
    with pytest.raises(UserError, match="is a shallow clone"):
        merged(project)
    shallow.git("fetch", "-q", "--deepen=1", repository.path.as_uri(), "main", "topic")
    assert changed_paths(project.tip, merged(project)) == ["b"]


@pytest.mark.slow
def test_a_ref_that_moves_or_goes_after_it_was_pinned(repository, track):
    diverge(repository, {"a": ""}, {"b": "pinned"})
    project = track().project
    pinned = unmerged_revision(project, "topic")
    on_topic(repository, {"b": "later"})
    shutil.rmtree(mirror_of(project).path)
    assert printed_on(merge_of(project.tip, pinned), "cat b") == ["pinned"]

    on_topic(repository, {"b": "never fetched by the runner"})
    later, merge = unmerged_revision(project, "topic"), merged(project)
    repository.git("branch", "-q", "-D", "topic")
    repository.git("reflog", "expire", "--expire=now", "--all")
    repository.git("gc", "-q", "--prune=now")
    assert "its ref was moved or deleted" in result_on(merge, "true")["reason"]
    merge.delete()
    shutil.rmtree(mirror_of(project).path)
    with pytest.raises(UserError, match="its ref was moved or deleted"):
        merge_of(project.tip, later)


@pytest.mark.slow
def test_a_commit_that_a_killed_fetch_left_without_its_files_is_fetched_again(repository, track):
    diverge(repository, {"a": ""}, {"b": ""})
    project = track().project
    (repository.path / "commit").write_text(repository.git("cat-file", "commit", "topic") + "\n")
    commit = repository.git("--git-dir", mirror_of(project).path, "hash-object", "-w", "-t", "commit", "commit")
    assert commit == repository.git("rev-parse", "topic")
    revision = project.revisions.create(name=commit, ref="refs/heads/topic")
    assert changed_paths(project.tip, merge_of(project.tip, revision)) == ["b"]


@pytest.mark.slow
def test_only_a_branch_that_holds_a_commit_now_vouches_for_it(repository, track):
    diverge(repository, {"a": ""}, {"b": ""})
    project = track().project
    revision = unmerged_revision(project, "topic")
    repository.git("update-ref", "refs/pull/1/head", revision.name)
    repository.git("tag", "candidate", revision.name)
    on_topic(repository, {"c": ""})
    assert is_on_a_branch(revision) and is_on_a_branch(project.tip) and not is_on_a_branch(merged(project))
    repository.git("branch", "-m", "topic", "topic/renamed")
    assert is_on_a_branch(revision)
    repository.git("branch", "-q", "-D", "topic/renamed")
    assert not is_on_a_branch(revision)
    assert unmerged_revision(project, "refs/pull/1/head").ref == "refs/pull/1/head"


@pytest.mark.slow
def test_mirrors_keep_few_refs_and_packs_and_lose_no_commit(repository, track, monkeypatch, settings):
    monkeypatch.setattr("tracker.jobs.sources.git.MOST_UNMERGED", 2)
    monkeypatch.setattr("workers.builds.mirrors.MOST_PACKS", 3)
    repository.commit(GOOD)
    for name in "abcd":
        on_topic(repository, {"name": name}, name)
    repository.commit()
    project = track().project
    merges = [merged(project, name) for name in "abcd"]
    assert len(list(mirror_of(project).path.glob("refs/unmerged/*"))) == 2
    runs = [queue(merge, "cat name") for merge in merges]
    assert printed_on(merges[0], "git show HEAD:name") == ["a"]
    assert [AdhocRun.objects.get(pk=run.pk).result["log"] for run in runs] == ["a\n", "b\n", "c\n", "d\n"]
    [mirror] = [each.parent for each in settings.HOME.glob("runner/mirrors/*/objects") if has(each.parent, merges[0])]
    assert len(list(mirror.glob("objects/pack/*.pack"))) <= 4 and all(has(mirror, merge) for merge in merges)


def has(mirror, revision):
    return subprocess.run(["git", "--git-dir", mirror, "cat-file", "-e", revision.name]).returncode == 0
