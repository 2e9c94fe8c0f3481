from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from workers.protocol import FAILURES, Outcome


class Tally(NamedTuple):
    passed: int = 0
    failed: int = 0
    unsupported: int = 0
    inconclusive: int = 0

    @property
    def tests(self) -> int:
        return sum(self)

    @property
    def percent(self) -> float | None:
        """Of the tests that gave an answer, those that pass."""
        answered = self.tests - self.inconclusive
        return 100 * self.passed / answered if answered else None

    def __str__(self) -> str:
        return ", ".join(f"{number:,} {word}" for word, number in self._asdict().items() if number) or "no test ran"


def tally_of(outcomes: Iterable[str]) -> Tally:
    counts = Counter(outcomes)
    answers = counts[Outcome.PASS], sum(counts[each] for each in FAILURES), counts[Outcome.UNSUPPORTED]
    return Tally(*answers, counts.total() - sum(answers))
