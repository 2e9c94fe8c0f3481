"""A package's releases, pre-releases and nightlies, as one line of revisions.

A pre-release that has left its index stays in the line as withdrawn, since its runs may be all that shows a bug.
"""

from collections.abc import Mapping
from datetime import datetime
from itertools import dropwhile

from django.utils import timezone
from packaging.version import Version

from tracker.jobs.sources import Listed, pypi
from tracker.jobs.sources.nightlies import Unreadable, nightlies
from tracker.models import Project, Revision


def list_releases(project: Project, *, read_nightlies: bool = True) -> list[Listed]:
    """Oldest first. Without `read_nightlies` those stay as they are stored."""
    if not project.follows_pre_releases:
        return pypi.releases(project.location)
    # Those of another package, which the project had before, say nothing of this one.
    same = Revision.objects.filter(project=project.pk, project__location=project.location)
    stored = {each.name: each for each in same.defer(*Revision.BULKY)}
    nightly: list[Listed] = []
    if project.nightly_index and read_nightlies:
        nightly = _read_nightlies(project, stored)
    elif project.nightly_index:
        nightly = [_as_listed(each, each.withdrawn) for each in stored.values() if each.is_nightly]
    try:
        released = pypi.releases(project.location, project.pre_releases)
    except pypi.NoReleases:  # some nightlies have a name of their own, which is on no other index
        if not nightly or not all(each.is_nightly for each in stored.values()):
            raise
        released = []
    listed = {Version(each.name): each for each in (*nightly, *released)}
    for each in stored.values():
        if each.is_pre_release and (project.nightly_index if each.is_nightly else project.pre_releases):
            listed.setdefault(Version(each.name), _as_listed(each, withdrawn=True))
    return _without_withdrawn_tip(_in_order(listed, stored), stored)


def _as_listed(revision: Revision, withdrawn: bool) -> Listed:
    return Listed(revision.name, revision.dated, is_nightly=revision.is_nightly, withdrawn=withdrawn)


def _read_nightlies(project: Project, stored: Mapping[str, Revision]) -> list[Listed]:
    """One with no date that appears on an index which was followed already is of today."""
    nightly = nightlies(project.nightly_index, project.location)
    was_followed = Project.objects.filter(pk=project.pk, nightly_index=project.nightly_index).exists()
    if not nightly and not was_followed:  # some servers answer any address with an empty page
        raise Unreadable(project.nightly_index, f"it has no pre-release of {project.location}")
    today = timezone.now() if was_followed and any(each.is_nightly for each in stored.values()) else None
    return [
        each._replace(dated=stored[each.name].dated if each.name in stored else each.dated or today) for each in nightly
    ]


def _in_order(listed: Mapping[Version, Listed], stored: Mapping[str, Revision]) -> list[Listed]:
    """By version. But 2.0.dev9 follows 2.0rc1 or 2.0 if it came after them, or it would never be tested."""
    now = timezone.now()

    def arrival(release: Listed) -> datetime:
        return release.dated or (stored[release.name].seen_at if release.name in stored else now)

    released = [(version, arrival(each)) for version, each in listed.items() if not each.is_nightly]
    places = {version: (version, False, version) for version in listed}
    behind = Version("0.dev0")  # where the nightly before stands, as they keep their own order
    for version in sorted(version for version, each in listed.items() if each.is_nightly):
        dated = listed[version].dated
        earlier = [other for other, when in released if dated and when < dated and _line(other) == _line(version)]
        behind = max(version, behind, *earlier)
        places[version] = behind, behind != version, version
    return [listed[version] for version in sorted(listed, key=places.__getitem__)]


def _line(version: Version) -> tuple[int, int]:
    return version.major, version.minor


def _without_withdrawn_tip(line: list[Listed], stored: Mapping[str, Revision]) -> list[Listed]:
    """It stays until something new comes. After that, a 99.0.dev1 made by mistake would hide all that is newer."""
    placed = {name for name, each in stored.items() if each.position is not None}
    followed = dropwhile(lambda each: each.name not in placed, line)  # what is too old for the project is never stored
    has_news = any(each.name not in stored for each in followed)
    while line[-1].withdrawn and len(line) > 1 and (has_news or line[-1].name not in placed):
        line.pop()
    return line
