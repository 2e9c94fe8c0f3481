from uuid import UUID

from tests.support import BAD, GOOD
from tracker.integrations.github.client import Client
from tracker.integrations.github.importing import import_url
from tracker.integrations.github.polling import Visit
from tracker.jobs import claims, leases
from tracker.jobs.revisions import poll
from tracker.models import Job, Outgoing, Run, Token
from tracker.review.issue import review_issue
from workers import protocol


def log(test="test_dense", rtol="1e-05"):
    return f"""```
FAIL: {test} (__main__.Ops)
----------------------------------------------------------------------
Traceback (most recent call last):
AssertionError:
Not equal to tolerance rtol={rtol}, atol=0

Mismatched elements: 3 / 4 (75%)
Max absolute difference: 0.5
```"""


def visit(project, *, read=True, write=True, patience=70):
    """What `verify` does about GitHub. Gives its line of trouble."""
    project.refresh_from_db()
    with Client() as client:
        visiting = Visit(client, project)
        client.patience = patience
        if read:
            visiting.sync()
        if write:
            visiting.send()
    return visiting.trouble()


def notes(issue):
    return [event.text for event in issue.events.filter(kind="upstream")]


class Linked:
    """An imported issue with one case. Its jobs are answered here, not run, so that many faults can be tried."""

    def __init__(self, github, tracked):
        self.tracked, self.project, self.upstream = tracked, tracked.project, github.add()
        import_url(self.project, self.upstream.url, "tests")
        self.case = tracked.add()

    @property
    def issue(self):
        return self.tracked.issue()

    def fix(self):
        return self.push(GOOD)

    def fix_at_once(self):
        """With all the evidence there already, which spares each test ten reviews."""
        self.tracked.repository.commit(GOOD)
        poll(self.project)
        bad, good = self.project.revisions.order_by("position")
        runs = [(bad, "mismatch", "confirm")] * 11 + [(good, "pass", "streak")] * 11 + [(bad, "mismatch", "control")]
        same = {"case": self.case, "environment": self.project.environments.get(), "epoch": 0, "fresh": True}
        Run.objects.bulk_create(Run(revision=at, outcome=outcome, purpose=why, **same) for at, outcome, why in runs)
        self.work()
        assert self.states() == ["pending"]

    def regress(self):
        return self.push(BAD)

    def push(self, kernel=None):
        commit = self.tracked.repository.commit(kernel)
        poll(self.project)
        self.work()
        return commit

    def work(self):
        review_issue(self.issue.pk)
        while job := Job.objects.first():
            batch = claims.claim(
                protocol.Claim(runner="tests", installs_packages=True, environment=job.environment_id), Token()
            )
            passes = self.tracked.repository.git("show", f"{batch.source.revision}:src/kernel.sh") == GOOD
            outcome = "pass" if passes else "mismatch"
            results = [
                protocol.Result(job=job.id, outcome=outcome, fresh=job.fresh, tests_digest="") for job in batch.jobs
            ]
            leases.report(UUID(batch.lease), protocol.Progress(results=results, finished=True))
            review_issue(self.issue.pk)

    def sync(self):
        return visit(self.project, write=False)

    def send(self, **options):
        """With no poll first: whatever happened upstream is only learnt while sending."""
        return visit(self.project, read=False, **options)

    def states(self):
        return list(Outgoing.objects.values_list("state", flat=True))

    def told(self):
        return len(self.upstream.said_by()), self.upstream.state
