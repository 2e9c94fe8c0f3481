"""Polling each project in a thread of its own, so that a source that fails or hangs holds up no other."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import timedelta

from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.utils import timezone

from tracker.base.errors import UserError
from tracker.base.home import naming_a_full_disk
from tracker.jobs.queue import retry_stalled, wakeup
from tracker.jobs.revisions import poll
from tracker.models import Blocker, CaseStatus, Project

log = logging.getLogger(__name__)

RETRY_AFTER = timedelta(hours=1)
MOST_AT_ONCE = 4  # since each takes a database connection
SECONDS_IN_TURN = 2.0  # after which a poll no longer counts towards those
SECONDS_AFTER_FAULT = 10.0
SLOW_SECONDS = 120.0
SLOW = "The poll has gone on for over two minutes. The source may hang."
SECONDS_TO_STOP = 3.0

_slow: dict[int, "_Poll"] = {}  # by project: those that `poll_unless_slow` has stopped waiting for


class _Poll(threading.Thread):
    """A daemon, unlike a pool's threads, so that a source that hangs cannot keep the process from stopping."""

    def __init__(self, project: Project, work: Callable[[Project], None]) -> None:
        super().__init__(name=f"poll of {project}", daemon=True)
        self.error: Exception | None = None
        self.is_slow = False
        self._project, self._work, self._began = project, work, time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def run(self) -> None:
        try:
            self._work(self._project)
        except Exception as error:
            self.error = error
        finally:
            connection.close()


class Poller:
    """Each step starts the polls that are due."""

    def __init__(self) -> None:
        self._polls: dict[int, _Poll] = {}  # the last of each project

    def step(self) -> None:
        now = timezone.now()
        for project in sorted(Project.objects.all(), key=lambda each: each.polled_at or each.created_at):
            last = self._polls.get(project.pk)
            if last and last.is_alive():
                if last.seconds > SLOW_SECONDS and not last.is_slow:
                    last.is_slow = True
                    Project.objects.filter(pk=project.pk).update(poll_error=SLOW)
            elif project.polled_at and (now - project.polled_at).total_seconds() < project.poll_seconds:
                continue
            # A review that misses a commit keeps making a poll due, even one that fails.
            elif self._has_room() and not (last and last.error and last.seconds < SECONDS_AFTER_FAULT):
                self._start(project)

    def close(self) -> None:
        deadline = time.monotonic() + SECONDS_TO_STOP
        for each in list(self._polls.values()):
            each.join(max(0, deadline - time.monotonic()))

    def _start(self, project: Project) -> None:
        """Unless another scheduler has started it since the project was read."""
        if Project.objects.filter(pk=project.pk, polled_at=project.polled_at).update(polled_at=timezone.now()):
            self._polls[project.pk] = _Poll(project, _scheduled_poll)
            self._polls[project.pk].start()

    def _has_room(self) -> bool:
        return sum(each.is_alive() and each.seconds < SECONDS_IN_TURN for each in self._polls.values()) < MOST_AT_ONCE


def poll_unless_slow(project: Project) -> None:
    """Poll now, for a thread that serves every project. A slow poll is left to go on, and is not waited for twice."""
    if project.pk in _slow and _slow[project.pk].is_alive():
        raise UserError(SLOW)
    thread = _Poll(project, poll)
    thread.start()
    thread.join(SLOW_SECONDS)
    if thread.is_alive():
        _slow[project.pk] = thread
        raise UserError(SLOW)
    if thread.error:
        raise thread.error


def _scheduled_poll(project: Project) -> None:
    try:
        try:
            poll(project)
        finally:
            _retry_what_waits(project)
    except Exception as error:
        cause = naming_a_full_disk(str(error).partition("\n")[0], error)
        if cause != project.poll_error:
            is_foreseen = isinstance(error.__cause__, UserError | OSError) or isinstance(error, DatabaseError)
            log.warning("%s: %s", project, cause, exc_info=not is_foreseen)
        raise


def _retry_what_waits(project: Project) -> None:
    statuses = CaseStatus.objects.filter(environment__project=project)
    with transaction.atomic():
        if Project.objects.select_for_update(no_key=True).filter(pk=project.pk).first():  # or two polls would both
            retry_stalled(statuses, last_tried_before=timezone.now() - RETRY_AFTER)
    # Time alone can clear these: a new day brings a new build budget, a runner may have gone, a reference is retried.
    waiting = Blocker.objects.filter(reason__in=["awaiting_builds", "untested", "behind", "checking", "no_reference"])
    project.issues.filter(pk__in=waiting.values("issue")).mark_for_review(routine=True)
    wakeup.set()
