"""Keeping a project's stored revisions in step with its source, and finding the one that a name stands for."""

import re
from collections.abc import Collection, Sequence

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from filelock import FileLock
from packaging.version import InvalidVersion, Version

from tracker.base.errors import UserError
from tracker.base.text import clean
from tracker.jobs.problems import cause_of
from tracker.jobs.releases import list_releases
from tracker.jobs.sources import Listed, nightlies
from tracker.jobs.sources.git import Mirror
from tracker.jobs.tags import store_release_tags
from tracker.models import Build, Job, Project, Revision, Tag
from tracker.models.projects import LONGEST_TAG, is_pre_release

SOURCE_FIELDS = frozenset({"location", "branch", "since", "pre_releases", "nightly_index"})
COMMIT = re.compile(r"[0-9a-fA-F]{4,}")


class UnknownRevisionError(UserError):
    """The source was read, and has no such revision on the branch."""


def mirror_of(project: Project) -> Mirror:
    return Mirror(project.location, settings.HOME / "mirrors")


def poll(project: Project) -> None:
    """List and store the revisions. A failure is stored, and raised as a UserError, unless the database is down."""
    stored = Project.objects.filter(pk=project.pk)
    try:
        # Or a slow poll could store its older listing over a quicker one's.
        with FileLock(settings.HOME / f"poll-{project.pk}.lock"):
            # Stamped first, so that a push announced meanwhile makes another poll due.
            stored.update(polled_at=timezone.now())
            if current := stored.first():
                # Whoever changes the source meanwhile stores a listing of their own, which ours must not undo.
                stored = stored.filter(**{name: getattr(current, name) for name in SOURCE_FIELDS})
                _poll(current, stored)
    except Exception as error:
        stored.update(poll_error=(cause := cause_of(error)))
        raise UserError(cause) from error


def _poll(project: Project, unchanged: QuerySet[Project]) -> None:
    try:
        listed, trouble = list_revisions(project), ""
    except nightlies.Unreadable as error:  # which must not hold up the releases
        listed, trouble = list_revisions(project, read_nightlies=False), cause_of(error)
    with transaction.atomic():
        if not unchanged.select_for_update(no_key=True).first():
            return
        store_revisions(project, listed, trouble)
    if project.kind == Project.Kind.GIT:
        store_release_tags(project)


def list_revisions(project: Project, *, read_nightlies: bool = True) -> list[Listed]:
    """As the source has them now, oldest first, from the project's oldest revision on."""
    if project.kind == Project.Kind.GIT:
        listed = mirror_of(project).history(project.branch)
    else:
        listed = list_releases(project, read_nightlies=read_nightlies)
    return _without_older(project, listed) if project.since else listed


def _without_older(project: Project, listed: list[Listed]) -> list[Listed]:
    """Leave out what is older than the project's oldest revision, even once that has left the source."""
    names = [revision.name for revision in listed]
    if project.since in names:
        return listed[names.index(project.since) :]
    oldest = Revision.objects.filter(project=project.pk, name=project.since).first()
    if oldest is None:
        raise UserError(f"Unknown revision {project.since!r}.")
    if project.kind == Project.Kind.PYPI:  # it was yanked, or was a pre-release
        newer = [release for release in listed if Version(release.name) >= Version(oldest.name)]
    else:
        newer = _commits_from(oldest, listed, mirror_of(project))
    if not newer:
        raise UserError(f"The oldest revision, {oldest}, is gone, and nothing newer is there. Name another.")
    return newer


def _commits_from(oldest: Revision, listed: list[Listed], mirror: Mirror) -> list[Listed]:
    tip = listed[-1].name
    if mirror.resolve(oldest.name):  # a mirror that was made after a force-push lacks it
        if descendants := mirror.commits("--ancestry-path", f"{oldest.name}..{tip}"):  # a merge pushed it aside
            return [commit for commit in listed if commit.name in descendants]
        no_ancestors = mirror.commits(f"{oldest.name}..{tip}")
        listed = [commit for commit in listed if commit.name in no_ancestors]
    # Rewritten commits have new ids. A filter keeps their dates, and a rebase their subjects.
    earlier = [at for at, commit in enumerate(listed) if commit.dated and oldest.dated and commit.dated < oldest.dated]
    listed = listed[max(earlier, default=-1) + 1 :]
    return listed[next((at for at, commit in enumerate(listed) if clean(commit.subject, 255) == oldest.subject), 0) :]


@transaction.atomic
def store_revisions(project: Project, listed: Sequence[Listed], trouble: str = "") -> None:
    Project.objects.filter(pk=project.pk).update(poll_error=trouble)
    _store_positions(project, listed)
    if project.kind == Project.Kind.GIT:
        _store_tags(project, listed)
    else:
        _store_origins(project, listed)


