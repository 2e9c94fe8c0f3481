"""What a command asks to have checked, and what it gets back."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

from tracker.base.errors import UserError
from tracker.investigations.check_answers import CheckedCase, CheckInDetail
from tracker.issues.uploads.ci import in_checkout, pull_of_ref, resolve_head


class Order(NamedTuple):
    ref: str
    typed: str  # which differs from `ref` if it names a commit of this checkout
    approve: str | None
    deadline: float

    @classmethod
    def of(cls, ref: str, approve: str | None = None, minutes: float | None = None) -> Self:
        deadline = math.inf if minutes is None else time.monotonic() + 60 * minutes
        return cls(_commit_of(ref.strip()), ref.strip(), approve, deadline)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @contextmanager
    def asking(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if self.ref != self.typed and f"named {self.ref}" in str(error):
                lack = f"{self.typed} is {self.ref}, which the project's repository does not have."
                raise UserError(f"{lack} Push it first.") from error
            raise


class Result(NamedTuple):
    check: CheckInDetail
    cases: list[CheckedCase]


def _commit_of(ref: str) -> str:
    """For a pull request, GitHub Actions checks out a merge of its own. Allclose wants the head that went into it."""
    commit, pull = resolve_head(ref), pull_of_ref(os.environ.get("GITHUB_REF", ""))
    is_githubs = pull and commit == os.environ.get("GITHUB_SHA")
    parents = in_checkout(commit, pull).parents if is_githubs else ()
    return parents[1] if len(parents) == 2 else commit
