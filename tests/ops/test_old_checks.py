from datetime import timedelta

import pytest
from django.utils import timezone

from tests.web.world import World
from tracker.models import AdhocRun, Build, Merge, Revision, Trial
from tracker.ops import retention

pytestmark = pytest.mark.django_db

LONG_AGO = timezone.now() - timedelta(days=100)


def test_an_old_check_goes_with_the_commits_that_nothing_else_names():
    world = World()
    project, case, environment = world.project, world.case("dense"), world.environments[0]

    def trial(name, **details):
        revision, _ = project.revisions.get_or_create(name=name)
        merge, is_new = project.revisions.get_or_create(name=f"{name}, merged")
        if is_new:
            Merge.objects.create(revision=merge, base=project.tip, merged=revision, pack=b"PACK")
            Build.objects.create(revision=merge, environment=environment, succeeded=False, finished_at=LONG_AGO)
        made = project.trials.create(ref=name, revision=revision, base=project.tip, merge=merge, **details)
        tried = made.tried.create(case=case, environment=environment)
        for side in (project.tip, merge):
            tried.runs.create(revision=side, environment=environment, reproducer=case.reproducer)
        return made

    for name in ("old", "checked again", "imported"):
        trial(name, finished_at=LONG_AGO)
    project.trials.create(ref="main", revision=world.revisions[0], merge=project.tip, finished_at=LONG_AGO)
    kept = {
        trial("checked again", finished_at=timezone.now()),
        trial("running"),
        trial("tried", issue=case.issue, finished_at=LONG_AGO),
    }
    trial("left behind").delete()
    project.issues.update(pull_head=Revision.objects.get(name="imported"))
    Revision.objects.update(seen_at=LONG_AGO)
    assert (retention.prune(90, dry_run=True).checks, Trial.objects.count()) == (4, 7)

    assert retention.prune(90).checks == 4
    assert (set(Trial.objects.all()), AdhocRun.objects.count(), Merge.objects.count()) == (kept, 6, 3)
    named = {each.name for trial in kept for each in (trial.revision, trial.merge)} | {"imported", "left behind"}
    assert set(Revision.objects.filter(position=None).values_list("name", flat=True)) == named
    assert Revision.objects.exclude(position=None).count() == len(world.revisions)
