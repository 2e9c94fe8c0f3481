"""What the readers return."""

import datetime
import math
from dataclasses import dataclass, field, fields
from typing import Any, Literal

Kind = Literal["mismatch", "shape", "crash", "timeout", "error"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Figures:
    """Each is None unless the log prints it; only the percentage is ever worked out, from the counts."""

    mismatched: int | None = None
    total: int | None = None
    mismatch_percent: float | None = None
    max_abs_diff: float | None = None
    max_rel_diff: float | None = None
    rtol: float | None = None
    atol: float | None = None
    rms_error: float | None = None

    def as_json(self) -> dict[str, Any]:
        return {each.name: _json(getattr(self, each.name)) for each in fields(self)}


@dataclass(frozen=True, kw_only=True, slots=True)
class Tensor(Figures):
    """One comparison within a test."""

    name: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Failure(Figures):
    """One failing test, with the worst of each figure over its tensors."""

    test: str | None
    kind: Kind
    error_type: str = ""
    message: str = ""
    command: str | None = None
    seed: int | None = None
    gpu: str | None = None
    tensors: tuple[Tensor, ...] = ()
    excerpt: str = ""


@dataclass(frozen=True)
class Upstream:
    repository: str
    number: int
    is_pull_request: bool = False


@dataclass(frozen=True)
class Report:
    failures: list[Failure] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    title: str | None = None
    upstream: Upstream | None = None
    date: datetime.date | None = None
    # Each test's name above, with as much of its class and file as the log gives.
    full_names: dict[str, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Reading:
    """The output of a reproducer. It can be a pass only if `failures` and `nothing_ran` are both empty.

    A mix of passes and skips leaves `nothing_ran` empty: only the counts of an earlier, failing run can tell whether
    the tracked test is among the skipped.
    """

    failures: list[Failure] = field(default_factory=list)
    passed: list[str] = field(default_factory=list)
    nothing_ran: str = ""
    tests_run: int | None = None
    tests_passed: int | None = None
    tests_skipped: int = 0
    figures: Figures | None = None


def _json(value: object) -> object:
    if isinstance(value, tuple):
        return [tensor.as_json() for tensor in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
