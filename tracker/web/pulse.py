from django.db.models import Max
from django.utils import timezone

from tracker.models import (
    Blocker,
    DraftIssue,
    Event,
    InboxGroup,
    Issue,
    Job,
    Lease,
    Project,
    Revision,
    Run,
    Sweep,
    Trial,
    Upload,
)


def pulse() -> str:
    """Changes whenever a page might, so that an idle tab costs a few cheap queries. The minute keeps ages true."""
    growing = (Run, Event, Blocker, Revision, Project, Upload)
    newest = [model.objects.aggregate(last=Max("pk"))["last"] for model in growing]
    pending = [Job.objects.count(), Lease.objects.count(), Issue.objects.filter(needs_review=True).count()]
    pending.append(InboxGroup.objects.filter(dismissed_by="").count())
    pending += [model.objects.filter(finished_at=None).count() for model in (Sweep, Trial)]
    pending.append(DraftIssue.objects.filter(state=DraftIssue.Stage.OPEN).count())
    return ".".join(map(str, [*newest, *pending, timezone.now().strftime("%H%M")]))
