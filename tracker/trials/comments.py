"""`/allclose test` on a pull request."""

import re

from tracker.errors import UserError
from tracker.github.addresses import Address
from tracker.github.history import note
from tracker.models import Issue
from tracker.trials.asking import ask

# GitHub's closing keywords, before `#12`, `owner/repo#12` or an issue's URL.
FIXES = re.compile(
    r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+(?:https?://[^/\s]+/)?"
    r"(?P<repository>[\w.-]{1,100}/[\w.-]{1,100})?(?:#|/issues/)(?P<number>[1-9]\d{0,8})\b"
)


def ask_from_pull_request(pull: Issue, description: str, actor: str) -> None:
    """Asks to try its head on each issue that its description says it fixes or, with none, on its own cases."""
    pull.refresh_from_db()
    if not (pull.is_pull_request and pull.pull_head and pull.upstream_number):
        raise UserError("It is for a pull request to a project that tracks git.")
    address = Address(pull.upstream_repository, pull.upstream_number)
    for issue in _fixed_issues(pull, description) or [pull]:
        try:
            ask(issue, pull.pull_head, f"refs/pull/{address.number}/head", actor, address)
        except UserError as error:
            note(pull, f"Ignored /allclose test: {error}", actor)


def _fixed_issues(pull: Issue, description: str) -> list[Issue]:
    named = {
        ((found["repository"] or pull.upstream_repository).lower(), int(found["number"]))
        for found in FIXES.finditer(description)
    }
    linked = pull.project.issues.filter(upstream_number__in=[number for _, number in named][:100]).order_by("pk")
    return [issue for issue in linked if (issue.upstream_repository.lower(), issue.upstream_number) in named]
