"""Finds where a log's tests ran: on which environment, and on which commit, on the branch or off it."""

import re
from contextlib import suppress
from typing import NamedTuple

from tracker.base.errors import UserError
from tracker.issues.projects import find_environment
from tracker.issues.uploads.ci import Tested, pull_of_ref
from tracker.jobs.revisions import UnknownRevisionError, find_revision, mirror_of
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
    if not is_git and _is_commit_of_pull(tested):  # of the package's own repository, which is not known here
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
    tip = _tip(project)
    commit = _fetched(project, tested.revision)
    # A merge that CI made is in no repository, and GitHub replaces its own whenever either side moves.
    is_merge = len(tested.parents) > 1 and FULL_ID.fullmatch(tested.revision.lower())
    known = [commit] if commit else [each for parent in tested.parents if (each := _fetched(project, parent))]
    if not (commit or _is_commit_of_pull(tested) or (is_merge and len(known) == len(tested.parents))):
        raise UserError(
            f"Unknown revision {tested.revision!r}: the repository has no such branch, tag or commit. "
            "For a merge that CI made, give its full id and the pull request's number."
        )
    mirror = mirror_of(project)
    parents = _parents(mirror, commit) if commit else tested.parents
    own = _merged_head(project, parents, is_in_repository=bool(commit)) if tested.pull else None
    newer = mirror.commits("--first-parent", tip.name, "--not", *known) if known else ()
    base = project.revisions.get(position=max((tip.position or 0) - len(newer), 0))
    return Place(environment, tip, own or commit or tested.revision.lower(), tested.pull, base)


def _is_commit_of_pull(tested: Tested) -> bool:
    return bool(tested.pull and FULL_ID.fullmatch(tested.revision.lower()))


def _fetched(project: Project, name: str) -> str | None:
    """The commit's id, if the repository has it. Of a merge that CI made, only the parents may be there."""
    mirror = mirror_of(project)
    if FULL_ID.fullmatch(name) and mirror.resolve(name):
        return name
    with suppress(UserError):
        return mirror.find_unmerged(name)[0].name
    return None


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
