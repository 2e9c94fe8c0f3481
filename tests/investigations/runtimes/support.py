"""Results on a followed runtime, stored as a runner's would be."""

from django.db import transaction
from django.utils import timezone

from tracker.issues.cases import CaseOptions, add_cases
from tracker.issues.reproducers import NewReproducer
from tracker.jobs.results import store_results
from tracker.models import Environment, Job, Project, Runner
from workers.protocol import ReproducerKind, Result

RIGHT = {"outcome": "pass", "figures": {"max_abs_diff": 1e-7, "cosine": 1.0}}
WRONG = {"outcome": "mismatch", "figures": {"max_abs_diff": 0.25, "mismatch_percent": 50, "cosine": 0.99987}}


def model_case(project, name="model", issue=1, approved=True):
    """No runner opens it, so it need not be a real one."""
    given = {name: NewReproducer(ReproducerKind.ONNX, name.encode())}
    return add_cases(project, issue, given, CaseOptions(1e-3, 1e-5), "tests", approved=approved)[1][0]


def lease_of(jobs):
    runner, _ = Runner.objects.get_or_create(name="tests", defaults={"seen_at": timezone.now()})
    lease = runner.leases.create(environment=jobs[0].environment, revision=jobs[0].revision, expires_at=timezone.now())
    jobs.update(lease=lease)
    return lease


@transaction.atomic
def answer(runtime, *history):
    """`history` has a result for each of the runtime's newest revisions, or None to leave its jobs waiting."""
    for revision, result in zip(runtime.revisions.order_by("-position"), reversed(history), strict=False):
        if result and (jobs := Job.objects.filter(revision=revision, adhoc_run__case__isnull=False)):
            store_results(lease_of(jobs), [Result(job=job.pk, **result) for job in jobs])


def plant_runtime(case, reason="", name="other"):
    """A runtime that the case's project follows, and on which the case has failed."""
    runtime = Project.objects.create(name=name, kind="pypi", location=name)
    case.issue.project.followings.create(runtime=runtime, history=1)
    result = Result(job=1, outcome="error", reason=reason).model_dump()
    case.runs_elsewhere.create(
        revision=runtime.revisions.create(name="2.0", position=0),
        environment=Environment.objects.create(project=runtime, name="local"),
        **{name: getattr(case, name) for name in ("reproducer", "epoch", "timeout")},
        outcome="error",
        result=result,
    )
    return runtime
