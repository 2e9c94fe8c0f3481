"""Keeping a project's drafts in step with its sweeps."""

from collections import defaultdict
from collections.abc import Mapping

from django.db.models import Q

from tracker.conformance.names import candidate
from tracker.models import Case, DraftIssue, Project, Sweep
from tracker.sweeps import grouping
from tracker.sweeps.grouping import Failing, Failure, Group
from tracker.text import clean
from workers.protocol import Outcome, ReproducerKind

LONGEST_SUMMARY = 400


def tracked_tests(project: Project) -> set[str]:
    """By name or by origin. A script that is named like a conformance test is some other test."""
    cases = Case.objects.filter(issue__project=project, issue__is_pull_request=False)
    models = cases.filter(Q(reproducer=None) | Q(reproducer__kind=ReproducerKind.ONNX))
    tracked = set()
    for name, origin in models.values_list("name", "reproducer__origin"):
        tracked.add(candidate(name) or (origin or "").partition(" of onnx ")[0])
    return tracked


def update_drafts(sweep: Sweep, failing: Mapping[str, Failing]) -> None:
    """What this sweep saw replaces what older ones saw of the same tests there. The caller holds the project's lock."""
    project, environment = sweep.environment.project, sweep.environment.name
    tracked, news = tracked_tests(project), _answered(sweep) - _answered_on_newer_revisions(sweep)
    drafts = project.drafts.exclude(state=DraftIssue.Stage.ACCEPTED)
    known = {Group(draft.operator, draft.diagnosis): draft for draft in drafts}
    failures: dict[Group, list[Failure]] = defaultdict(list)
    for key, draft in known.items():
        failures[key] = [
            each for each in draft.failures if each["environment"] != environment or each["test"] not in news
        ]
    for key, tests in grouping.group(failing).items():
        failures[key] += [_failure(sweep, test, failing[test]) for test in tests if test in news]
    for key, found in sorted(failures.items()):
        draft = known.get(key) or DraftIssue(project=project, **key._asdict())
        _store(draft, [each for each in found if each["test"] not in tracked])


def _store(draft: DraftIssue, failures: list[Failure]) -> None:
    draft.failures = sorted(failures, key=lambda each: (each["test"], each["environment"]))
    if failures:
        draft.title = clean(grouping.title(Group(draft.operator, draft.diagnosis), draft.tests), 300)
    if failures or draft.state == DraftIssue.Stage.DISMISSED:
        draft.save()
    elif draft.pk:
        draft.delete()


def _failure(sweep: Sweep, test: str, failing: Failing) -> Failure:
    return Failure(
        test=test,
        environment=sweep.environment.name,
        revision=sweep.revision.name,
        onnx_version=sweep.onnx_version,
        outcome=failing.run.outcome,
        summary=clean(failing.run.summary, LONGEST_SUMMARY),
        evidence=clean(failing.run.diagnosis_text, LONGEST_SUMMARY),
    )


def _answered(sweep: Sweep) -> set[str]:
    outcomes: dict[str, list[str]] = sweep.outcomes or {}
    return {test for outcome, tests in outcomes.items() if outcome != Outcome.INCONCLUSIVE for test in tests}


def _answered_on_newer_revisions(sweep: Sweep) -> set[str]:
    position = -1 if sweep.revision.position is None else sweep.revision.position
    newer = sweep.environment.sweeps.filter(revision__position__gt=position, outcomes__isnull=False)
    return {test for each in newer for test in _answered(each)}
