from django.db.models import Max
from django.utils import timezone

from tracker.models import Blocker, Event, Issue, Job, Lease, Project, Revision, Run


def pulse() -> str:
    """Changes whenever a page might, so that an idle tab costs a few cheap queries. The minute keeps ages true."""
    newest = [model.objects.aggregate(last=Max("pk"))["last"] for model in (Run, Event, Blocker, Revision, Project)]
    pending = [Job.objects.count(), Lease.objects.count(), Issue.objects.filter(needs_review=True).count()]
    return ".".join(map(str, [*newest, *pending, timezone.now().strftime("%H%M")]))
