"""Deleting old checks, with the merges and the unmerged commits that only they named. None of it is evidence."""

from datetime import datetime

from django.db import transaction
from django.db.models import Exists, ManyToOneRel, OuterRef, QuerySet

from tracker.models import AdhocRun, Build, Merge, Project, Revision, Trial

BATCH = 1000  # of ad hoc runs, so that no writer waits long
OWN_PARTS = {(Build, "revision"), (Merge, "revision")}  # which are no reason to keep a revision


def checks_finished_before(before: datetime) -> QuerySet[Trial]:
    """A try stays, as part of its issue's story."""
    return Trial.objects.filter(issue=None, finished_at__lt=before)


def delete_checks(before: datetime) -> int:
    checks = list(checks_finished_before(before).values_list("pk", "project", "revision", "merge"))
    for check, project, revision, merge in checks:
        runs = AdhocRun.objects.filter(tried__trial=check)
        while batch := list(runs.values_list("pk", flat=True)[:BATCH]):
            AdhocRun.objects.filter(pk__in=batch).only("pk").delete()
        with transaction.atomic():
            Project.objects.select_for_update(no_key=True).filter(pk=project).first()  # as whoever asks for one does
            Trial.objects.filter(pk=check).delete()
            for each in (merge, revision):  # in this order, as a merge names its parents
                _unnamed().filter(pk=each).delete()
    # A trial that is cancelled while it merges, or deleted with its issue, leaves its merge behind.
    _unnamed().filter(made_by__isnull=False, seen_at__lt=before).delete()
    return len(checks)


def _unnamed() -> QuerySet[Revision]:
    """Those off the branch that no row of any table points to."""
    revisions = Revision.objects.filter(position=None)
    for link in Revision._meta.get_fields(include_hidden=True):
        if isinstance(link, ManyToOneRel) and (link.related_model, link.field.name) not in OWN_PARTS:
            naming = link.field.model._base_manager.filter(**{link.field.name: OuterRef("pk")})
            revisions = revisions.filter(~Exists(naming))
    return revisions
