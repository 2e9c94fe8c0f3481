"""What the runs of one case on one environment have shown, tallied by revision."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Seen(Enum):
    PASS = auto()  # a positive pass
    BUG = auto()  # a failure of the kind reported
    OTHER_FAILURE = auto()
    NOT_RUN = auto()  # skipped, unsupported, or a pass that checked less than before
    INCONCLUSIVE = auto()  # says nothing about the revision


class Observation(NamedTuple):
    position: int
    seen: Seen
    fresh: bool = True  # ran in a process of its own
    probe: bool = False  # made to find a revision, so it is no part of a streak
    extra_seconds: float = 0.0  # what it cost of the time budget
    seconds: float = 0.0
    control: bool = False  # its build is newer than the first pass, so it is of the same machine


@dataclass(slots=True)
class Tally:
    """The runs on one revision. Times are ordinals of observations."""

    latest: Seen = Seen.INCONCLUSIVE
    passes: int = 0
    failures: int = 0
    other_failures: int = 0
    streak: int = 0  # independent passes since any failure
    streak_seconds: float = 0.0
    misses: int = 0  # runs that did not show the bug, since one that did
    # The first failure is why this revision gets repeated, so only what follows it is a fair sample.
    repeat_failures: int = 0
    repeat_misses: int = 0
    failed_at: int = 0
    controlled_at: int = 0  # when it last failed as a control
    first_passed_at: int = 0
    last_passed_at: int = 0


class Evidence:
    def __init__(self, observations: Iterable[Observation] = ()) -> None:
        self.tallies: dict[int, Tally] = {}
        self.positions: list[int] = []  # with any run, ascending
        self.bad: list[int] = []  # that showed the bug, ascending
        self.head: int | None = None  # the newest position with more than inconclusive runs
        self.failures = 0
        self.misses = 0  # on bad revisions, each followed by a failure there or on a newer one
        self.extra_seconds = 0.0  # since the bug was last seen on a newer revision than before
        self.seconds_per_run = 0.0
        self.revisions_probed = 0
        self._clock = 0
        for observation in observations:
            self.record(observation)

    def at(self, position: int) -> Tally:
        return self.tallies.get(position) or Tally()

    def above(self, position: int) -> list[int]:
        return self.positions[bisect_right(self.positions, position) :]

    def below(self, position: int) -> list[int]:
        return self.positions[: bisect_left(self.positions, position)]

    def record(self, observation: Observation) -> None:
        """Add the next observation. They must come in the order in which they were made."""
        position, seen = observation.position, observation.seen
        if position not in self.tallies:
            self.tallies[position] = Tally()
            insort(self.positions, position)
            self.revisions_probed += observation.probe
        tally = self.tallies[position]
        tally.latest = seen
        self._clock += 1
        self.extra_seconds += observation.extra_seconds
        self.seconds_per_run = observation.extra_seconds or self.seconds_per_run
        if seen is Seen.INCONCLUSIVE:
            return
        if self.head is None or position > self.head:
            self.head = position
        if seen is Seen.BUG:
            self._record_failure(tally, observation)
            return
        tally.misses += 1
        if seen is Seen.PASS:
            tally.passes += 1
            if observation.fresh and not observation.probe:
                tally.streak += 1
                tally.streak_seconds += observation.seconds
            tally.first_passed_at = tally.first_passed_at or self._clock
            tally.last_passed_at = self._clock
        elif seen is Seen.OTHER_FAILURE:
            tally.other_failures += 1
            tally.streak, tally.streak_seconds = 0, 0.0

    def _record_failure(self, tally: Tally, observation: Observation) -> None:
        if not tally.failures:
            if not self.bad or observation.position > self.bad[-1]:
                self._supersede_newest_bad()
            insort(self.bad, observation.position)
        elif observation.fresh:
            tally.repeat_failures += 1
            tally.repeat_misses += tally.misses
        self.failures += 1
        self.misses += tally.misses
        tally.failures += 1
        tally.failed_at = self._clock
        tally.controlled_at = self._clock if observation.control else tally.controlled_at
        tally.misses, tally.streak, tally.streak_seconds = 0, 0, 0.0

    def _supersede_newest_bad(self) -> None:
        self.extra_seconds = 0.0
        if self.bad:
            superseded = self.tallies[self.bad[-1]]
            self.misses += superseded.misses
            superseded.misses = 0
