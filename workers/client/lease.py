"""Holds a batch's lease: a thread sends the results in groups, and renews the lease while there are none."""

import logging
import time
from collections import Counter, deque
from threading import Event, Thread
from typing import Self

from workers.builds.watch import BuildWatch
from workers.client.api import Api, ApiError
from workers.protocol import Batch, BuildReport, Job, Outcome, Progress, Result
from workers.shared.errors import CancelledError
from workers.shared.masking import Mask

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 0.5
MESSAGE_BYTES = 1_000_000  # roughly; servers limit the size of a request


class Lease:
    def __init__(self, api: Api, batch: Batch, mask: Mask, cancelled: Event) -> None:
        """Sets `cancelled` when the lease is lost."""
        self.answered: dict[int, Outcome] = {}  # by job
        self.cut_off = False  # whether it was lost because the tracker was out of reach
        self.watch = BuildWatch(mask)
        self._started = self._renewed = time.monotonic()
        self._api = api
        self._batch = batch
        self._cancelled = cancelled
        self._mask = mask
        self._pending: deque[BuildReport | Result | Job] = deque()  # a job is here to be announced
        self._ended, self._urgent, self._announced = Event(), Event(), Event()
        self._thread = Thread(target=self._hold, name="allclose-lease", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._urgent.set()
        self._thread.join()

    def add(self, item: BuildReport | Result) -> None:
        if self._cancelled.is_set():  # whatever ended now may have been killed by us
            raise CancelledError
        if isinstance(item, Result):
            self.answered[item.job] = item.outcome
        self._pending.append(type(item)(**self._mask.data(item.model_dump())) if self._mask else item)

    def announce(self, job: Job) -> None:
        """Returns once the tracker has the results so far, and knows that this job is next."""
        self._announced.clear()
        self._pending.append(job)
        self._urgent.set()
        while not self._announced.wait(FLUSH_SECONDS):
            if self._cancelled.is_set():
                raise CancelledError

    def summary(self) -> str:
        batch, tally = self._batch, Counter[str](self.answered.values())
        tally["handed back"] = len(batch.jobs) - len(self.answered)
        outcomes = ", ".join(f"{times:,} {outcome}" for outcome, times in tally.most_common() if times)
        seconds = time.monotonic() - self._started
        return f"{batch.environment.name} at {batch.source.revision[:12]}: {outcomes} in {seconds:.1f} s"

    def _hold(self) -> None:
        handed_back = False
        try:
            handed_back = self._send_until_finished()
        except CancelledError:
            logger.info("The tracker is out of reach, so the lease is left to run out.")
        except ApiError as error:
            logger.warning("%s", error)
        finally:
            self.cut_off |= not handed_back and self._api.last_outage > self._renewed
            if not self._ended.is_set() or self._pending:
                self._cancelled.set()

    def _send_until_finished(self) -> bool:
        """False if the lease is lost."""
        renewal_seconds = min(self._batch.lease_seconds / 4, 10)
        sent = time.monotonic()
        while True:
            self._urgent.wait(min(FLUSH_SECONDS, renewal_seconds))
            self._urgent.clear()
            ended = self._ended.is_set()
            building = self.watch.news()
            while ended or building or self._pending or time.monotonic() - sent >= renewal_seconds:
                progress = self._gather()
                # Asked again, so that a build's end never comes later than its report.
                progress.building, building = building + self.watch.news(), []
                progress.finished = ended and not self._pending
                sent = time.monotonic()
                if not self._api.report(self._batch.lease, progress, self._cancelled):
                    self.cut_off = time.monotonic() - sent > self._batch.lease_seconds / 2  # the tracker stalled
                    return False
                if progress.finished:
                    return True
                self._renewed = time.monotonic()
                if progress.starting is not None:
                    self._announced.set()
                if not ended and len(progress.results) > len(self._pending):
                    break  # let a group gather, rather than chase single results

    def _gather(self) -> Progress:
        progress, size = Progress(), 0
        while self._pending and size < MESSAGE_BYTES:
            item = self._pending.popleft()
            if isinstance(item, Job):
                progress.starting = item.id
                continue
            size += 2 * len(item.log)
            if isinstance(item, BuildReport):
                progress.build = item
            else:
                progress.results.append(item)
                size += 1000 * (1 + len(item.outputs)) + 2 * len(item.test_diff)
                if item.findings and item.findings.minimal:
                    size += len(item.findings.minimal.bundle)
        return progress
