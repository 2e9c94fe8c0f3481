"""What the frame of every page shows. Templates call what is callable, so a fragment pays for none of it."""

from functools import cache
from typing import Any

from django.http import HttpRequest

from tracker.access import Ability, may
from tracker.listing.redaction import redactor_for
from tracker.models import InboxGroup, Job, Person, Project
from tracker.web.replies import is_htmx


def frame(request: HttpRequest) -> dict[str, Any]:
    person, projects = request.user, Project.objects.only("name")
    return {
        "may": {ability.value: may(person, ability) for ability in Ability},
        "theme": request.COOKIES.get("theme", ""),
        "is_refresh": is_htmx(request),
        "projects": projects,
        "several_projects": lambda: len(projects) > 1,
        "saved_views": person.saved_views.all() if isinstance(person, Person) else [],
        "reader": redactor_for(request),
        "inbox_size": cache(InboxGroup.objects.filter(dismissed_by="").count),
        "runs_due": cache(Job.objects.count),
    }
