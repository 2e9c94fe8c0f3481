"""Holds a batch's lease: sends results in groups and heartbeats between them, from a thread of its own."""

import logging
import time
from collections import Counter, deque
from threading import Event, Thread
from typing import Self

from workers.api import Api, ApiError
from workers.confinement.launcher import secrets_mask
from workers.errors import CancelledError
from workers.protocol import Batch, BuildReport, Outcome, Progress, Result

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 0.5
MESSAGE_BYTES = 1_000_000  # roughly; servers limit the size of a request


class Lease:
    def __init__(self, api: Api, batch: Batch, cancelled: Event) -> None:
        """Sets `cancelled` when the lease is lost."""
        self.answered: dict[int, Outcome] = {}  # by job
        self._started = time.monotonic()
        self._api = api
        self._batch = batch
        self._cancelled = cancelled
        self._mask = secrets_mask(batch.environment)
        self._pending: deque[BuildReport | Result] = deque()
        self._ended = Event()
        self._thread = Thread(target=self._hold, name="allclose-lease", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def add(self, news: BuildReport | Result) -> None:
        if self._cancelled.is_set():  # whatever ended now may have been killed by us
            raise CancelledError
        if isinstance(news, Result):
            self.answered[news.job] = news.outcome
        self._pending.append(type(news)(**self._mask.data(news.model_dump())) if self._mask else news)

    def summary(self) -> str:
        batch, tally = self._batch, Counter[str](self.answered.values())
        tally["handed back"] = len(batch.jobs) - len(self.answered)
        outcomes = ", ".join(f"{times:,} {outcome}" for outcome, times in tally.most_common() if times)
        seconds = time.monotonic() - self._started
        return f"{batch.environment.name} at {batch.source.revision[:12]}: {outcomes} in {seconds:.1f} s"

    def _hold(self) -> None:
        try:
            self._send_until_finished()
        except CancelledError:
            logger.info("The tracker is out of reach, so the lease is left to run out.")
        except ApiError as error:
            logger.warning("%s", error)
        finally:
            if not self._ended.is_set() or self._pending:
                self._cancelled.set()

    def _send_until_finished(self) -> None:
        heartbeat_seconds = min(self._batch.lease_seconds / 4, 10)
        sent = time.monotonic()
        while True:
            ended = self._ended.wait(min(FLUSH_SECONDS, heartbeat_seconds))
            while ended or self._pending or time.monotonic() - sent >= heartbeat_seconds:
                progress = self._gather()
                progress.finished = ended and not self._pending
                sent = time.monotonic()
                if not self._api.report(self._batch.lease, progress, self._cancelled) or progress.finished:
                    return
                if not ended and len(progress.results) > len(self._pending):
                    break  # let a group gather, rather than chase single results

    def _gather(self) -> Progress:
        progress, size = Progress(), 0
        while self._pending and size < MESSAGE_BYTES:
            news = self._pending.popleft()
            size += 2 * len(news.log)
            if isinstance(news, BuildReport):
                progress.build = news
            else:
                progress.results.append(news)
                size += 1000 * (1 + len(news.outputs)) + 2 * len(news.test_diff)
                if news.findings and news.findings.minimal:
                    size += len(news.findings.minimal.bundle)
        return progress
