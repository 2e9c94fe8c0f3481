"""A made-up branch and its bugs, tracked with no git and no runner."""

from dataclasses import dataclass, replace

from tracker.issues import reproducers
from tracker.issues.cases import CaseOptions, add_cases
from tracker.jobs import leases
from tracker.jobs.claims import claim
from tracker.jobs.revisions import Listed, store_revisions
from tracker.models import (
    Environment,
    Issue,
    Job,
    Project,
    Token,
)
from tracker.review.issue import review_due
from workers.protocol import BuildReport, Claim, Figures, Outcome, Progress, ReproducerKind, Result


@dataclass(frozen=True)
class Commit:
    errors: tuple[float, ...]  # of each case; 0 where it has no bug
    tests: int = 0  # their version, of which the odd ones are too loose to show any bug
    builds: bool = True
    number: int = 0


class History:
    """A made-up branch, whose jobs are claimed and answered through the runners' own calls."""

    def __init__(self, *commits, environments=("gpu",), **settings):
        source = {"kind": Project.Kind.GIT, "location": "nowhere", "branch": "main", "flake_seconds": 0}
        self.project = Project.objects.create(name="kernels", **source, **settings)
        self.environments = [Environment.objects.create(project=self.project, name=name) for name in environments]
        self.commits, self.made, self.cases, self.leased = [], {}, [], []
        self.review = lambda: review_due(Issue.objects.all())
        self.push(*commits)

    def add(self, issue, *, model=False, **options):
        name = f"case{len(self.cases)}"
        reproducer = reproducers.from_command(name)
        if model:
            reproducer = reproducers.NewReproducer(ReproducerKind.ONNX, name.encode())
        stored, [case] = add_cases(self.project, issue, {name: reproducer}, CaseOptions(**options), "ana")
        self.cases.append(case.pk)
        return stored

    def push(self, *commits, dropping=0):
        del self.commits[len(self.commits) - dropping :]
        for commit in commits:
            self.commits.append(replace(commit, number=len(self.made)))
            self.made[f"c{len(self.made)}"] = self.commits[-1]
        store_revisions(self.project, [Listed(f"c{each.number}", None, "") for each in self.commits])
        for revision in self.project.revisions.filter(changed_lines__isnull=True):
            now, before = self.made[revision.name], self.commits[max(revision.position - 1, 0)]
            revision.changed_lines = [
                at for at, error in enumerate(now.errors) if bool(error) != bool(before.errors[at])
            ]
            revision.save()

    def push_more(self, times=1):
        for _ in range(times):
            self.push(self.commits[-1])
            self.finish()

    def claim(self, environment):
        batch = claim(Claim(runner="runner", installs_packages=True, environment=environment.pk), Token())
        self.leased += [batch] if batch else []
        return batch

    def answer(self, batch):
        self.leased.remove(batch)
        jobs = Job.objects.filter(lease=batch.lease).select_related("case__reproducer", "revision", "tests_from")
        results = [self.result(job) for job in jobs.order_by("rank", "pk")]
        build = BuildReport(succeeded=self.made[batch.source.revision].builds)
        leases.report(batch.lease, Progress(build=build, results=results, finished=True))

    def finish(self):
        self.review()
        while [each for each in self.environments if self.claim(each)] or self.leased:
            for batch in list(self.leased):
                self.answer(batch)
            self.review()

    def result(self, job):
        code = self.made[job.revision.name]
        if not (job.case and code.builds):
            return Result(job=job.pk, outcome=Outcome.INCONCLUSIVE)
        number, fields = self.cases.index(job.case_id), {"job": job.pk, "fresh": job.purpose != "head"}
        error = code.errors[number]
        if job.case.reproducer.kind == ReproducerKind.COMMAND:
            tests = self.made[job.tests_from.name].tests if job.tests_from else code.tests
            fields |= {"tests_digest": str(tests), "changed_tests": ["test.py"] * (tests != code.tests), "fresh": True}
            error *= 1 - tests % 2
        if job.environment_id != self.environments[0].pk and number % 3:  # only a third fail everywhere
            return Result(**fields, outcome=Outcome.PASS if number % 3 == 1 else Outcome.SKIPPED)
        figures = Figures(mismatched=int(bool(error)), total=4, mismatch_percent=25 * bool(error), max_abs_diff=error)
        return Result(**fields, outcome=Outcome.MISMATCH if error else Outcome.PASS, figures=figures)
