"""A runner's slots: which are free, and which are out of service for an environment."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Condition, Event

from workers.errors import CancelledError
from workers.slots import Slot

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ailment:
    reason: str
    probe: Callable[[], str]  # gives the reason anew, or "" once the machine is well
    whole_machine: bool = False


class Pool:
    def __init__(self, slots: list[Slot]) -> None:
        self.slots = slots
        self.changed = Event()  # set when a slot leaves service or returns
        self._free = list(slots)
        self._ailments: dict[tuple[int, Slot], Ailment] = {}
        self._condition = Condition()

    @contextmanager
    def take(self, environment_id: int, cancelled: Event) -> Iterator[Slot]:
        with self._condition:
            while not (usable := [slot for slot in self._free if (environment_id, slot) not in self._ailments]):
                if cancelled.is_set() or not self.serves(environment_id):
                    raise CancelledError
                self._condition.wait(0.05)
            self._free.remove(usable[0])
        try:
            yield usable[0]
        finally:
            with self._condition:
                self._free.append(usable[0])
                self._condition.notify_all()

    def serves(self, environment_id: int) -> bool:
        return any((environment_id, slot) not in self._ailments for slot in self.slots)

    def out_of_service(self) -> dict[int, str]:
        """The environments that have no working slot left, with a reason."""
        with self._condition:
            return {key: ailment.reason for (key, _), ailment in self._ailments.items() if not self.serves(key)}

    def withdraw(self, environment_id: int, slot: Slot | None, ailment: Ailment) -> None:
        slots = self.slots if slot is None or ailment.whole_machine else [slot]
        with self._condition:
            self._ailments |= {(environment_id, each): ailment for each in slots}
        self.changed.set()

    def probe_again(self) -> None:
        with self._condition:
            ailments = set(self._ailments.values())
        for cured in (ailment for ailment in ailments if not ailment.probe()):
            with self._condition:
                self._ailments = {key: ailment for key, ailment in self._ailments.items() if ailment is not cured}
            logger.info("Back in service. This no longer holds: %s", cured.reason)
            self.changed.set()
