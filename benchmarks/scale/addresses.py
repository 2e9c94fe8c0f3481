"""The pages and list routes whose cost could grow with the history, each at a busy place."""

from benchmarks.scale.readers import CHART
from tracker.models import Issue, Run

LIST_QUERIES = (
    *("", "?state=all&sort=updated", "?sort=severity", "?sort=mismatch", "?q=softmax", "?needs=worse"),
    *("?operator=Conv&label=synthetic", "?outcome=mismatch&environment=gpu-b"),
)


def addresses() -> dict[str, str]:
    """By a name that is the same in every history."""
    issue = Issue.objects.filter(state=Issue.State.OPEN).order_by("created_at", "pk").select_related("project")[0]
    closed = Issue.objects.filter(state=Issue.State.CLOSED).order_by("pk").select_related("project", "fixed_by")[0]
    case, revisions = issue.cases.all()[0], issue.project.revisions.order_by("-position")
    places = {
        "PROJECT": f"projects/{issue.project}",
        "ISSUE": f"projects/{issue.project}/issues/{issue.number}",
        "CLOSED": f"projects/{closed.project}/issues/{closed.number}",
        "FIX": f"projects/{closed.project}/revisions/{closed.fixed_by and closed.fixed_by.name}",
        "REVISION": f"projects/{issue.project}/revisions/{revisions[1].name}",
        "NEWER": revisions[1].name,
        "OLDER": revisions[revisions.count() // 10].name,
        "CASE": f"cases/{case.pk}",
        "RUN": f"runs/{Run.objects.filter(case=case).order_by('pk')[0].pk}",
    }
    pages = [
        *("", "runners/", "inbox/", "new/", "settings/people/", "settings/projects/", "settings/tokens/"),
        *(f"issues/{query}" for query in LIST_QUERIES),
        *(f"{place}/{part}" for place in ("ISSUE", "CLOSED", "CASE") for part in ("", CHART)),
        *("RUN/", "REVISION/", "FIX/"),
        *("PROJECT/revisions/", "PROJECT/conformance/", "PROJECT/compare/?before=OLDER&after=NEWER"),
    ]
    routes = [
        *("projects", "queues", "needs", "labels", "events", "people", "assignees", "tokens", "views"),
        *(f"issues{query}" for query in LIST_QUERIES[:3]),
        *(f"PROJECT/{part}" for part in ("revisions", "environments", "inbox", "sweeps", "drafts")),
        *(f"ISSUE/{part}" for part in ("cases", "runs", "events", "blockers", "reports", "outgoing", "trials")),
        *(f"REVISION/{part}" for part in ("runs", "builds", "changes", "compare/OLDER")),
        *(f"FIX/{part}" for part in ("fixed", "broken", "events")),
        *("CASE/runs", "CASE/runs?outcome=crash"),
    ]
    found = {}
    for name in [*(f"/{page}" for page in pages), *(f"/api/v1/{route}" for route in routes)]:
        found[name] = name
        for word, place in places.items():
            found[name] = found[name].replace(word, place)
    return found
