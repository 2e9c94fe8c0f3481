"""Telling a runner how to get a revision."""

from base64 import b64encode

from tracker.models import Merge, Revision
from tracker.models.projects import USUAL_TEST_PATHS
from workers import protocol


def source_of(revision: Revision, tests_from: Revision | None = None) -> protocol.Source:
    project = revision.project
    off_the_branch = [each for each in (revision, tests_from) if each and each.position is None]
    merges = Merge.objects.filter(revision__in=off_the_branch)
    return protocol.Source.model_validate(
        {
            "kind": project.kind,
            "location": project.location,
            "revision": revision.name,
            "ref": ref_of(revision),
            "nightly_index": project.nightly_index if revision.is_nightly else "",
            "build_command": project.build_command,
            "incremental": project.incremental,
            "unmerged": bool(off_the_branch),
            "test_paths": [*USUAL_TEST_PATHS, *project.test_paths],
            "tests_from": tests_from.name if tests_from else "",
            "tests_ref": ref_of(tests_from) if tests_from else "",
            "merges": {each.revision.name: _message(each) for each in merges},
        }
    )


def ref_of(revision: Revision) -> str:
    """The ref that led to it when it was stored. Empty for a release."""
    return revision.ref or (revision.project.branch and f"refs/heads/{revision.project.branch}")


def _message(merge: Merge) -> protocol.Merge:
    parents = {each.name: ref_of(each) for each in (merge.base, merge.merged)}
    return protocol.Merge(parents=parents, pack=b64encode(merge.pack).decode())