def _store_positions(project: Project, listed: Sequence[Listed]) -> None:
    positions = {revision.name: position for position, revision in enumerate(listed)}
    stored = {name: (pk, at) for pk, name, at in project.revisions.values_list("pk", "name", "position")}
    moved = [
        Revision(pk=pk, position=positions.get(name)) for name, (pk, at) in stored.items() if at != positions.get(name)
    ]
    new = [
        Revision(project=project, name=name, position=positions[name], dated=dated, subject=clean(subject, 255))
        for name, dated, subject, *_ in listed
        if name not in stored
    ]
    if not moved and not new:
        return
    # A final release must be tested even if a pre-release has come after it.
    hides_a_final = project.follows_pre_releases and not all(is_pre_release(each.name) for each in new)
    # First, as it waits for any review that is reading the old positions.
    project.issues.all().mark_for_review(routine=not (moved or hides_a_final))
    # A commit that joins the branch is fetched from it and built afresh: how it fared before says nothing.
    joining = [pk for name, (pk, at) in stored.items() if at is None and name in positions]
    Build.objects.filter(revision__in=joining).delete()
    Revision.objects.filter(pk__in=joining).update(ref="")
    # The oldest may have been a shallow source's boundary, whose changes were not known.
    if any(at == 0 and positions.get(name) for name, (_, at) in stored.items()):
        project.revisions.filter(position=0).update(changed_files=None, changed_lines=None)
    Revision.objects.bulk_update(moved, ["position"], batch_size=500)
    Revision.objects.bulk_create(new, batch_size=500)
    dropped = [revision.pk for revision in moved if revision.position is None]
    Job.objects.filter(revision__in=dropped, adhoc_run=None).delete()


def _store_origins(project: Project, listed: Sequence[Listed]) -> None:
    wanted = {each.name: (each.is_nightly, each.withdrawn) for each in listed}
    changed = [
        Revision(pk=pk, is_nightly=wanted[name][0], withdrawn=wanted[name][1])
        for pk, name, *stored in project.revisions.values_list("pk", "name", "is_nightly", "withdrawn")
        if name in wanted and wanted[name] != tuple(stored)
    ]
    if changed:
        project.issues.all().mark_for_review(routine=True)
        Revision.objects.bulk_update(changed, ["is_nightly", "withdrawn"], batch_size=500)


def _store_tags(project: Project, listed: Sequence[Listed]) -> None:
    wanted = {(each.name, tag) for each in listed for tag in each.tags if len(tag) <= LONGEST_TAG}
    tags = Tag.objects.filter(revision__project=project)
    stored = {(commit, tag): pk for pk, commit, tag in tags.values_list("pk", "revision__name", "name")}
    tags.filter(pk__in=[stored[gone] for gone in stored.keys() - wanted]).delete()
    if new := wanted - stored.keys():
        ids = dict(project.revisions.values_list("name", "pk"))
        Tag.objects.bulk_create((Tag(revision_id=ids[commit], name=tag) for commit, tag in new), batch_size=500)


def read_changes(project: Project, positions: Collection[int], *, fetch: bool) -> None:
    """Store what these commits changed. Without `fetch`, one that is missing is left to a poll, which may hang."""
    mirror = mirror_of(project)
    for revision in project.revisions.filter(position__in=positions, changed_lines__isnull=True):
        if not mirror.resolve(revision.name):
            if not fetch:
                Project.objects.filter(pk=project.pk).update(polled_at=None)
                raise UserError(f"The commit {revision} has yet to be fetched.")
            mirror.fetch(f"refs/heads/{project.branch}")
        is_known = revision.name not in mirror.boundary()
        revision.changed_files = [clean(path) for path in mirror.changed_files(revision.name)] if is_known else []
        revision.changed_lines = mirror.changed_lines(revision.name) if is_known else []
        revision.save(update_fields=Revision.BULKY)


def find_revision(project: Project, name: str) -> Revision:
    """One on the branch, by a stored name or an expression such as main~3. Looks for new ones before it gives up."""
    name = clean(name.strip())
    revision = _on_branch(project, name)
    is_fixed = project.kind == Project.Kind.PYPI or (
        revision and COMMIT.fullmatch(name) and revision.name.startswith(name.lower())
    )
    if revision is None or not is_fixed:  # a tag or the branch may have moved
        poll(project)
        revision = _on_branch(project, name)
    if revision is None:
        where = (
            f"the first-parent history of {project.branch}" if project.branch else f"the releases of {project.location}"
        )
        raise UnknownRevisionError(f"Unknown revision {name!r}: it is not in {where}.")
    return revision


def _on_branch(project: Project, name: str) -> Revision | None:
    revision = stored_revision(project, name)
    if revision is None and project.kind == Project.Kind.GIT:
        revision = project.revisions.filter(name=commit_named(project, name)).first()
    return revision if revision and revision.position is not None else None


def commit_named(project: Project, name: str) -> str | None:
    """As of the last fetch. The branch is spelt out, or a tag of that name would win."""
    tip = rf"^(HEAD|{re.escape(project.branch)})(?=[~^]|$)"
    return mirror_of(project).resolve(re.sub(tip, lambda _: f"refs/heads/{project.branch}", name))


def stored_revision(project: Project, name: str) -> Revision | None:
    """By release number, commit id, the branch, a tag, or the start of an id, in that order. It runs no git."""
    revisions, name = project.revisions.defer(*Revision.BULKY), clean(name.strip())
    if found := revisions.filter(name=name).first():
        return found
    if project.kind == Project.Kind.PYPI:
        return _release(project, name)
    if name in ("HEAD", project.branch):
        return project.tip
    if found := revisions.filter(tags__name=name.removeprefix("refs/tags/")).first():
        return found
    alike = revisions.filter(name__startswith=name.lower()) if COMMIT.fullmatch(name) else revisions.none()
    matches = list(alike.exclude(position=None)[:2] or alike[:2])
    if len(matches) > 1:
        raise UserError(f"Several commits start with {name}: give more of the id.")
    return matches[0] if matches else None


def _release(project: Project, name: str) -> Revision | None:
    """As v1.17 is 1.17.0."""
    try:
        version = Version(name)
    except InvalidVersion:
        return None
    return next((each for each in project.revisions.exclude(position=None) if Version(each.name) == version), None)
