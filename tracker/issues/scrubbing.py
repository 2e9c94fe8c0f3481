"""Takes a new secret out of what is already stored, where it may have leaked before it was declared."""

from collections.abc import Iterable

from django.db import transaction
from pydantic import TypeAdapter

from tracker import models
from tracker.base.text import clean
from tracker.issues.editing import editing_case, log_change
from tracker.issues.proposals import case_name
from tracker.reports import Failure
from tracker.security.masking import Hide, Named, mask_of
from tracker.security.rewriting import masked_failure, masked_gzip, rewrite
from workers.shared.masking import Mask

FAILURE = TypeAdapter(Failure)


def scrub(secrets: Iterable[Named]) -> None:
    """This reads every run, so call it outside a transaction. Reproducers and settings are masked only when shown."""
    if not (new := list(secrets)):
        return
    hide = mask_of(new).text
    _rename_cases(hide)
    _rename_inbox_groups(hide)
    # As a runner would have masked its output. A run's checks name tests, which must match those of later runs.
    of_runs = ["log", "reason", "diagnosis_text", "fingerprint", "outputs", "test_diff", "changed_tests", "checks"]
    with_parts = Mask(new, parts=True).text
    rewrite(models.Run.with_reported.all(), of_runs, with_parts)
    rewrite(models.Build.objects.all(), ["log"], with_parts)
    rewrite(models.LiveBuild.objects.all(), ["log"], with_parts)
    rewrite(models.AdhocRun.objects.all(), ["result", "checks"], with_parts)
    rewrite(models.Trial.objects.all(), ["problem"], with_parts)
    rewrite(models.TriedCase.objects.exclude(caveat=""), ["caveat"], with_parts)
    rewrite(models.Experiment.objects.all(), ["findings"], with_parts)
    rewrite(models.Offer.objects.all(), ["out_of_service"], with_parts)
    rewrite(models.Problem.objects.all(), ["cause"], with_parts)
    rewrite(models.Sweep.objects.all(), ["problem"], with_parts)
    rewrite(models.DraftIssue.objects.all(), ["failures"], with_parts)
    rewrite(models.Summary.objects.all(), ["names", "errors"], with_parts)
    rewrite(models.Blocker.objects.all(), ["text"], with_parts)
    rewrite(models.Event.objects.filter(actor=""), ["text"], with_parts)

    rewrite(models.Event.objects.exclude(actor=""), ["text"], hide)
    rewrite(models.Issue.objects.all(), ["title"], hide)
    rewrite(models.Case.objects.all(), ["reported"], hide)
    rewrite(models.Report.objects.all(), ["text", "source"], hide)
    rewrite(models.Notice.objects.all(), ["text"], hide)
    rewrite(models.PullList.objects.all(), ["error"], hide)
    rewrite(models.Outgoing.objects.all(), ["body", "error"], hide)
    rewrite(models.InboxTest.objects.all(), ["name", "failure"], hide)
    rewrite(models.UnmergedResult.objects.all(), ["test", "log"], hide)
    rewrite(models.Upload.objects.all(), ["source"], hide)
    rewrite(models.BulkImport.objects.all(), ["labels", "search", "next_page", "error", "failures"], hide)
    for pk in list(models.UploadText.objects.values_list("pk", flat=True)):
        kept = models.UploadText.objects.filter(pk=pk)
        if (text := kept.first()) and (repacked := masked_gzip(bytes(text.gzipped), hide)):
            kept.update(gzipped=repacked)


def _rename_cases(hide: Hide) -> None:
    """Give cases the names that they will have in masked reports and logs, so that those still match them."""
    names = {case.pk: _new_name(case, hide) for case in models.Case.objects.only("name", "reported").iterator()}
    for pk, name in names.items():
        if name is None:
            continue
        with editing_case(models.Case.objects.get(pk=pk)) as case:
            if case.issue.cases.filter(name=name).exists():
                log_change(case.issue, "", f"Two cases now read as {name}. Results from CI go to one of them")
            else:
                case.name = name
                log_change(case.issue, "", f"Renamed a case to {name}, as its name came from a secret")


def _new_name(case: models.Case, hide: Hide) -> str | None:
    name = clean(hide(case.name), 500)
    if "kind" in case.reported and case.name.startswith(f"{case.reported['kind']} "):
        failure = FAILURE.validate_python({"test": None} | case.reported)
        if case_name(failure) == case.name:  # a nameless failure goes by a digest of its message
            name = case_name(masked_failure(failure, hide))
    return None if name == case.name else name


@transaction.atomic
def _rename_inbox_groups(hide: Hide) -> None:
    groups = models.InboxGroup.objects.all()
    for group in groups:
        if (family := clean(hide(group.family), 200)) == group.family:
            continue
        twin = groups.filter(project=group.project_id, family=family, operator=group.operator, kind=group.kind).first()
        if twin:
            group.tests.update(group=twin)
            group.delete()
        else:
            groups.filter(pk=group.pk).update(family=family)
