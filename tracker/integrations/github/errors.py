"""The ways in which a call to GitHub fails. The class says whether a write may have landed, and whether to retry."""

from datetime import datetime
from http import HTTPStatus

from tracker.base.errors import UserError

MOST_FAULTS = 3


class GitHubError(UserError):
    pass


class Refused(GitHubError):
    """A clear no. Nothing was changed, and asking again would not help."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_missing(self) -> bool:
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)


class Deleted(Refused):
    """GitHub said so in words. The status alone, 410, has other causes too."""


class Unnamed(GitHubError):
    """Our own no: the write was not made."""


class Unavailable(GitHubError):
    """Nothing was changed, and it may work later."""


class Moved(Unavailable):
    """A write was redirected, and did not follow."""


class Unreachable(Unavailable):
    """No connection, valid credentials or common API version: not worth waiting for."""


class RateLimited(Unavailable):
    def __init__(self, until: datetime) -> None:
        super().__init__(f"GitHub's rate limit holds until {until:%H:%M:%S} UTC.")
        self.until = until


class Faulted(Unavailable):
    """GitHub answered with a fault or with nonsense. A write may have landed all the same."""


class Unanswered(Faulted):
    """No answer came. A write may have landed, or may yet."""


def is_outage(error: UserError, faults_so_far: int) -> bool:
    """Whether the trouble is GitHub's and not one issue's, so that the other issues need not be tried."""
    return faults_so_far >= MOST_FAULTS or isinstance(error, Unreachable | RateLimited | Unanswered)
