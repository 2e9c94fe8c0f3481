"""Reading a project's linked issues, and importing those with its label."""

from collections.abc import Iterator
from datetime import datetime

from django.db.models import F, Q
from django.utils import timezone

from tracker.errors import UserError
from tracker.github.addresses import Address
from tracker.github.client import Client
from tracker.github.errors import Faulted, is_outage
from tracker.github.importing import import_address
from tracker.github.payloads import UpstreamIssue
from tracker.github.sync import address_of, sync_issue
from tracker.models import Issue, Project


def sync_project(
    client: Client, project: Project, *, not_since: datetime | None = None, in_full: bool = False
) -> list[str]:
    """Read what has not been read since a time, or everything. Gives what went wrong."""
    problems, faults = [], 0
    for error, subject in _attempts(client, project, not_since or timezone.now(), in_full):
        faults += isinstance(error, Faulted)
        if is_outage(error, faults):
            return [str(error)]
        problems.append(f"{subject}: {error}")
    return problems


def _attempts(client: Client, project: Project, before: datetime, in_full: bool) -> Iterator[tuple[UserError, str]]:
    issues = project.issues.exclude(upstream_number=None)
    same_link = Q(thread__repository=F("upstream_repository"), thread__number=F("upstream_number"))
    fresh = Q(thread__polled_at__gt=before)
    if not in_full:
        fresh |= Q(upstream_state__in=[Issue.UpstreamState.DELETED, Issue.UpstreamState.MERGED])
    due = issues.exclude(pk__in=issues.filter(same_link & fresh))
    for issue in due.order_by(F("thread__polled_at").asc(nulls_first=True)):
        try:
            sync_issue(client, issue, in_full=in_full)
        except UserError as error:
            yield error, str(address_of(issue))
    if project.sync_label and project.github_repository and (project.label_polled_at or before) <= before:
        yield from _import_labelled(client, project)


def _import_labelled(client: Client, project: Project) -> Iterator[tuple[UserError, str]]:
    Project.objects.filter(pk=project.pk).update(label_polled_at=timezone.now())
    repository, label = project.github_repository, project.sync_label
    try:
        listed = list(
            client.read_all(UpstreamIssue, repository, f"/repos/{repository}/issues", labels=label, state="all")
        )
    except UserError as error:
        yield error, f"the label {label}"
        return
    links = project.issues.exclude(upstream_number=None).values_list("upstream_repository", "upstream_number")
    known = {(name.lower(), number) for name, number in links}
    for upstream in sorted(listed, key=lambda upstream: upstream.number):
        # After a rename, the links hold the new name and the project may hold the old one.
        names = {repository.lower(), upstream.address.repository.lower() if upstream.address else ""}
        if upstream.number and upstream.pull_request is None and known.isdisjoint((n, upstream.number) for n in names):
            address = Address(repository, upstream.number)
            try:
                import_address(client, project, address, f"label {label}", by_person=False)
            except UserError as error:
                yield error, str(address)
