import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from django.conf import settings

from tracker.models import Environment, Project, Token
from workers.celery_worker import WorkerGroup
from workers.heartbeats import Heartbeats
from workers.runner import Runner
from workers.slots import local_slots


@contextmanager
def local_runner(
    api_url: str, project: Project | None = None, *, purpose: str = "", cache_bytes: int | None = None
) -> Iterator[Callable[[], None]]:
    """A runner in this process, which talks to the tracker as any other does.

    Gives a function that starts a Celery worker for each environment that has none yet, and has `Heartbeats` offer it.
    With Redis there is no local runner, and the function does nothing. This runner never leaves service, since no other
    would take its jobs: a sick machine's are inconclusive.
    """
    if settings.REDIS_URL:
        yield lambda: None
        return
    environments = (project.environments if project else Environment.objects).filter(retired=False)
    with ExitStack() as stack:
        token, secret = Token.issue(Token.Kind.RUNNER, project=project, purpose=purpose)
        stack.callback(token.delete)
        runner = Runner(api_url, secret, settings.HOME / "runner", socket.gethostname(), local_slots(), cache_bytes)
        workers, heartbeats = WorkerGroup(runner, settings.BROKER_URL), Heartbeats(runner)
        stack.callback(workers.stop)
        stack.enter_context(heartbeats)

        def serve_environments() -> None:
            found = list(environments.values_list("pk", "project__name", "name"))
            heartbeats.offer(f"{project_name}/{name}" for _, project_name, name in found)
            for environment_id, _, _ in found:
                workers.serve(environment_id)

        yield serve_environments
