"""Finds where a log's tests ran: on which environment, and on which commit, on the branch or off it."""

import re
from contextlib import suppress
from typing import NamedTuple

from tracker.base.errors import UserError
from tracker.issues.projects import find_environment
from tracker.issues.uploads.ci import Tested, pull_of_ref
from tracker.jobs.revisions import COMMIT, UnknownRevisionError, find_revision, mirror_of
from tracker.jobs.sources.git import Mirror
from tracker.models import Environment, Project, Revision

FULL_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


class Place(NamedTuple):
    """These are the fields of `Upload`."""

    environment: Environment
    revision: Revision
    unmerged: str = ""
    pull: int | None = None
    base: Revision | None = None


def find_place(project: Project, tested: Tested, environment: str | None) -> Place:
    """The environment need not be named if the project has only one."""
    active = list(project.environments.filter(retired=False))
    if not environment and len(active) != 1:
        raise UserError(f"Name the environment that the tests ran on: {', '.join(map(str, active)) or 'add one'}.")
    found = find_environment(project, environment) if environment else active[0]
    if found.retired:
        raise UserError(f"The environment {found} is retired.")
    if not all(map(FULL_ID.fullmatch, tested.parents)):
        raise UserError("Give the parents as full commit ids, with commas between them.")
    name = tested.revision.strip()
    tested = tested._replace(revision=name, pull=tested.pull or pull_of_ref(name))
    is_git = project.kind == Project.Kind.GIT
    if not is_git and tested.pull and FULL_ID.fullmatch(name.lower()):  # of a repository that is not known here
        return Place(found, _tip(project), name.lower(), tested.pull)
    try:
        revision = find_revision(project, name)
    except UnknownRevisionError:
        if not is_git:
            raise
        return _off_the_branch(project, tested, found)
    # A pull request's build may have tested other code than it names, so it counts for the branch under no name.
    return Place(found, _tip(project), revision.name, tested.pull, revision) if tested.pull else Place(found, revision)


def _off_the_branch(project: Project, tested: Tested, environment: Environment) -> Place:
    mirror, tip = mirror_of(project), _tip(project)
    try:
        commit = _fetch(mirror, tested.revision, tested.pull)
        known, parents, is_in_repository = [commit], _parents(mirror, commit), True
    except UserError as error:
        # A merge that Jenkins made is in no repository, and GitHub replaces its own whenever either side moves.
        commit, parents, is_in_repository = tested.revision.lower(), tested.parents, False
        if not FULL_ID.fullmatch(commit):
            raise UserError(f"Unknown revision {tested.revision!r}. {error}") from error
        known = [parent for parent in parents if _has(mirror, parent)]
        if not (tested.pull or len(known) == len(parents) > 1):
            hint = "If it is a merge that CI made, give the pull request's number."
            raise UserError(f"Unknown revision {tested.revision!r}. {error} {hint}") from error
    head = _merged_head(project, parents, is_in_repository) if tested.pull else None
    newer = mirror.commits("--first-parent", tip.name, "--not", *known) if known else ()
    base = project.revisions.filter(position=max((tip.position or 0) - len(newer), 0)).first()
    return Place(environment, tip, head or commit, tested.pull, base)


def _fetch(mirror: Mirror, name: str, pull: int | None = None) -> str:
    """Gives the commit's full id."""
    if FULL_ID.fullmatch(name) and mirror.resolve(name):
        return name
    if pull and COMMIT.fullmatch(name):
        with suppress(UserError):  # a fork's commits are on no branch, and not every host has such a ref
            mirror.find_unmerged(f"refs/pull/{pull}/head")
    return mirror.find_unmerged(name)[0].name


def _has(mirror: Mirror, commit: str) -> bool:
    try:
        return bool(_fetch(mirror, commit))
    except UserError:
        return False


def _parents(mirror: Mirror, commit: str) -> tuple[str, ...]:
    return tuple(filter(None, (mirror.resolve(f"{commit}^{at}") for at in (1, 2, 3))))


def _merged_head(project: Project, parents: tuple[str, ...], is_in_repository: bool) -> str | None:
    """The pull request's own commit, if these are the parents of CI's merge of it with the branch."""
    on_branch = set(project.revisions.filter(name__in=parents).exclude(position=None).values_list("name", flat=True))
    if len(parents) != 2 or len(on_branch) != 1:
        return None
    if parents[0] in on_branch:
        return parents[1]
    # Jenkins merges the branch into the pull request, but so does an author, whose merge is a commit like any other.
    return None if is_in_repository else parents[0]


def _tip(project: Project) -> Revision:
    if tip := project.tip:
        return tip
    raise UserError(f"{project} has no revisions to compare with.")
