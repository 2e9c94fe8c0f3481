"""Says what an issue's queued runs wait for. That changes by the second, so it is worked out when it is shown."""

from collections import defaultdict
from collections.abc import Iterable

from django.conf import settings

from tracker.jobs.building import distinct, under_way
from tracker.jobs.fleet import Queue, queues
from tracker.models import Blocker, Job, LiveBuild, Project
from tracker.review.blockers import WAIT


def explain_waits(project: Project, blockers: Iterable[Blocker]) -> None:
    """Changes the action of each that waits for a build or a runner. They are then to be shown, and never saved."""
    if not (waiting := [blocker for blocker in blockers if blocker.action == WAIT]):
        return
    by_environment: dict[object, Queue] = {queue.environment.pk: queue for queue in queues(project)}
    builds, due = distinct(under_way()), defaultdict[object, set[int]](set)
    if builds:
        jobs = Job.objects.filter(environment__project=project).exclude(case=None)
        for case, environment, revision in jobs.values_list("case", "environment", "revision").distinct():
            due[case, environment].add(revision)
    for blocker in waiting:
        if queue := by_environment.get(blocker.environment_id):
            blocker.action = _action(queue, builds, due[blocker.case_id, blocker.environment_id])


def _action(queue: Queue, builds: list[LiveBuild], revisions: set[int]) -> str:
    environment, project = queue.environment, queue.environment.project
    runners = {offer.runner_id for offer in queue.offers}
    there = [build for build in builds if build.environment == environment or build.runner_id in runners]
    if own := [build for build in there if build.lease and build.lease.revision_id in revisions]:
        return f"Waiting for {_words(own[0], project)}."
    if there:
        return f"The runs are queued behind {_words(there[0], project)}."
    if queue.slots or queue.running:
        return WAIT
    if queue.offers:
        return f"The runs are queued, but no runner of {environment} is in service. `allclose doctor` says why."
    if settings.REDIS_URL:
        return f"The runs are queued, but have no runner. Start one with `allclose runner {project}/{environment}`."
    return f"The runs are queued. Start them with `allclose verify {project}` or `allclose serve`."


def _words(build: LiveBuild, project: Project) -> str:
    name = build if build.environment.project == project else f"{build.environment.project} {build}"
    held_up = f", which is {build.activity}" if build.is_waiting else ""
    return f"the {build.noun} of {name}{held_up}: {build.timing}"
