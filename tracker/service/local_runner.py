import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.conf import settings

from tracker.models import Environment, Project, Token
from workers.celery_worker import WorkerGroup
from workers.runner import Runner


@contextmanager
def local_runner(
    api_url: str, project: Project | None = None, *, requested_only: bool = False, cache_bytes: int | None = None
) -> Iterator[Callable[[], None]]:
    """A runner in this process, which talks to the tracker as any other does.

    Gives a function that starts a Celery worker for each environment that has none yet. With Redis there is no local
    runner, and the function does nothing.
    """
    if settings.REDIS_URL:
        yield lambda: None
        return
    token, secret = Token.issue(Token.Kind.RUNNER, project=project, requested_only=requested_only)
    slots = int(os.environ.get("ALLCLOSE_SLOTS") or 1)
    runner = Runner(api_url, secret, settings.HOME / "runner", socket.gethostname(), slots, cache_bytes=cache_bytes)
    workers = WorkerGroup(runner, settings.BROKER_URL)
    environments = project.environments.all() if project else Environment.objects.all()

    def serve_environments() -> None:
        for environment_id in environments.filter(retired=False).values_list("pk", flat=True):
            workers.serve(environment_id)

    try:
        yield serve_environments
    finally:
        runner.stop()
        workers.stop()
        token.delete()
