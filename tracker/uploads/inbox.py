"""Failures that no case knows, until a person decides about them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from django.db import transaction
from pydantic import TypeAdapter

from tracker import reports
from tracker.actions import reproducers
from tracker.actions.importing import import_report
from tracker.actions.issues import find_issue, open_issue
from tracker.errors import UserError
from tracker.models import InboxGroup, InboxTest, Issue, Project, Upload
from tracker.text import clean, to_json
from tracker.uploads import history, names
from tracker.uploads.likeness import UNNAMED, Likeness, likeness_of
from tracker.uploads.results import Results

Failures = Mapping[str, reports.Failure]
Sighting = InboxTest.uploads.through
FAILURE = TypeAdapter(reports.Failure)


def hold(project_id: int) -> None:
    """Within a transaction: one upload or decision at a time, as CI's jobs end together."""
    Project.objects.select_for_update(no_key=True).get(pk=project_id)


def add(upload: Upload, failures: Failures) -> int:
    """Gives how many of them this upload had not told of before."""
    by_kind: dict[str, dict[str, reports.Failure]] = defaultdict(dict)
    for name, failure in failures.items():
        by_kind[failure.kind][name] = failure
    return sum(_add_of_kind(upload, kind, alike) for kind, alike in by_kind.items())


def _add_of_kind(upload: Upload, kind: str, failures: Failures) -> int:
    groups = InboxGroup.objects.filter(project=upload.revision.project_id, kind=kind)
    waiting = {test.name: test for test in InboxTest.objects.filter(group__in=groups).defer("failure")}
    same = {seen: waiting[name] for name, seen in names.match(waiting, failures).items()}
    told = set(Sighting.objects.filter(upload=upload).values_list("inboxtest", flat=True))
    again = {name: test for name, test in same.items() if test.pk not in told}
    outdated = {name: test for name, test in again.items() if test.latest_id < upload.pk}
    for name, test in outdated.items():
        test.name = max(test.name, name, key=lambda spelling: len(names.path_of(spelling)))
        test.latest, test.failure = upload, to_json(failures[name].as_json())
    InboxTest.objects.bulk_update(outdated.values(), ["name", "latest", "failure"], batch_size=200)

    tests = [*again.values(), *_add_new(upload, kind, {name: failures[name] for name in failures if name not in same})]
    Sighting.objects.bulk_create((Sighting(inboxtest=test, upload=upload) for test in tests), batch_size=500)
    touched = groups.filter(tests__uploads=upload)
    touched.filter(last_seen__lt=upload.created_at).update(last_seen=upload.created_at)
    touched.filter(first_seen__gt=upload.created_at).update(first_seen=upload.created_at)
    return len(tests)


def _add_new(upload: Upload, kind: str, failures: Failures) -> list[InboxTest]:
    groups: dict[Likeness, InboxGroup] = {}
    tests = []
    for name, failure in failures.items():
        like = likeness_of(name) if failure.test else Likeness(UNNAMED)
        if like not in groups:
            groups[like], _ = InboxGroup.objects.update_or_create(
                project_id=upload.revision.project_id,
                family=clean(like.family, 200),
                operator=like.operator,
                kind=kind,
                defaults={"dismissed_by": ""},  # whoever dismissed it did not know of this test
                create_defaults={"first_seen": upload.created_at, "last_seen": upload.created_at},
            )
        tests.append(InboxTest(group=groups[like], name=name, latest=upload, failure=to_json(failure.as_json())))
    return InboxTest.objects.bulk_create(tests, batch_size=500)


def dismiss(group: InboxGroup, actor: str, dismissed: bool = True) -> None:
    group.dismissed_by = clean(actor, 200) if dismissed else ""
    InboxGroup.objects.filter(pk=group.pk).update(dismissed_by=group.dismissed_by)


def accept(group: InboxGroup, actor: str, *, number: int | None = None, title: str = "") -> Issue:
    """Make its tests cases of that issue, or of a new one. Commands from a log wait for approval, whoever accepts."""
    project, suite = group.project, reproducers.conformance_suite(group.project)
    for name in group.tests.values_list("name", flat=True):
        suite.find(name)  # the first look may take many seconds, and must hold no lock
    with transaction.atomic():
        hold(project.pk)
        tests = list(group.tests.select_related("latest__revision"))
        if not tests:
            raise UserError("Someone has put these failures in an issue already.")
        title = title.strip() or (
            f"{names.path_of(tests[0].name)[-1]}: {group.kind}" if len(tests) == 1 else str(group)
        )
        issue = open_issue(project, None, title, actor) if number is None else find_issue(project, number)
        if issue.is_pull_request:
            raise UserError(f"Issue {issue.number} is a pull request, whose cases run only on its own head.")
        by_upload: dict[Upload, dict[str, reports.Failure]] = defaultdict(dict)
        for test in tests:
            by_upload[test.latest][test.name] = FAILURE.validate_python(test.failure)
        for upload, failures in by_upload.items():
            _add_cases(issue, upload, failures, actor)
        InboxGroup.objects.filter(pk=group.pk).delete()
    return issue


def _add_cases(issue: Issue, upload: Upload, failures: dict[str, reports.Failure], actor: str) -> None:
    cases = dict(issue.cases.values_list("pk", "name"))
    spelt = {test: cases[pk] for pk, test in Results(failures).for_cases(issue.cases.all()).items()}
    named = {spelt.get(test, test): failure for test, failure in failures.items()}
    import_report(
        issue.project,
        "\n\n".join(f"{name}\n{failure.excerpt or failure.message}" for name, failure in named.items()),
        actor,
        source=f"{upload} at {upload.revision}",
        number=issue.number,
        known_bad=upload.revision,
        report=reports.Report([replace(failure, test=name) for name, failure in named.items()]),
    )
    history.add_runs(upload, {pk: named[name] for pk, name in issue.cases.values_list("pk", "name") if name in named})
