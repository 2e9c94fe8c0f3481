"""Putting together the tests that seem to fail for one reason, and saying what it is."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict

from tracker.models import Run
from tracker.sweeps.operators import EXPANDED
from tracker.text import count
from workers.protocol import Outcome

SYMPTOMS = {
    "non-finite": "gets NaN or infinity wrong",
    "unwritten": "leaves zeros where values belong",
    "rounding": "misses the tolerance by rounding",
    "reordered": "puts the right values in the wrong places",
    "scaled": "is off by a constant factor or offset",
    "localized": "is wrong in one part of its output",
    Outcome.SHAPE: "gives the wrong shape",
    Outcome.CRASH: "crashes",
    Outcome.TIMEOUT: "runs out of time",
    Outcome.ERROR: "raises an error",
}
SHORTEST_SHARED_WORD = 3


class Group(NamedTuple):
    operator: str
    diagnosis: str


class Failure(TypedDict):
    test: str
    environment: str
    revision: str
    onnx_version: str
    outcome: str
    summary: str
    evidence: str  # of its diagnosis


class Failing(NamedTuple):
    run: Run
    subject: str
    operators: Sequence[str]


def group(failing: Mapping[str, Failing]) -> dict[Group, list[str]]:
    """A model of many operators joins the group of a simpler test that fails in the same way."""
    groups: dict[Group, list[str]] = defaultdict(list)
    found: dict[str, Group] = {}
    errors: dict[tuple[str, str], Group] = {}
    for test in sorted(failing, key=lambda test: (bool(EXPANDED.search(test)), len(failing[test].operators), test)):
        run, subject, operators = failing[test]
        own = Group(subject, run.diagnosis or run.outcome)
        twin = found.get(EXPANDED.sub("", test))
        message = _gist(run.reason) if run.outcome == Outcome.ERROR else ""
        alike = next((errors[each, message] for each in operators if (each, message) in errors), None)
        found[test] = twin if twin and twin.diagnosis == own.diagnosis else alike or own
        if message and len(operators) == 1:
            errors[subject, message] = own
        groups[found[test]].append(test)
    return groups


def title(key: Group, tests: Sequence[str]) -> str:
    symptom = SYMPTOMS.get(key.diagnosis, "gives wrong values")
    if len(tests) == 1:
        return f"{key.operator} {symptom} in {tests[0]}"
    shared = _shared_words(key.operator, tests)
    return f"{key.operator} {symptom} in {count(len(tests), 'test')}" + (f" of {shared}" if shared else "")


def _shared_words(operator: str, tests: Sequence[str]) -> str:
    """What all the names say beyond the operator, which is often the attribute or the type at fault."""
    first, *others = (EXPANDED.sub("", test).split("_")[1:] for test in tests)
    shared = [word for word in first if all(word in other for other in others)]
    while shared and (shared[0].lower() in operator.lower() or shared[0].lower().startswith(operator.lower())):
        shared.pop(0)
    words = "_".join(word for word in shared if word != "to")
    return words if len(words) >= SHORTEST_SHARED_WORD else ""


def _gist(message: str) -> str:
    """Without the names and numbers that differ from model to model."""
    return re.sub(r"""'[^']*'|"[^"]*"|\d+""", "", message)
