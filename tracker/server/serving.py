"""What `allclose serve` and `allclose scheduler` keep running: the HTTP server, the loops, and the local runner."""

import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from django.conf import settings

from tracker.integrations import notifications
from tracker.integrations.github import bulk, polling
from tracker.integrations.github.client import Client
from tracker.investigations.changes.running import advance_comparisons
from tracker.investigations.runtimes import planning
from tracker.investigations.sweeps import advance_sweeps
from tracker.investigations.trials import advance_trials
from tracker.jobs.polling import Poller
from tracker.jobs.problems import end_backoffs
from tracker.jobs.queue import wakeup
from tracker.jobs.turns import in_turn
from tracker.models import Environment, Issue, Project, Token
from tracker.ops import retention
from tracker.server.http import http_server
from tracker.server.scheduler import STEP_SECONDS, Loop, Scheduler
from workers.client.celery_worker import WorkerGroup
from workers.client.runner import Runner
from workers.client.service import Heartbeats
from workers.machine.slots import local_slots


@contextmanager
def serving(host: str, port: int, cache_bytes: int | None = None, processes: int = 1) -> Iterator[str]:
    """Runs the pages, the API, the scheduler and, without Redis, a runner. Gives the address."""
    with (
        http_server(host, port, processes=processes) as url,
        local_runner(url, cache_bytes=cache_bytes) as serve_environments,
        scheduling(serve_environments),
    ):
        yield url


@contextmanager
def scheduling(before_dispatch: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Runs every loop that works in the background. Those that do not claim their work take turns among schedulers."""
    with ExitStack() as stack:
        scheduler = stack.enter_context(closing(Scheduler(before_dispatch=before_dispatch)))
        Issue.objects.filter(state=Issue.State.OPEN).mark_for_review()  # the rules may be newer than the last review
        end_backoffs()
        polling.forget_errors_if_off()
        poller = stack.enter_context(closing(Poller()))
        reader, writer, importer, checker = (stack.enter_context(Client()) for _ in range(4))
        read_pulls = in_turn("pulls", lambda: polling.pulls_step(checker))
        for loop in (
            Loop("scheduler", scheduler.step, STEP_SECONDS, wakeup),
            Loop("poller", poller.step, STEP_SECONDS),
            Loop("sweep loop", in_turn("sweeps", advance_sweeps), 1.0),
            Loop("try loop", advance_trials, 1.0),
            Loop("comparison loop", advance_comparisons, 1.0),
            Loop("runtime loop", in_turn("runtimes", planning.advance_runtimes), planning.SECONDS_BETWEEN_STEPS),
            Loop("GitHub sync", in_turn("github-sync", polling.Poller(reader).step), polling.SECONDS_BETWEEN_STEPS),
            Loop("pull request loop", read_pulls, polling.SECONDS_BETWEEN_STEPS),
            Loop("GitHub outbox", lambda: polling.send_step(writer), polling.SECONDS_BETWEEN_STEPS),
            Loop("GitHub import", lambda: bulk.advance_due(importer), bulk.SECONDS_BETWEEN_STEPS),
            Loop("webhook sender", notifications.send_due, notifications.SECONDS_BETWEEN_STEPS),
            Loop("pruning", in_turn("pruning", retention.prune_as_configured), retention.SECONDS_BETWEEN_PRUNINGS),
        ):
            loop.start()
            stack.callback(loop.stop)
        yield


@contextmanager
def local_runner(
    api_url: str, project: Project | None = None, *, purpose: str = "", cache_bytes: int | None = None
) -> Iterator[Callable[[], None]]:
    """A runner in this process, which talks to the tracker as any other does.

    Gives a function that starts a Celery worker for each environment that has none yet, and has `Heartbeats` offer it.
    With Redis there is no local runner, and the function does nothing. This runner never leaves service, since no other
    would take its jobs: on a faulty machine they are inconclusive.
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
