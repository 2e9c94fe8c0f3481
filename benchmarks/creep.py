"""How often the search for creeping errors is wrong, on seeded, made-up histories.

    python -m benchmarks.creep [--histories 500]

A history has one run on each of 10 to 300 revisions, and a streak of 60 more on one of them. Each run's share of the
tolerance is its revision's true share times the noise of a seed. A revision on which a run fails is left out.
"""

import argparse
import math
import random
from collections.abc import Callable, Iterator

from tracker.policy.creep import FEWEST_SEEDS, Creep, Use, creep_of

Noise = Callable[[random.Random], float]
Shape = Callable[[int, int, int], float]  # of the position, the position of the change, and the newest

NOISES: dict[str, Noise] = {  # each has a median of 1
    "none": lambda chance: 1.0,
    "10%": lambda chance: chance.lognormvariate(0, 0.1),
    "30%": lambda chance: chance.lognormvariate(0, 0.3),
    "heavy tail": lambda chance: chance.paretovariate(2) / math.sqrt(2),  # as a relative error near zero has
    "whole ULPs": lambda chance: chance.choices([0.0, 1.0, 2.0], [3, 6, 1])[0],
}
STEADY: dict[str, Shape] = {
    "always 0.3": lambda at, change, last: 0.3,
    "always 0.8": lambda at, change, last: 0.8,
    "falls from 0.8 to 0.4": lambda at, change, last: 0.8 if at < change else 0.4,
}
GROWING: dict[str, Shape] = {
    "steps from 0.05 to 0.5": lambda at, change, last: 0.05 if at < change else 0.5,
    "steps from 0.35 to 0.7": lambda at, change, last: 0.35 if at < change else 0.7,
    "drifts from 0.1 to 0.7": lambda at, change, last: 0.1 + 0.6 * at / last,
}


def outcomes(shape: Shape, noise: Noise, histories: int) -> Iterator[tuple[Creep | None, int]]:
    """What was found in each history, and where its change is."""
    chance = random.Random(0)
    for _ in range(histories):
        revisions = round(10 * 30 ** chance.random())
        change, streak_at = chance.randint(3, revisions - 3), chance.randrange(revisions)
        uses = []
        for at in range(revisions):
            shares = [shape(at, change, revisions - 1) * noise(chance) for _ in range(1 + 60 * (at == streak_at))]
            uses += [Use(at, share) for share in shares if max(shares) <= 1]
        yield creep_of(uses, FEWEST_SEEDS), change


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--histories", type=int, default=500, help="of each kind")
    histories = parser.parse_args().histories

    def row(label: str, shape: Shape, share: Callable[[list[tuple[Creep | None, int]]], float]) -> None:
        print(f"{label:<40}", *(f"{share(list(outcomes(shape, each, histories))):>11.1%}" for each in NOISES.values()))

    def listed(found: list[tuple[Creep | None, int]]) -> float:
        return sum(creep is not None for creep, _ in found) / len(found)

    def misplaced(found: list[tuple[Creep | None, int]]) -> float:
        wrong = [
            not creep.step[0].last < change <= creep.step[1].first
            for creep, change in found
            if creep and creep.is_sharp
        ]
        return sum(wrong) / len(found)

    print(f"{'Noise of the seed':<40}", *(f"{name:>11}" for name in NOISES))
    for name, shape in STEADY.items():
        row(f"False alarms: {name}", shape, listed)
    for name, shape in GROWING.items():
        row(f"Missed: {name}", shape, lambda found: 1 - listed(found))
    for name, shape in list(GROWING.items())[:2]:
        row(f"Named wrongly: {name}", shape, misplaced)


if __name__ == "__main__":
    main()
