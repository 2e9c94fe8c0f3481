import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from tests.store.support import add, large, pass_days, stored, with_files
from tracker.issues import deleting
from tracker.models import AdhocRun, Blob, Project, Reproducer, store
from tracker.ops.backup import archive, back_up
from tracker.ops.retention import tidy_store


def in_a_thread(function, *arguments):
    def run():
        try:
            return function(*arguments)
        finally:
            connection.close()

    return ThreadPoolExecutor().submit(run)


def test_a_deleted_project_takes_the_files_that_no_other_has(project, django_capture_on_commit_callbacks):
    other, own, shared = Project.objects.create(name="other", kind=Project.Kind.PYPI), large(1), large(2)
    add(project, "both", with_files("both", own, shared))
    add(other, "one", with_files("one", shared))
    with django_capture_on_commit_callbacks(execute=True):
        deleting.delete(project, project.name, "tests")
    assert stored() == {shared.digest}
    assert not Blob.objects.filter(pk=own.digest).exists()


def test_what_nothing_uses_goes_after_a_day(project):
    replaced, kept, never_added, of_a_failure, of_a_whole = files = [large(seed) for seed in range(5)]
    add(project, "bert", with_files("old", replaced, kept))
    add(project, "bert", with_files("new", kept))
    with_files("never added", never_added).put_files()
    failed = with_files("failed", of_a_failure, needs_reference=True).store()
    revision = project.revisions.create(name="1.0")
    AdhocRun.objects.create(reproducer=failed, revision=revision, environment=project.environments.get())
    bare = with_files("bare", needs_reference=True)
    add(project, "waits", bare)
    Reproducer.objects.filter(blob=bare.digest).update(completed=with_files("whole", of_a_whole).store())

    assert tidy_store() == []
    pass_days(2)
    assert (len(tidy_store(dry_run=True)), len(stored()), Reproducer.objects.count()) == (3, len(files), 5)
    assert len(tidy_store()) == 3
    assert (stored(), Reproducer.objects.count()) == ({kept.digest, of_a_whole.digest}, 3)


@pytest.mark.slow
def test_a_file_that_is_added_while_it_is_collected_stays(transactional_db, project, monkeypatch):
    weights, delete, adding = large(1), store.delete, []
    with_files("bert", weights).put_files()
    pass_days(2)

    def delete_late(digest):
        adding.append(in_a_thread(add, project, "bert", with_files("bert", weights)))
        threading.Event().wait(1)  # enough for it to find the file, if nothing held it back
        delete(digest)

    monkeypatch.setattr(store, "delete", delete_late)
    assert tidy_store() == [weights.size]
    assert adding[0].result().reproducer.attachments.get().blob.read() == weights.open().read()


@pytest.mark.slow
def test_no_file_goes_during_a_backup(transactional_db, project, monkeypatch, tmp_path):
    weights, add_file = large(1), archive.Writer.add_file
    add(project, "bert", with_files("bert", weights))

    def add_file_late(writer, content):
        in_a_thread(deleting.delete, project, project.name, "tests").result()
        add_file(writer, content)

    monkeypatch.setattr(archive.Writer, "add_file", add_file_late)
    assert back_up(tmp_path / "saved.zip").files == {weights.digest: weights.size}
    assert (tidy_store(), stored()) == ([weights.size], set())
