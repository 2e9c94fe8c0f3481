from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from tracker import retention
from tracker.github import duties
from tracker.github.client import Client
from tracker.models import Issue
from tracker.notifications import sending
from tracker.scheduling.loop import Loop
from tracker.scheduling.scheduler import STEP_SECONDS, Scheduler, poll_due_projects
from tracker.scheduling.signals import news
from tracker.service.http import http_server
from tracker.service.local_runner import local_runner
from tracker.sweeps.running import advance_sweeps
from tracker.trials.results import finish_trials


@contextmanager
def serving(host: str, port: int, cache_bytes: int | None = None, processes: int = 1) -> Iterator[str]:
    """Pages, API, scheduler and, without Redis, a runner. Gives the address."""
    with ExitStack() as stack:
        url = stack.enter_context(http_server(host, port, processes=processes))
        serve_environments = stack.enter_context(local_runner(url, cache_bytes=cache_bytes))
        stack.enter_context(scheduling(serve_environments))
        yield url


@contextmanager
def scheduling(before_dispatch: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Every loop that works in the background."""
    with ExitStack() as stack:
        scheduler = stack.enter_context(closing(Scheduler(before_dispatch=before_dispatch)))
        Issue.objects.filter(state=Issue.State.OPEN).mark_for_review()  # the rules may be newer than the last review
        reader, writer = stack.enter_context(Client()), stack.enter_context(Client())
        for loop in (
            Loop("scheduler", scheduler.step, STEP_SECONDS, news),
            Loop("poller", poll_due_projects, STEP_SECONDS),
            Loop("sweeps", advance_sweeps, 1.0),
            Loop("trials", finish_trials, 1.0),
            Loop("GitHub sync", duties.Poller(reader).step, duties.SECONDS_BETWEEN_STEPS),
            Loop("GitHub outbox", lambda: duties.send_step(writer), duties.SECONDS_BETWEEN_STEPS),
            Loop("webhook", sending.send_due, sending.SECONDS_BETWEEN_STEPS),
            Loop("pruning", retention.prune_as_configured, retention.SECONDS_BETWEEN_PRUNINGS),
        ):
            loop.start()
            stack.callback(loop.stop)
        yield
