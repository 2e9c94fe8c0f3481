"""Finding the verdicts that may be the test's and not the code's, from what its runs checked and were held to."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from django.db.models import F

from tracker.investigations.changes.reading import Place
from tracker.models import Blocker, Case, Project, Run
from tracker.models.runs import FIGURES
from tracker.policy.changes import Change, History, Note, Verdict, telling
from tracker.policy.checks import Checks, leniency, weakness
from tracker.policy.closing import Reason
from tracker.policy.evidence import Meaning
from tracker.policy.tolerance import Tolerance, would_pass
from workers.protocol import FAILURES, Figures


def doubts(project: Project, verdicts: Mapping[Place, Verdict], history: Mapping[Place, History]) -> dict[Place, Note]:
    """`verdicts` are those that say fixed or broke."""
    fixed = {place: verdict for place, verdict in verdicts.items() if verdict.change is Change.FIXED}
    unproved = {place: each for place, each in verdicts.items() if history[place].proves is not each.change}
    blockers = Blocker.objects.filter(issue__project=project, reason=Reason.OWN_REFERENCE)
    found = {place: Note.REFERENCE_CHANGED for place in blockers.values_list("case", "environment") if place in fixed}
    return found | dict(_by_checks(unproved)) | dict(_by_edits(project, fixed, unproved))


def loosened(verdicts: Mapping[Place, Verdict]) -> set[Place]:
    """Of those that are the same, the ones whose test has changed and passes with a looser assertion."""
    suspects = {}
    for place, verdict in verdicts.items():
        if verdict.change is Change.SAME and not verdict.is_implied:
            old, new = (side[-1] for side in verdict.sides)
            if new.meaning is Meaning.PASS and old.tests != new.tests:
                suspects[place] = verdict
    return {place for place, before, after in _checks(suspects) if leniency(after, before)}


def _checks(verdicts: Mapping[Place, Verdict]) -> Iterator[tuple[Place, Checks, Checks]]:
    """What was checked on the older revision, and on the newer."""
    shown = {place: [telling(side)[-1].id for side in verdict.sides] for place, verdict in verdicts.items()}
    runs = Run.objects.only("checks").in_bulk([pk for pair in shown.values() for pk in pair])
    for place, pair in shown.items():
        before, after = (Checks(**(runs[pk].checks or {}) if pk in runs else {}) for pk in pair)
        yield place, before, after


def _by_checks(verdicts: Mapping[Place, Verdict]) -> Iterator[tuple[Place, Note]]:
    """The code can weaken a script's checks, and an old release may bring an old onnx or torch."""
    for place, before, after in _checks(verdicts):
        if verdicts[place].change is Change.FIXED and weakness(after, before):
            yield place, Note.WEAKER_PASS
        elif before.helpers != after.helpers:
            yield place, Note.OTHER_HELPERS


def _by_edits(
    project: Project, fixed: Mapping[Place, Verdict], unproved: Mapping[Place, Verdict]
) -> Iterator[tuple[Place, Note]]:
    """A review that proves a fix has run the earlier reproducers again, but has not minded the tolerance."""
    edited = Case.objects.filter(issue__project=project, epoch__gt=0).defer("reported").in_bulk()
    passes = {place: telling(verdict.sides[1])[-1].id for place, verdict in fixed.items() if place[0] in edited}
    if not passes:
        return
    earlier = Run.objects.filter(case__in={case for case, _ in passes}, epoch__lt=F("case__epoch"), voided=False)
    failed_with = defaultdict(list)
    columns = earlier.filter(outcome__in=FAILURES).values_list("case", "reproducer", "rtol", "atol", "criteria")
    for pk, reproducer, rtol, atol, criteria in columns.distinct():
        failed_with[pk].append((reproducer, Tolerance(rtol, atol, criteria)))
    runs = Run.objects.only("outputs", *FIGURES).in_bulk(passes.values())
    for place, pk in passes.items():
        case = edited[place[0]]
        tolerances = [each for reproducer, each in failed_with[case.pk] if reproducer == case.reproducer_id]
        former = [Tolerance(*case.first_tolerance), *tolerances] if case.first_tolerance and pk in runs else []
        if not all(_passes_at(then, case, runs[pk]) for then in former):
            yield place, Note.TOLERANCE_CHANGED
        if place in unproved and len(tolerances) < len(failed_with[case.pk]):
            yield place, Note.REPRODUCER_CHANGED


def _passes_at(then: Tolerance, case: Case, run: Run) -> bool:
    """A run's figures are those of its worst output, so they speak for the others only if there are none."""
    figures = Figures(**{name: getattr(run, name) for name in FIGURES if len(run.outputs) == 1})
    all_floats = bool(run.outputs) and all("float" in output.get("dtype", "") for output in run.outputs)
    return would_pass(then, Tolerance.of(case), figures, all_floats)
