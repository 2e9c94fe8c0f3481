"""Taking a log in. Reading it, which is slow, comes before and holds no lock."""

from collections.abc import Iterator

from django.db import transaction

from tracker import reports
from tracker.actions.projects import find_environment
from tracker.errors import UserError
from tracker.masking.known import known_secrets, mask_of
from tracker.masking.reports import masked_gzip, masked_report
from tracker.models import Case, Environment, Project, Revision, Upload, UploadText
from tracker.revisions.sync import find_revision
from tracker.text import clean
from tracker.uploads import history, inbox
from tracker.uploads.logs import Log
from tracker.uploads.receipt import Receipt
from tracker.uploads.results import Results


def find_place(project: Project, revision: str, environment: str | None) -> tuple[Revision, Environment]:
    """With no name, the project's only environment."""
    active = list(project.environments.filter(retired=False))
    if not environment and len(active) != 1:
        raise UserError(f"Name the environment that the tests ran on: {', '.join(map(str, active)) or 'add one'}.")
    found = find_environment(project, environment) if environment else active[0]
    if found.retired:
        raise UserError(f"The environment {found} is retired.")
    return find_revision(project, revision), found


def receive(log: Log, revision: Revision, environment: Environment, actor: str) -> Receipt:
    return _store(_without_secrets(log), revision, environment, actor)


def _without_secrets(log: Log) -> Log:
    if not (secrets := known_secrets()):
        return log
    hide, report = mask_of(secrets).text, log.report
    if repacked := log.gzipped and masked_gzip(log.gzipped, hide):
        # Read again, as an excerpt may have been cut within a secret. But a secret may also be a word that tells.
        again = reports.read_bytes(repacked)
        report = again if _verdicts(again) == _verdicts(report) else report
    return Log(hide(log.name), masked_report(report, hide), log.digest, repacked or log.gzipped)


def _verdicts(report: reports.Report) -> object:
    return [(each.kind, each.error_type) for each in report.failures], len(report.passed), len(report.skipped)


@transaction.atomic
def _store(log: Log, revision: Revision, environment: Environment, actor: str) -> Receipt:
    inbox.hold(revision.project_id)
    upload, is_new = Upload.objects.get_or_create(
        revision=revision,
        environment=environment,
        digest=log.digest,
        defaults={"source": clean(log.name, 300), "actor": clean(actor, 200)},
    )
    if not is_new:
        kept = UploadText.objects.filter(upload=upload).exists()
        return _receipt(upload, log.report, source=clean(log.name, 300), repeated=True, kept=kept)
    if log.gzipped:
        UploadText.objects.create(upload=upload, gzipped=log.gzipped)
    return _record(upload, log.report, kept=bool(log.gzipped))


def reread(project: Project) -> Iterator[Receipt]:
    """Add what today's parsers and cases make of each log that was kept, and change nothing that is there."""
    uploads = Upload.objects.filter(revision__project=project, environment__retired=False, text__isnull=False)
    for upload in uploads.select_related("revision", "environment").order_by("pk"):
        report = reports.read_bytes(bytes(UploadText.objects.get(upload=upload).gzipped))
        report = masked_report(report, mask_of(known_secrets()).text)
        with transaction.atomic():
            inbox.hold(project.pk)
            receipt = _record(upload, report, kept=True)
        yield receipt


def _record(upload: Upload, report: reports.Report, kept: bool) -> Receipt:
    results = Results.of(report)
    # A pull request's cases are for its own head.
    cases = Case.objects.filter(issue__project=upload.revision.project_id, issue__is_pull_request=False)
    tests = results.for_cases(cases)
    runs = history.add_runs(upload, {case: results.failed.get(test) for case, test in tests.items()})
    known = set(tests.values())
    return _receipt(
        upload,
        report,
        source=upload.source,
        kept=kept,
        runs=len(runs),
        queued=history.prompt_runs(upload, runs),
        unknown=inbox.add(upload, {test: failure for test, failure in results.failed.items() if test not in known}),
    )


def _receipt(upload: Upload, report: reports.Report, **rest: object) -> Receipt:
    counts = {"failed": len(report.failures), "passed": len(report.passed), "skipped": len(report.skipped)}
    return Receipt.model_validate({"id": upload.pk, **counts, **rest})
