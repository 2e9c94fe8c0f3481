from datetime import timedelta

import pytest
from django.utils import timezone

from tests.web.world import PASS, Visitor, World, wrong
from tracker.models import Build, CaseStatus, InboxGroup, Issue, Run, Upload, UploadText
from tracker.ops import retention
from tracker.review.issue import review_issue
from tracker.review.runs import KEPT_OF_A_STRETCH

pytestmark = pytest.mark.django_db

LONG_AGO = timezone.now() - timedelta(days=100)
BULK = {"log": "what it printed", "outputs": [{"name": "y"}], "created_at": LONG_AGO}


def failing_for_long(world):
    case = world.case("dense")
    world.record(case, *[wrong() | BULK] * len(world.revisions), times=1)
    return case


def pruned_positions():
    return list(Run.objects.filter(pruned=True).order_by("pk").values_list("revision__position", flat=True))


def test_only_the_bulk_of_old_repeats_goes():
    world = World(revisions=KEPT_OF_A_STRETCH + 4)
    failing_for_long(world)
    young = Run.objects.filter(revision__position=KEPT_OF_A_STRETCH + 2)
    young.update(created_at=timezone.now() - timedelta(days=89))
    figures = list(Run.objects.order_by("pk").values_list("outcome", "mismatch_percent", "seed"))
    assert retention.prune(90, dry_run=True).runs == 2
    assert pruned_positions() == []

    assert retention.prune(90).runs == 2
    assert pruned_positions() == [KEPT_OF_A_STRETCH, KEPT_OF_A_STRETCH + 1]
    assert list(Run.objects.order_by("pk").values_list("outcome", "mismatch_percent", "seed")) == figures
    assert Run.objects.filter(log="", outputs=[]).count() == 2
    assert "pruned with age" in Visitor("viewer").read(f"/runs/{Run.objects.filter(pruned=True).first().pk}/")
    assert retention.prune(90) == (0, 0, 0, 0)


def test_the_evidence_of_a_close_outlasts_every_pruning():
    world = World(revisions=KEPT_OF_A_STRETCH + 4)
    case = failing_for_long(world)
    world.release()
    world.fix(case)
    assert case.issue.state == "closed"
    decided_on = set(Run.objects.filter(redundant=False).values_list("pk", flat=True))
    for _ in range(KEPT_OF_A_STRETCH + 3):
        world.release()
        world.record(case, PASS, times=1)
    Run.objects.update(**BULK, redundant=True)  # as if rewritten history had made every run look like a repeat
    statuses = list(CaseStatus.objects.values_list("status", "run", "fixed_by"))

    assert retention.prune(1).runs > 0
    assert set(Run.objects.filter(pk__in=decided_on).values_list("log", flat=True)) == {BULK["log"]}
    Issue.objects.all().mark_for_review()
    review_issue(case.issue_id, schedule=False)
    assert list(CaseStatus.objects.values_list("status", "run", "fixed_by")) == statuses


def test_logs_of_failed_builds_and_of_uploads_in_the_inbox_stay():
    world = World()
    place = {"environment": world.environments[0]}
    for revision, succeeded in zip(world.revisions, (True, False), strict=False):
        Build.objects.create(revision=revision, **place, succeeded=succeeded, log="make", finished_at=LONG_AGO)
        upload = Upload.objects.create(revision=revision, **place, created_at=LONG_AGO)
        UploadText.objects.create(upload=upload, gzipped=b"log")
    group = InboxGroup.objects.create(project=world.project, first_seen=LONG_AGO, last_seen=LONG_AGO)
    group.tests.create(name="dense", latest=upload, failure={}).uploads.add(upload)

    assert retention.prune(90) == (0, 1, 1, 0)
    assert dict(Build.objects.values_list("succeeded", "log")) == {True: "", False: "make"}
    assert UploadText.objects.get().upload == upload


@pytest.mark.parametrize(("days", "pruned"), [(0, 0), (90, 3), (101, 0)])
def test_the_scheduler_prunes_by_the_setting(settings, days, pruned):
    failing_for_long(World(revisions=KEPT_OF_A_STRETCH + 4))
    settings.KEEP_DAYS = days
    retention.prune_as_configured()
    assert len(pruned_positions()) == pruned
