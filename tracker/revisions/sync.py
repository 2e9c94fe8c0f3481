"""Storing a project's revisions in order, and finding one by name."""

import re
from collections.abc import Collection, Sequence

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from filelock import FileLock
from packaging.version import InvalidVersion, Version

from tracker.errors import UserError
from tracker.models import Build, Job, Project, Revision
from tracker.revisions.git import Mirror
from tracker.revisions.listing import Listed
from tracker.text import clean

COMMIT = r"[0-9a-fA-F]{4,}"


def mirror_of(project: Project) -> Mirror:
    return Mirror(project.location, settings.HOME / "mirrors")


def list_revisions(project: Project) -> list[Listed]:
    if project.kind == Project.Kind.GIT:
        listed = mirror_of(project).history(project.branch)
    else:
        from tracker.revisions import pypi  # slow to import, and git projects never need it

        listed = pypi.releases(project.location)
    names = [revision.name for revision in listed]
    return listed[names.index(project.since) :] if project.since in names else listed


def poll(project: Project) -> None:
    # Or a slow poll could store its older listing over a quicker one's.
    with FileLock(settings.HOME / f"poll-{project.pk}.lock"):
        # Stamped first, so that a push announced meanwhile makes another poll due.
        Project.objects.filter(pk=project.pk).update(polled_at=timezone.now())
        try:
            store(project, list_revisions(project))
        except UserError as error:
            Project.objects.filter(pk=project.pk).update(poll_error=clean(str(error)))
            raise


@transaction.atomic
def store(project: Project, listed: Sequence[Listed]) -> None:
    Project.objects.filter(pk=project.pk).update(poll_error="")
    positions = {revision.name: position for position, revision in enumerate(listed)}
    stored = {name: (pk, at) for pk, name, at in project.revisions.values_list("pk", "name", "position")}
    moved = [
        Revision(pk=pk, position=positions.get(name)) for name, (pk, at) in stored.items() if at != positions.get(name)
    ]
    new = [
        Revision(project=project, name=name, position=positions[name], dated=dated, subject=clean(subject, 255))
        for name, dated, subject in listed
        if name not in stored
    ]
    if not moved and not new:
        return
    # First, as it waits for any review that is reading the old positions.
    project.issues.all().mark_for_review(routine=not moved)
    # A commit that joins the branch is fetched from it and built afresh: how it fared before says nothing.
    joining = [pk for name, (pk, at) in stored.items() if at is None and name in positions]
    Build.objects.filter(revision__in=joining).delete()
    Revision.objects.filter(pk__in=joining).update(ref="")
    Revision.objects.bulk_update(moved, ["position"], batch_size=500)
    Revision.objects.bulk_create(new, batch_size=500)
    dropped = [revision.pk for revision in moved if revision.position is None]
    Job.objects.filter(revision__in=dropped, lease=None, errand=None).delete()


def find_revision(project: Project, name: str) -> Revision:
    """By release number, commit id, its start, or tag. Looks for new revisions before it gives up."""
    may_have_moved = project.kind == Project.Kind.GIT and not re.fullmatch(COMMIT, name.strip())
    revision = None if may_have_moved else _stored_revision(project, name)
    if revision is None:
        poll(project)
        revision = _stored_revision(project, name)
    if revision is None:
        where = (
            f"the first-parent history of {project.branch}" if project.branch else f"the releases of {project.location}"
        )
        raise UserError(f"Unknown revision {name!r}: it is not in {where}.")
    return revision


def _stored_revision(project: Project, name: str) -> Revision | None:
    revisions = project.revisions.exclude(position=None)
    name = clean(name.strip())
    if project.kind == Project.Kind.PYPI:
        try:
            version = Version(name)
        except InvalidVersion:
            return None
        return next((revision for revision in revisions if Version(revision.name) == version), None)
    if re.fullmatch(COMMIT, name):
        matches = list(revisions.filter(name__startswith=name.lower())[:2])
        if len(matches) > 1:
            raise UserError(f"Several commits start with {name}: give more of the id.")
        if matches:
            return matches[0]
    commit = mirror_of(project).resolve(re.sub(r"^HEAD\b", lambda _: project.branch, name))
    return revisions.filter(name=commit).first() if commit else None


def read_changes(project: Project, positions: Collection[int]) -> None:
    mirror = mirror_of(project)
    for revision in project.revisions.filter(position__in=positions, changed_lines__isnull=True):
        if not mirror.resolve(revision.name):
            mirror.fetch(f"refs/heads/{project.branch}")
        revision.changed_files = [clean(path) for path in mirror.changed_files(revision.name)]
        revision.changed_lines = mirror.changed_lines(revision.name)
        revision.save(update_fields=Revision.BULKY)
