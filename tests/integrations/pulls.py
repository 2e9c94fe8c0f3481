"""A project that checks its pull requests, and people who open them."""

from datetime import timedelta
from uuid import UUID

from tests.integrations.support import visit
from tests.support import GOOD
from tracker.investigations.trials import advance_trials, running_trials
from tracker.jobs import claims, leases
from tracker.models import Job, Token
from tracker.server.foreground import run_trial
from workers import protocol


class Checked:
    def __init__(self, github, tracked):
        self.github, self.tracked = github, tracked
        self.project, self.repository = tracked.project, tracked.repository

    def open(self, kernel=None, number=80, files=None, **details):
        pull = self.github.add(number, **details)
        self.push(pull, kernel, files)
        return pull

    def push(self, pull, kernel=None, files=None):
        git = self.repository.git
        git("checkout", "-q", "--detach", pull.head or "main")
        commit = self.repository.commit(kernel, files)
        git("checkout", "-q", "main")
        self.force(pull, commit)
        return commit

    def force(self, pull, commit):
        """A fork's commit is in the repository only under the pull request's ref."""
        self.repository.git("update-ref", f"refs/pull/{pull.number}/head", commit)
        if pull.fork == "":
            self.repository.git("update-ref", f"refs/heads/work-{pull.number}", commit)
        pull.change(head=commit)

    def sync(self, **options):
        """What `github sync` does."""
        return visit(self.project, **options)

    def finish(self):
        """Answers the checks' jobs here, from the kernel's text, which is quicker than a runner."""
        while running_trials(self.project).exists():
            advance_trials(self.project, patience=timedelta(hours=1))
            if job := Job.objects.filter(environment__project=self.project).exclude(adhoc_run=None).first():
                self._answer(job.environment_id)

    def check(self):
        assert self.sync() == ""
        self.finish()
        assert self.sync(read=False) == ""

    def run(self):
        """With a real runner, but without the branch's own runs that `verify` would make."""
        assert self.sync() == ""
        run_trial(running_trials(self.project).get(), lambda: None)

    def _answer(self, environment):
        batch = claims.claim(protocol.Claim(runner="tests", installs_packages=True, environment=environment), Token())
        outcome = (
            "pass" if self.repository.git("show", f"{batch.source.revision}:src/kernel.sh") == GOOD else "mismatch"
        )
        results = [protocol.Result(job=job.id, outcome=outcome, fresh=job.fresh, tests_digest="") for job in batch.jobs]
        leases.report(UUID(batch.lease), protocol.Progress(results=results, finished=True))
