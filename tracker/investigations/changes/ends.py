"""The two revisions of a comparison, which may lie off the branch, as the tags of most projects' releases do."""

from typing import NamedTuple

from django.db import transaction

from tracker.base.errors import UserError
from tracker.base.text import clean
from tracker.jobs.merges import is_on_a_branch, unmerged_revision
from tracker.jobs.revisions import UnknownRevisionError, find_revision, mirror_of, stored_revision
from tracker.models import Project, Revision
from tracker.models.changes import Offshoot


class End(NamedTuple):
    revision: Revision
    name: str  # a tag stays as it was typed
    position: int | None  # its own, or else that of the branch's newest commit in it
    may_run: bool

    def __str__(self) -> str:
        return self.name

    @property
    def is_on_the_branch(self) -> bool:
        return self.revision.position is not None

    def is_newer_than(self, other: "End") -> bool:
        """By where each left the branch, or else by date."""
        if self.position is not None and other.position is not None:
            places = [(end.position, not end.is_on_the_branch) for end in (self, other)]
            if places[0] != places[1]:
                return places[0] > places[1]
        ours, theirs = self.revision.dated, other.revision.dated
        return bool(ours and theirs and ours > theirs)


def end_at(revision: Revision, name: str = "") -> End:
    is_tag = revision.project.kind == Project.Kind.GIT and not revision.name.startswith(name.lower())
    shown = name.removeprefix("refs/tags/") if is_tag else str(revision)
    if revision.position is not None:
        return End(revision, shown, revision.position, may_run=True)
    offshoot = revision.offshoots.select_related("base").order_by("pk").last()
    return End(revision, shown, offshoot.base.position if offshoot and offshoot.base else None, offshoot is not None)


def stored_end(project: Project, name: str) -> End:
    """It runs no git, so that reading a page never makes the server fetch anything."""
    name = clean(name.strip())
    offshoots = project.revisions.filter(offshoots__name=name).order_by("-offshoots__pk")
    if revision := project.tip if name == "HEAD" else stored_revision(project, name) or offshoots.first():
        return end_at(revision, name)
    raise UnknownRevisionError(
        f"No tag or commit on {project.branch} is named {name}." if project.branch else f"There is no release {name}."
    )


def fetch_end(project: Project, name: str, *, any_commit: bool = False) -> End:
    """For a maintainer, since it lets a commit off the branch run. Only `any_commit` admits one of a fork."""
    name = clean(name.strip())
    if name == "HEAD" and project.kind == Project.Kind.PYPI:
        return stored_end(project, name)
    try:
        return end_at(find_revision(project, name), name)
    except UnknownRevisionError:
        if project.kind != Project.Kind.GIT:
            raise
    try:
        revision = unmerged_revision(project, name)
    except UserError as error:  # the repository has just been read, so it is the name that is at fault
        raise UnknownRevisionError(str(error)) from error
    if revision.position is None:
        if not (any_commit or revision.ref.startswith("refs/tags/") or is_on_a_branch(revision)):
            raise UserError(f"No tag names {name}, and no branch of the repository holds it, so it may not run.")
        _store_offshoot(revision, name)
    return end_at(revision, name)


def end_to_run(project: Project, name: str, *, is_maintainer: bool) -> End:
    """For the pages and the API."""
    end = fetch_end(project, name) if is_maintainer else stored_end(project, name)
    if not end.may_run:
        raise UserError(f"{end} is off the branch, so only a maintainer may have it run.")
    return end


def _store_offshoot(revision: Revision, name: str) -> None:
    project, base = revision.project, None
    if (tip := project.tip) and tip.position is not None:
        lacking = mirror_of(project).commits("--first-parent", tip.name, f"^{revision.name}")
        base = project.revisions.filter(position=tip.position - len(lacking)).first()
    with transaction.atomic():
        revision.offshoots.filter(name=name).delete()  # the newest row says what the name stands for
        Offshoot.objects.create(revision=revision, name=name, base=base)
