"""Stores a log from CI, and what it says of each test. The log is read beforehand, since that is slow."""

from collections.abc import Iterator

from django.db import transaction

from tracker import reports
from tracker.base.text import clean
from tracker.issues.uploads import inbox
from tracker.issues.uploads.logs import Log
from tracker.issues.uploads.matching import LoggedTests, cases_of
from tracker.issues.uploads.places import Place
from tracker.issues.uploads.receipts import Receipt
from tracker.issues.uploads.reported_runs import add_runs, prompt_runs
from tracker.issues.uploads.unmerged import store_results
from tracker.issues.uploads.unmerged_results import results_for, results_uploaded
from tracker.models import Project, Upload, UploadText
from tracker.security.masking import known_secrets, mask_of
from tracker.security.rewriting import masked_gzip, masked_report


def receive(log: Log, place: Place, actor: str) -> Receipt:
    log = _without_secrets(log)
    source = clean(log.name, 300)
    with transaction.atomic():
        inbox.lock_inbox(place.environment.project_id)
        # The branch may have moved since an unmerged commit's log was first sent.
        same = {"pull": place.pull} if place.unmerged else {"revision": place.revision}
        upload, is_new = Upload.objects.get_or_create(
            environment=place.environment,
            unmerged=place.unmerged,
            digest=log.digest,
            **same,
            defaults={"source": source, "actor": clean(actor, 200), **place._asdict()},
        )
        if not is_new:
            kept = UploadText.objects.filter(upload=upload).exists()
            return _receipt(upload, log.report, source=source, repeated=True, kept=kept)
        if log.gzipped:
            UploadText.objects.create(upload=upload, gzipped=log.gzipped)
        receipt = _record(upload, log.report, kept=bool(log.gzipped))
        if place.unmerged:
            results_uploaded.send(Upload, project=place.environment.project, commit=place.unmerged, pull=place.pull)
        return receipt


def reread(project: Project) -> Iterator[Receipt]:
    """Add what today's parsers and cases make of each log that was kept. Unmerged commits are compared afresh."""
    uploads = Upload.objects.filter(revision__project=project, environment__retired=False, text__isnull=False)
    for upload in uploads.select_related("revision", "environment").order_by("pk"):
        report = reports.read_bytes(bytes(UploadText.objects.get(upload=upload).gzipped))
        report = masked_report(report, mask_of(known_secrets()).text)
        with transaction.atomic():
            inbox.lock_inbox(project.pk)
            receipt = _record(upload, report, kept=True)
        yield receipt


def _without_secrets(log: Log) -> Log:
    if not (secrets := known_secrets()):
        return log
    hide, report = mask_of(secrets).text, log.report
    if repacked := log.gzipped and masked_gzip(log.gzipped, hide):
        # An excerpt may have been cut within a secret, so read the masked text, unless masking changed the verdicts.
        again = reports.read_bytes(repacked)
        report = again if _verdicts(again) == _verdicts(report) else report
    return Log(hide(log.name), masked_report(report, hide), log.digest, repacked or log.gzipped)


def _verdicts(report: reports.Report) -> object:
    return [(each.kind, each.error_type) for each in report.failures], len(report.passed), len(report.skipped)


def _record(upload: Upload, report: reports.Report, kept: bool) -> Receipt:
    logged = LoggedTests.of(report)
    tests = logged.for_cases(cases_of(upload.revision.project_id))
    if upload.unmerged:
        store_results(upload, logged, tests)
        return _receipt(upload, report, source=upload.source, kept=kept)
    runs = add_runs(upload, {case: logged.failed.get(test) for case, test in tests.items()})
    known = set(tests.values())
    inbox.note_passes(upload, logged)
    return _receipt(
        upload,
        report,
        source=upload.source,
        kept=kept,
        runs=len(runs),
        queued=prompt_runs(upload, runs),
        unknown=inbox.add_failures(
            upload, {test: failure for test, failure in logged.failed.items() if test not in known}
        ),
    )


def _receipt(upload: Upload, report: reports.Report, **rest: object) -> Receipt:
    counts = {"failed": len(report.failures), "passed": len(report.passed), "skipped": len(report.skipped)}
    results = results_for(upload.environment.project, upload.unmerged, upload.pull) if upload.unmerged else None
    unmerged = results.as_comparison() if results else None
    return Receipt.model_validate({"id": upload.pk, "unmerged": unmerged, **counts, **rest})
