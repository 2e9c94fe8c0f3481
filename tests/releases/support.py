"""A package with real wheels on real indexes, and a project that follows it."""

from uuid import UUID

from tests.api.world import Caller
from tests.jobs.test_release_list import wheel
from tests.support import BAD, GOOD
from tests.workers.support import zipped
from tracker.issues import people, reproducers
from tracker.issues.cases import CaseOptions, add_cases
from tracker.issues.projects import add_project
from tracker.jobs import claims, leases
from tracker.jobs.revisions import poll
from tracker.models import Environment, Issue, Job, Project, Token
from tracker.review.issue import review_due
from tracker.server.foreground import verify
from workers import protocol

CHECK = '. "$(echo "$ALLCLOSE_PREFIX"/lib/*/site-packages/runtime/kernel.sh)"'


def wheel_with(name, version, kernel=GOOD, requires=(), tag="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}/__init__.py": f"__version__ = {version!r}",
        f"{name}/kernel.sh": kernel,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in files)
    return f"{name}-{version}-{tag}.whl", zipped(files)


class Package:
    """Each version is published a year after the last. A nightly goes to the nightly index."""

    def __init__(self, indexes):
        self.indexes, self.kernels, self.year = indexes, {}, 2000
        self.nightly_index = f"{indexes.url}/nightly"
        indexes.publish("main", "2.0", name="numpy", file=wheel("numpy", "2.0"), year=2000)

    def publish(self, *versions, kernel=GOOD, index="", requires=()):
        for version in versions:
            self.kernels[version], self.year = kernel, self.year + 1
            file = wheel_with("runtime", version, kernel, requires)
            self.indexes.publish(
                index or ("nightly" if "dev" in version else "main"), version, file=file, year=self.year
            )

    def delete(self, *versions):
        for version in versions:
            del self.kernels[version], self.indexes.files[name := f"runtime-{version}-py3-none-any.whl"]
            for page in self.indexes.pages.values():
                page[:] = [file for file in page if file["filename"] != name]

    def follow(self, **settings):
        usual = {"pre_releases": True, "flake_seconds": 0}
        usual |= {"nightly_index": self.nightly_index} if "/nightly/runtime/" in self.indexes.pages else {}
        self.project = Project(name="runtime", kind="pypi", location="runtime", **usual | settings)
        add_project(self.project, Environment())
        add_cases(self.project, 1, {"dense": reproducers.from_command(CHECK)}, CaseOptions(), "tests")
        Issue.objects.update(upstream_repository="acme/runtime", upstream_number=7)
        return self.project

    def line(self):
        poll(self.project)
        self.project.refresh_from_db()
        return " ".join(map(str, self.project.revisions.exclude(position=None).order_by("position")))

    def verify(self):
        """With a real runner."""
        self.project.refresh_from_db()
        verify(self.project, lambda: None)
        return Issue.objects.get()

    def work(self):
        """Its jobs are answered here, not run, so that many histories can be tried."""
        poll(self.project)
        review_due(Issue.objects.all())
        while job := Job.objects.first():
            claim = protocol.Claim(runner="tests", installs_nightlies=True, environment=job.environment_id)
            batch = claims.claim(claim, Token())
            outcome = {GOOD: "pass", BAD: "mismatch", None: "inconclusive"}[self.kernels.get(batch.source.revision)]
            results = [protocol.Result(job=job.id, outcome=outcome, fresh=job.fresh) for job in batch.jobs]
            leases.report(UUID(batch.lease), protocol.Progress(results=results, finished=True))
            review_due(Issue.objects.all())
        assert not self.project.problems.exists()
        return Issue.objects.get()


def comments(issue):
    """The first sentence of each."""
    return [message.body.partition(" Confirmed")[0] for message in issue.outgoing.order_by("pk")]


def caller(visitor):
    return Caller(people.add_api_token(visitor.person, "tests")[1])
