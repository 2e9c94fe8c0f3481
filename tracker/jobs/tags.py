"""Naming the first release tag that holds each fix of a git project.

Each poll stores, for every such tag, the newest commit of the branch among its ancestors. The tag holds that one and
all before it, so git is asked again only whether a release branch has taken a fix back.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import F, QuerySet
from packaging.version import Version

from tracker.jobs.sources.tags import Change, TagReader, version_of
from tracker.models import Issue, Project
from tracker.models.projects import LONGEST_TAG, ReleaseTag


class _Tag(NamedTuple):
    """In the order in which they are named."""

    is_candidate: bool  # a release candidate, or another pre-release
    position: int  # of its base
    version: Version
    name: str
    commit: str
    base: str


def store_release_tags(project: Project) -> None:
    """After the branch was fetched and stored. It runs git, so outside any transaction."""
    reader = _reader(project.location)
    commits = {name: commit for name, commit in reader.release_tags().items() if len(name) <= LONGEST_TAG}
    branch = list(project.revisions.exclude(position=None).values_list("position", "name", "pk")) if commits else []
    held = reader.newest_held(commits.values(), {name: position or 0 for position, name, _ in branch})
    ids = {position: pk for position, _, pk in branch}
    wanted = {(name, commit, ids.get(held[commit])) for name, commit in commits.items()}
    stored = {tag[1:]: tag[0] for tag in project.release_tags.values_list("pk", "name", "commit", "base")}
    gone = stored.keys() - wanted
    if wanted != stored.keys():
        with transaction.atomic():
            project.release_tags.filter(pk__in=[stored[tag] for tag in gone]).delete()
            new = [
                ReleaseTag(project=project, name=name, commit=commit, base_id=base)
                for name, commit, base in wanted - stored.keys()
            ]
            ReleaseTag.objects.bulk_create(new, batch_size=500, ignore_conflicts=True)
    name_first_tags(project, project.issues.all(), moved={name for name, *_ in gone})


def name_first_tags(project: Project, issues: QuerySet[Issue], moved: Collection[str] = ()) -> bool:
    """Returns whether any changed. The tag that an issue names is not examined again, unless it has `moved`."""
    tags = _tags_of(project)

    def holds(tag: _Tag, first: str, last: str, known: str) -> bool:
        """On the branch itself, runs would show a revert."""
        is_sure = tag.commit == tag.base or (tag.name == known and known not in moved)
        return is_sure or not _takes_back(project.location, tag, first, last)

    changed = False
    fixes = (issues.exclude(fixed_by=None) if tags else issues.exclude(fixed_in="")).order_by("fixed_by__position")
    for pk, fix, first, last, position, known in fixes.values_list(
        "pk", "fixed_by", "fixed_from__name", "fixed_by__name", "fixed_by__position", "fixed_in"
    ):
        name = next(
            (tag.name for tag in _descending_from(position, tags) if holds(tag, first or last, last, known)), ""
        )
        if name != known:
            # One by one, as a statement that locks several could deadlock. A review may have renamed the fix.
            changed |= bool(Issue.objects.filter(pk=pk, fixed_by=fix).update(fixed_in=name))
    return changed


@lru_cache(maxsize=4096)  # or each poll would ask again about a tag that was passed over
def _takes_back(location: str, tag: _Tag, first: str, last: str) -> bool:
    """Whether the tag's own commits undo the fix, which lies from `first` to `last`."""
    reader, since = _reader(location), _code_changed(location, tag.base, tag.commit)
    return any(since) and since.undoes(reader.code_changed(reader.resolve(f"{first}^") or first, last))


@lru_cache(maxsize=4)
def _code_changed(location: str, base: str, commit: str) -> Change:
    return _reader(location).code_changed(base, commit)


def _reader(location: str) -> TagReader:
    return TagReader(location, settings.HOME / "mirrors")


def _tags_of(project: Project) -> list[_Tag]:
    rows = project.release_tags.annotate(position=F("base__position")).exclude(position=None)
    return sorted(
        _Tag(version.is_prerelease, position, version, name, commit, base)
        for name, commit, base, position in rows.values_list("name", "commit", "base__name", "position")
        if (version := version_of(name))
    )


def _descending_from(position: int | None, tags: Sequence[_Tag]) -> Iterator[_Tag]:
    """Final releases come first."""
    if position is not None:
        for is_candidate in (False, True):
            start, end = bisect_left(tags, (is_candidate, position)), bisect_left(tags, (is_candidate + 1,))
            yield from map(tags.__getitem__, range(start, end))
