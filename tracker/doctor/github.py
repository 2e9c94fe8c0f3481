"""Whether the credentials allow what each project's mode asks of each repository. It only reads."""

from collections.abc import Iterator

from django.conf import settings
from django.db.models import Q, QuerySet

from tracker.doctor.findings import Finding, Level, quoted
from tracker.doctor.rights import Rights, read_rights
from tracker.github import auth
from tracker.github.client import Client
from tracker.github.duties import NO_CREDENTIALS
from tracker.github.errors import GitHubError, RateLimited, Refused
from tracker.models import Issue, Outgoing, Project
from tracker.text import count


def check() -> Iterator[Finding]:
    linked = [(project, *each) for project in Project.objects.all() for each in _repositories(project).items()]
    if not linked:
        yield Finding(Level.OK, "GitHub", "No project or issue is linked to it.")
    with Client() as client:
        for project, repository, mode in linked:
            subject = f"GitHub {repository} for {project}"
            if mode != Project.Mode.DRY_RUN and not auth.can_write():
                yield Finding(Level.BROKEN, subject, f"The mode is {mode}, with no credentials.", NO_CREDENTIALS)
            elif not auth.is_configured():
                yield Finding(Level.WARNING, subject, "It is not synced, as there are no credentials.", NO_CREDENTIALS)
            else:
                try:
                    yield _compare(read_rights(client, repository), mode, project, subject)
                except Refused as error:
                    remedy = "Check the name, and let the token or the App read the repository's issues."
                    yield Finding(Level.BROKEN, subject, f"It cannot be read: {quoted(error)}", remedy)
                except GitHubError as error:  # the others would fare no better
                    yield _outage(error)
                    break
    for project in Project.objects.all():
        yield from _unnamed(project)
        if failed := Outgoing.objects.filter(issue__project=project, state=Outgoing.State.FAILED).count():
            remedy = (
                f"`allclose github outbox {project}` says why, and `allclose github sync {project} --retry` resends."
            )
            yield Finding(Level.WARNING, f"outbox of {project}", f"GitHub refused {count(failed, 'message')}.", remedy)


def _repositories(project: Project) -> dict[str, str]:
    """Each with the mode that applies there. Nothing is written to a linked pull request, or where nobody named."""
    linked = _linked(project).values_list("upstream_repository", flat=True).order_by("upstream_repository").distinct()
    named = [*linked.filter(linked_by_maintainer=True, is_pull_request=False), project.github_repository]
    read: dict[str, str] = {name.lower(): Project.Mode.DRY_RUN for name in linked}
    return read | {name.lower(): project.mode for name in named if name}


def _linked(project: Project) -> QuerySet[Issue]:
    return project.issues.exclude(Q(upstream_repository="") | Q(upstream_state="deleted"))


def _unnamed(project: Project) -> Iterator[Finding]:
    links = _linked(project).filter(linked_by_maintainer=False, is_pull_request=False)
    links = links.exclude(upstream_repository__iexact=project.github_repository)
    if project.mode != Project.Mode.DRY_RUN and (first := links.order_by("number").first()):
        place = f"{first.upstream_repository}#{first.upstream_number}"
        text = f"Nothing is written to {count(links.count(), 'link')} that no maintainer named, such as {place}."
        remedy = (
            f"`allclose issue link {project} {first.number} {place}` allows that one, "
            f"and `allclose project set {project} --github OWNER/REPO` a whole repository."
        )
        yield Finding(Level.WARNING, f"links of {project}", text, remedy)


def _compare(rights: Rights, mode: str, project: Project, subject: str) -> Finding:
    if mode == Project.Mode.DRY_RUN:
        return Finding(Level.OK, subject, f"It can be read by {rights.holder}, and nothing is sent there.")
    if rights.cannot_comment:
        remedy = f"{rights.cannot_comment}, or run `allclose project set {project} --mode dry-run`."
        return Finding(Level.BROKEN, subject, f"The mode is {mode}, but {rights.holder} cannot comment.", remedy)
    if mode == Project.Mode.CLOSE and rights.cannot_close:
        remedy = f"{rights.cannot_close}, or run `allclose project set {project} --mode comment`."
        text = f"The mode is close, but {rights.holder} can close only the issues that it opened."
        return Finding(Level.BROKEN, subject, text, remedy)
    if not rights.is_certain:
        text = f"It can be read by {rights.holder}. GitHub does not say whether a fine-grained token may write."
        return Finding(Level.UNCHECKED, subject, text, "See that it has read and write access to issues there.")
    return Finding(Level.OK, subject, f"The mode is {mode}, and {rights.holder} may do so.")


def _outage(error: GitHubError) -> Finding:
    if isinstance(error, RateLimited):
        return Finding(Level.WARNING, "GitHub", quoted(error), "Run `allclose doctor` again then.")
    names = ["APP_ID", "APP_KEY"] if settings.GITHUB_APP_ID else ["TOKEN"]
    remedy = f"Check the network, ALLCLOSE_GITHUB_API and {' and '.join(f'ALLCLOSE_GITHUB_{name}' for name in names)}."
    return Finding(Level.BROKEN, "GitHub", quoted(error), remedy)
