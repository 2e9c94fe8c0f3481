"""Pinning an unmerged commit, and making the revision that merging it would give. All of it runs git.

A merge is made here and nowhere else, since two versions of git may merge differently. Runners are sent its objects.
"""

from django.db import transaction
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.base.text import clean
from tracker.jobs.checkouts import ref_of
from tracker.jobs.revisions import mirror_of, poll
from tracker.jobs.sources import merging
from tracker.jobs.sources.merging import Conflict
from tracker.models import Merge, Project, Revision

__all__ = ["Conflict", "changed_paths", "is_on_a_branch", "merge_of", "unmerged_revision"]


def unmerged_revision(project: Project, ref: str) -> Revision:
    """The commit that a branch, a tag, a pull request's ref or a commit id stands for now. The head is polled too."""
    if project.kind != Project.Kind.GIT:
        raise UserError(f"The project {project} tracks releases, so it has no unmerged commits.")
    found, source = mirror_of(project).find_unmerged(ref.strip())
    poll(project)
    details = {"ref": source, "subject": clean(found.subject, 255), "dated": found.dated, "position": None}
    revision, _ = project.revisions.get_or_create(name=found.name, defaults=details)
    if revision.position is None and source not in ("", revision.ref):  # the ref that first led to it may be gone
        revision.ref = source
        revision.save(update_fields=["ref"])
    return revision


def is_on_a_branch(revision: Revision) -> bool:
    """Whether one of the repository's own branches holds it now, which shows that someone who may push put it there."""
    return revision.position is not None or mirror_of(revision.project).is_on_a_branch(revision.name, revision.ref)


def merge_of(base: Revision, revision: Revision) -> Revision:
    """What the branch would be with `revision` merged into its head, `base`. Raises Conflict, or another UserError.

    That is `base` if the merge changes nothing, and `revision` if it holds the head already.
    """
    if made := Revision.objects.filter(made_by__base=base, made_by__merged=revision).first():
        return made
    mirror = mirror_of(base.project)
    for each in (base, revision):
        mirror.fetch_commit(each.name, ref_of(each))
    ancestor = mirror.merge_base(base.name, revision.name)
    if ancestor is None:
        raise UserError(_unrelated(base, revision, is_shallow=bool(mirror.boundary())))
    if ancestor == revision.name:
        return base
    if ancestor == base.name:
        return revision if mirror.changed_between(base.name, revision.name) else base
    merged = merging.merge(mirror, base.name, revision.name)
    return _store(base, revision, merged) if merged.changed else base


def changed_paths(base: Revision, merge: Revision) -> list[str]:
    """What differs between the head and its `merge_of`. A renamed file counts under both names."""
    if merge == base:
        return []
    if made := Revision.objects.filter(pk=merge.pk, made_by__base=base).first():
        return list(made.changed_files or [])
    return [clean(path) for path in mirror_of(base.project).changed_between(base.name, merge.name)]


def _unrelated(base: Revision, revision: Revision, *, is_shallow: bool) -> str:
    if is_shallow:
        return (
            f"{revision} cannot be merged into {base}: the repository is a shallow clone, and its history ends before "
            "the two meet. Deepen it with `git fetch --unshallow`, or `fetch-depth: 0` in GitHub Actions."
        )
    return f"{revision} cannot be merged into {base}: their histories are unrelated."


@transaction.atomic
def _store(base: Revision, revision: Revision, merged: merging.Merged) -> Revision:
    details = {
        "position": None,
        "subject": f"Merge of {revision} into {base}",
        "dated": timezone.now(),
        "changed_files": [clean(path) for path in merged.changed],
    }
    result, _ = base.project.revisions.get_or_create(name=merged.commit, defaults=details)
    Merge.objects.get_or_create(revision=result, defaults={"base": base, "merged": revision, "pack": merged.pack})
    return result
