"""Reading a case's runs with the figures of each comparison that they made."""

import json
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from django.db.models import F, Q, TextField
from django.db.models.functions import Cast

from tracker.models import Case, Run
from tracker.models.runs import FIGURES
from tracker.policy.checks import is_another_test
from tracker.policy.evidence import PastFailure, is_the_bug, presumed_bug, signatures
from tracker.policy.health import Sample
from tracker.policy.measured import Measured, measured
from tracker.policy.types import PROBES, Purpose
from workers.protocol import FAILURES, Outcome, ReproducerKind

MOST_RUNS = 3000  # of the redundant ones, and as many of the others
# With the JSON fields, all that `measured` reads. Those are read as text, since most runs have the same.
RESULT = ("reproducer", "outcome", "rtol", "atol", "pruned", "diagnosis", "error_type", "exit_status", *FIGURES)
TEXTS = {f"{name}_text": Cast(name, TextField()) for name in ("outputs", "checks", "criteria")}
OF_THE_RUN = ("id", "environment", "seed", "purpose", "crossed", "tests_digest")

Row = dict[str, Any]


def samples_of(case: Case) -> tuple[list[Sample], bool]:
    """Oldest first, and whether that is all of them. Runs of every epoch count, whatever their tolerance."""
    rows, is_all = _rows(case)
    found = _measure(case, rows)
    failures = {row["id"]: _signatures(row, found[row["id"]]) for row in rows if row["outcome"] != Outcome.PASS}
    own = [row for row in rows if row["id"] in failures and row["reproducer"] == case.reproducer_id]
    bug = _bug(case, [(row, failures[row["id"]]) for row in own if not found[row["id"]].is_rounding])
    failing_tests = {name for row in own if not row["crossed"] for name in _failed_tests(row)}
    samples = []
    for row in rows:
        is_current, shows_it = row["reproducer"] == case.reproducer_id, is_the_bug(failures.get(row["id"], set()), bug)
        is_borrowed = row["id"] in failures and (row["crossed"] or not is_current)
        if is_borrowed and (not shows_it or is_another_test(_failed_tests(row), [*failing_tests])):
            continue  # another test, or another revision's, may rightly fail on this code
        test = row["tests_digest"] or "", is_current, row["crossed"]
        samples.append(Sample(row["at"], row["environment"], row["seed"], found[row["id"]], shows_it, *test))
    return samples, is_all


def _rows(case: Case) -> tuple[list[Row], bool]:
    runs = Run.objects.filter(case=case, voided=False, environment__retired=False, revision__position__isnull=False)
    # An earlier reproducer's failures still show where the bug is, unless a person has called it wrong.
    disowned = case.runs.filter(purpose=Purpose.ORIGINAL, voided=True).values("epoch")
    counted = Q(reproducer=case.reproducer_id, outcome__in=[Outcome.PASS, *FAILURES])
    runs = runs.filter(counted | (Q(outcome__in=FAILURES) & ~Q(epoch__in=disowned))).order_by("-pk")
    columns = runs.values(*RESULT, *OF_THE_RUN, **TEXTS, at=F("revision__position"))
    parts = [list(columns.filter(redundant=each)[:MOST_RUNS]) for each in (False, True)]
    return sorted(parts[0] + parts[1], key=itemgetter("id")), all(len(each) < MOST_RUNS for each in parts)


def _measure(case: Case, rows: Sequence[Row]) -> dict[int, Measured]:
    """By the run's id."""
    is_model = case.reproducer is not None and case.reproducer.kind == ReproducerKind.ONNX
    # A run is pruned only if it repeats its neighbours, so they show what it compared.
    kind_of = itemgetter("reproducer", "outcome", "rtol", "atol", "criteria_text", "checks_text")
    outputs = {kind_of(row): row["outputs_text"] for row in rows if not row["pruned"]}
    result_of, known, found = itemgetter(*RESULT, *TEXTS), dict[Any, Measured](), {}
    for row in rows:
        if (result := result_of(row)) not in known:
            run = row | {name: json.loads(row[f"{name}_text"] or "null") for name in ("checks", "criteria")}
            text = outputs.get(kind_of(row), "[]") if row["pruned"] else row["outputs_text"]
            known[result] = measured(run, json.loads(text), is_model=is_model)
        found[row["id"]] = known[result]
    return found


def _checks(row: Row) -> dict[str, Any]:
    return json.loads(row["checks_text"] or "null") or {}


def _failed_tests(row: Row) -> list[str]:
    return list(_checks(row).get("failed", ()))


def _signatures(row: Row, found: Measured) -> frozenset[str]:
    wrong = row["mismatched"] if found.tolerance.criteria is None else (row["tolerance_used"] or 0) > 1
    return signatures(row["outcome"], row["error_type"], wrong, row["exit_status"]).union(_checks(row).get("also", ()))


def _bug(case: Case, failures: Sequence[tuple[Row, frozenset[str]]]) -> frozenset[str]:
    """As a review has it, but from all epochs, and never from mere rounding."""
    known_bad = case.known_bad.position if case.known_bad else None
    past = (
        PastFailure(failure, row["at"] == known_bad and not row["crossed"], row["crossed"] or row["purpose"] in PROBES)
        for row, failure in failures
    )
    return (case.reported_bug or presumed_bug(past) or frozenset({Outcome.MISMATCH.value})).union(
        case.accepted_failures
    )
