"""Has a server run a check, from a machine with no database."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import httpx

from tracker.base.errors import UserError
from tracker.base.remote import Remote, Unreachable, project_route
from tracker.cli.checks.order import Order, Result
from tracker.cli.checks.progress import Progress
from tracker.cli.console import say
from tracker.investigations.check_answers import CheckedCase, CheckInDetail

Answer = TypeVar("Answer")

SECONDS_BETWEEN_LOOKS = 2.0
SECONDS_TO_FIND_THE_SERVER = 30  # long enough for a restart, and short enough for a wrong address
SECONDS_TO_ANSWER = 60
SECONDS_TO_WITHDRAW = 5  # GitHub Actions kills a cancelled step after ten


def run_there(address: str, project: str, order: Order) -> Result:
    server = _Server(Remote(address), order)
    check = server.ask(project)
    try:
        if order.approve is not None:
            check = server.approve(check, order.approve)
    except (UserError, KeyboardInterrupt):
        server.withdraw(check)
        raise
    try:
        check = server.wait_for(check)
    except KeyboardInterrupt:
        server.withdraw(check)
        raise
    return Result(check, server.cases_of(check))


class _Server:
    def __init__(self, remote: Remote, order: Order) -> None:
        self._remote, self._order = remote, order

    def ask(self, project: str) -> CheckInDetail:
        """Asking again joins the same check, so this may be repeated if its answer is lost."""
        route, body = f"{project_route(project)}/checks", {"ref": self._order.ref}
        seconds = min(SECONDS_TO_FIND_THE_SERVER, self._order.seconds_left)
        with self._order.asking():
            return _insisting(seconds, lambda: self._remote.call("POST", route, _check, json=body))

    def approve(self, check: CheckInDetail, commit: str) -> CheckInDetail:
        return self._call("POST", f"checks/{check.id}/approve", _check, json={"commit": commit})

    def wait_for(self, check: CheckInDetail) -> CheckInDetail:
        progress, pause = Progress(_tell, self._remote.address), 0.25
        progress.tell(check)
        while check.state != "finished":
            if self._order.seconds_left <= 0:
                doing = "waits for a maintainer's approval" if check.state == "waiting" else "runs"
                raise UserError(f"The time is up, and the check still {doing}: {self._remote.address}{check.url}")
            time.sleep(pause := min(2 * pause, SECONDS_BETWEEN_LOOKS))
            progress.tell(check := self._call("GET", f"checks/{check.id}", _check))
        return check

    def cases_of(self, check: CheckInDetail) -> list[CheckedCase]:
        cases: list[CheckedCase] = []
        query: httpx.QueryParams | None = httpx.QueryParams()
        while query is not None:
            found, query = self._call("GET", f"checks/{check.id}/cases", _page, params=query)
            cases += found
        return cases

    def withdraw(self, check: CheckInDetail) -> None:
        """Tried once, as a repeat would speak for another who waits."""
        with suppress(UserError):
            left = self._remote.call("POST", f"checks/{check.id}/withdraw", _check, timeout=SECONDS_TO_WITHDRAW)
            if left.state != "finished":
                _tell("The check goes on, since someone else has asked for it too.")

    def _call(self, method: str, route: str, read: Callable[[Any], Answer], **options: Any) -> Answer:
        options["timeout"] = SECONDS_TO_ANSWER
        return _insisting(self._order.seconds_left, lambda: self._remote.call(method, route, read, **options))


def _insisting(seconds: float, call: Callable[[], Answer]) -> Answer:
    deadline, has_told = time.monotonic() + seconds, False
    while True:
        try:
            return call()
        except Unreachable as error:
            if time.monotonic() + SECONDS_BETWEEN_LOOKS > deadline:
                raise
            if not has_told:
                _tell(f"{str(error).rstrip('.')}. Trying again.")
            has_told = True
        time.sleep(SECONDS_BETWEEN_LOOKS)


def _check(answer: Any) -> CheckInDetail:
    return CheckInDetail.model_validate(answer)


def _page(answer: Any) -> tuple[list[CheckedCase], httpx.QueryParams | None]:
    """Only the query of `next` is taken, so that the token goes to no other address than the one that was given."""
    cases = [CheckedCase.model_validate(item) for item in answer["items"]]
    return cases, httpx.URL(answer["next"]).params if answer["next"] else None


def _tell(text: str) -> None:
    say(text, sys.stderr)
