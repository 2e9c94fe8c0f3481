"""Whether the share of its tolerance that a passing case uses has grown over revisions, by more than seeds explain.

The runs are split where the mean of the share's logarithm changes most, and each part is split again, for as long as
the change stands out from the differences between neighbouring runs. `python -m benchmarks.creep` measures how often
that is wrong.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

FLOOR = 0.1  # added to each share, so that tiny ones are all alike
LEAST_GROWTH = 1.25
LEAST_ROOM_LOST = 0.25  # of what lay between the earlier share and the limit
LEAST_STEP = math.log(1.05)
STANDS_OUT = 4.5  # standard errors; more are asked of few runs
FEWEST_RUNS = 4
FEWEST_SEEDS = 3  # that make a level. A model's inputs are fixed, so one run does


class Use(NamedTuple):
    """A passing run."""

    position: int
    share: float


class Level(NamedTuple):
    """Revisions in a row on which a case uses about the same share."""

    first: int
    last: int
    share: float  # the median
    least: float
    most: float


class Creep(NamedTuple):
    before: Level  # the lowest
    now: Level
    step: tuple[Level, Level]  # the largest rise between the two

    @property
    def is_sharp(self) -> bool:
        """Every run after the step is worse than any before it, so seeds have not blurred where it lies."""
        return self.step[0].most < self.step[1].least

    @property
    def is_gradual(self) -> bool:
        """No one step makes up most of it."""
        return 3 * (self.step[1].share - self.step[0].share) < 2 * (self.now.share - self.before.share)


def creep_of(uses: Sequence[Use], fewest: int) -> Creep | None:
    """`uses` are of one test on one environment, by position. A level takes `fewest` runs."""
    if len(uses) < FEWEST_RUNS:
        return None
    cuts = [0, *_cuts(uses, fewest), len(uses)]
    levels = [_level(uses[start:end]) for start, end in pairwise(cuts)]
    lowest = min(reversed(range(len(levels))), key=lambda index: levels[index].share)
    before, now = levels[lowest], levels[-1]
    if now.share < LEAST_GROWTH * before.share or now.share - before.share < LEAST_ROOM_LOST * (1 - before.share):
        return None
    return Creep(before, now, max(pairwise(levels[lowest:]), key=lambda step: step[1].share - step[0].share))


def _level(uses: Sequence[Use]) -> Level:
    shares = [each.share for each in uses]
    return Level(uses[0].position, uses[-1].position, median(shares), min(shares), max(shares))


def _cuts(uses: Sequence[Use], fewest: int) -> list[int]:
    """The indexes at which a new level starts."""
    logs = [math.log(each.share + FLOOR) for each in uses]
    sums = [0.0, *accumulate(logs)]
    jumps = [0.0, *((after - before) ** 2 for before, after in pairwise(logs))]
    all_jumps, free = math.fsum(jumps), len(uses) - 2
    cuts, parts = [], [(0, len(uses))]
    while parts:
        start, end = parts.pop()
        best, cut, step = 0.0, 0, 0.0
        for at in range(start + fewest, end - fewest + 1):
            if uses[at].position != uses[at - 1].position:
                change = abs((sums[end] - sums[at]) / (end - at) - (sums[at] - sums[start]) / (at - start))
                if (weight := change * math.sqrt((at - start) * (end - at) / (end - start))) > best:
                    best, cut, step = weight, at, change
        # Neighbours differ by noise alone, but for those at the cut.
        noise = math.sqrt(max(all_jumps - jumps[cut], 0.0) / (2 * free))
        if step >= LEAST_STEP and best > STANDS_OUT * (1 + 6 / free) * noise:
            cuts.append(cut)
            parts += [(start, cut), (cut, end)]
    return sorted(cuts)
