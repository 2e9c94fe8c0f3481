"""What people see of a database. As a program, it opens the one in ALLCLOSE_HOME and prints that."""

import hashlib
import json
import sys

from tracker.ops.startup import open_database
from workers.protocol import Outcome


def survey(token):
    """Opens every issue and case, and some runs. Gives each project's status, and a digest of each reproducer."""
    from django.test import Client

    from tracker.models import Case, Issue, Person, Project, Trial
    from tracker.ops.status import project_status

    browser = Client(headers={"Host": "localhost"})
    assert browser.get("/api/v1/projects", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    browser.force_login(Person.objects.get(username="ada"))

    def read(path, **headers):
        response = browser.get(path, headers=headers)
        assert response.status_code == 200, path
        return response.getvalue()

    paths = ["/", "/issues/", "/inbox/", "/runners/", "/settings/tokens/"]
    tabs = ("revisions", "conformance", "checks", "unmerged", "creeping")
    paths += [f"/projects/{project}/{tab}/" for project in Project.objects.all() for tab in tabs]
    paths += [issue.get_absolute_url() for issue in Issue.objects.all()]
    paths += [f"/trials/{trial.pk}/" for trial in Trial.objects.all()]
    for case in Case.objects.all():
        paths += [f"/cases/{case.pk}/", *(f"/runs/{run.pk}/" for run in filter(None, [case.runs.last()]))]
    for path in paths:
        read(path)
    for outcome in Outcome:
        listed = json.loads(read(f"/api/v1/issues?state=all&outcome={outcome}", Authorization=f"Bearer {token}"))
        expected = Issue.objects.filter(cases__statuses__run__outcome=outcome).distinct()
        assert len(listed["items"]) == expected.count(), outcome
    return {
        "status": {project.name: project_status(project) for project in Project.objects.all()},
        "reproducers": {
            case.name: hashlib.sha256(read(f"/cases/{case.pk}/reproducer/")).hexdigest()
            for case in Case.objects.exclude(reproducer=None)
        },
    }


if __name__ == "__main__":
    open_database()
    print(json.dumps(survey(sys.argv[1])))
