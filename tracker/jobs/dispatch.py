"""Telling runners, through Celery, that an environment has work. A lost message only costs a short wait.

Any runner may take a message from the environment's queue, and then leave the jobs to a better placed one. So each
idle runner that should claim also gets a message in a queue of its own.
"""

import logging
import time
from collections import Counter
from dataclasses import dataclass

from django.db.models import Count, Max, QuerySet
from kombu.exceptions import OperationalError

from tracker.jobs.placement import Placement
from tracker.models import Environment, Job
from workers.protocol import WORK_TASK, queue_name, runner_queue_name
from workers.shared.broker import check_before_starting, describe_failure, make_app

log = logging.getLogger(__name__)

FIRST_REMINDER_SECONDS = 1.0
LAST_REMINDER_SECONDS = 60.0
MOST_MESSAGES = 8  # at once for one environment; each message makes one free slot claim a batch


@dataclass
class Sent:
    """The last announcement of one environment's queue."""

    queue: tuple[int, int, int]  # its length, its newest job, and how many runners are too busy building to claim
    wakings: Counter[str]
    at: float
    wait: float


class Dispatcher:
    def __init__(self, broker_url: str) -> None:
        check_before_starting(broker_url)
        self._app = make_app(broker_url)
        self._sent: dict[int, Sent] = {}

    def announce(self, jobs: QuerySet[Job]) -> None:
        """Announce each queue that has changed, and remind, ever more rarely, of each that has not."""
        waiting = jobs.filter(lease=None)
        sizes = {"length": Count("pk"), "newest": Max("pk"), "revisions": Count("revision", distinct=True)}
        queues = {pk: rest for pk, *rest in waiting.values_list("environment").order_by().annotate(**sizes)}
        for environment in Environment.objects.filter(pk__in=queues).select_related("project"):
            length, newest, revisions = queues[environment.pk]
            placement = Placement(environment)
            queue = length, newest, placement.builders
            wakings = placement.wakings(waiting.filter(environment=environment))
            last = self._sent.get(environment.pk)
            if last is None or last.queue != queue:
                wait = FIRST_REMINDER_SECONDS
            elif time.monotonic() - last.at >= last.wait:
                wait = min(2 * last.wait, LAST_REMINDER_SECONDS)
            else:
                self._send(environment.pk, 0, wakings - last.wakings)
                last.wakings = wakings
                continue
            self._sent[environment.pk] = Sent(queue, wakings, time.monotonic(), wait)
            self._send(environment.pk, min(revisions, MOST_MESSAGES), wakings)

    def close(self) -> None:
        self._app.close()

    def _send(self, environment: int, to_any: int, wakings: Counter[str]) -> None:
        queues = [runner_queue_name(environment, runner) for runner in wakings.elements()]
        try:
            for queue in queues + [queue_name(environment)] * to_any:
                self._app.send_task(WORK_TASK, args=[environment], queue=queue, retry=False)
        except OperationalError as error:
            log.warning("The broker cannot be reached, so jobs wait: %s", describe_failure(error))
