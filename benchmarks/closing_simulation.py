"""Drive the real closing policy through seeded, made-up histories, and count its mistakes.

    python benchmarks/closing_simulation.py [--histories 10000] [--commits 200] [--seed 0]

A history is one case on one environment. Commits arrive one at a time or in bursts, of which only the last is tested
unasked, and one in twenty does not build. The case is tracked from its first failure, and the history ends when the
issue closes. Exits 1 if a target is missed.
"""

import argparse
import math
import random
import statistics
import sys
from bisect import insort
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from tracker.policy.assessment import assess
from tracker.policy.closing import CaseFacts, IssueFacts, Trial, decide
from tracker.policy.evidence import Evidence, Observation, Seen
from tracker.policy.terms import PROBES, ROUTINE, Purpose, Setting, Span, Want

KINDS = ("steady, fixed", "steady, never fixed", "flaky, fixed", "flaky, never fixed")
SECONDS_PER_RUN = 0.5


@dataclass
class World:
    """The truth, which the policy sees only through runs."""

    kind: str
    rng: random.Random
    commits: int
    failure_rate: float
    broken_at: int
    fixed_at: int | None
    tracked_at: int
    unbuildable: set[int]
    hidden: dict[int, Seen]  # revisions on which another error or a skip hides the answer
    machine_changes_at: int | None  # from then on nothing fails, on any revision

    def run(self, position: int, tip: int) -> Seen:
        if position in self.unbuildable:
            return Seen.INCONCLUSIVE
        if position in self.hidden:
            return self.hidden[position]
        masked = self.machine_changes_at is not None and tip >= self.machine_changes_at
        return (
            Seen.BUG if self.has_bug(position) and not masked and self.rng.random() < self.failure_rate else Seen.PASS
        )

    def has_bug(self, position: int) -> bool:
        return position >= self.broken_at and (self.fixed_at is None or position < self.fixed_at)

    def neighbours_run(self) -> bool:
        assert self.fixed_at is not None
        return {self.fixed_at - 1, self.fixed_at}.isdisjoint(self.unbuildable | self.hidden.keys())


def make_world(number: int, seed: int, commits: int) -> World:
    rng = random.Random(f"{seed}/{number}")
    kind = KINDS[number % len(KINDS)]
    flaky, fixed = kind.startswith("flaky"), "never" not in kind
    tracked_at = rng.randrange(commits // 10, commits // 2)
    unbuildable: set[int] = set()
    hidden: dict[int, Seen] = {}
    for start in range(commits - 4):
        stretch = range(start, start + rng.randint(1, 3))
        if rng.random() < 0.025:
            unbuildable.update(stretch)
        elif rng.random() < 0.01:
            hidden.update(dict.fromkeys(stretch, rng.choice([Seen.OTHER_FAILURE, Seen.NOT_RUN])))
    unbuildable.discard(tracked_at)
    hidden.pop(tracked_at, None)
    return World(
        kind,
        rng,
        commits,
        # Log-uniform, so that the hard, rare flakes are common.
        failure_rate=math.exp(rng.uniform(math.log(0.02), math.log(0.9))) if flaky else 1.0,
        broken_at=rng.choice([0, rng.randrange(tracked_at + 1)]),
        fixed_at=rng.randrange(tracked_at + 1, commits) if fixed else None,
        tracked_at=tracked_at,
        unbuildable=unbuildable,
        hidden=hidden,
        machine_changes_at=rng.randrange(tracked_at + 1, commits) if not fixed and rng.random() < 0.2 else None,
    )


@dataclass
class Story:
    """What the policy did in one world."""

    world: World
    evidence: Evidence = field(default_factory=Evidence)
    built: list[int] = field(default_factory=list)
    found_unbuildable: set[int] = field(default_factory=set)
    runs: Counter[Purpose] = field(default_factory=Counter)
    runs_since_fix: int = 0  # bisection aside
    closed_at: int | None = None
    named: Span | None = None

    def play(self) -> None:
        world, tip = self.world, self.world.tracked_at
        self.built.append(tip)
        self.evidence.record(Observation(tip, Seen.BUG, fresh=False))
        while True:
            self.settle(tip)
            if self.named or tip == world.commits - 1:
                return
            tip = min(tip + world.rng.choice([1, 1, 1, 2, 5, 12]), world.commits - 1)

    def settle(self, tip: int) -> None:
        while True:
            setting = Setting(tip, self.built, self.found_unbuildable, known_bad=self.world.tracked_at)
            assessment = assess(self.evidence, setting)
            trial = Trial(0, assessment, has_failed=True, newest_failure=self.evidence.bad[-1])
            decision = decide(IssueFacts([CaseFacts(0, [trial])]))
            if decision.fixed:
                self.closed_at, self.named = assessment.head, decision.fixed
                return
            want = assessment.tip_run or (decision.closing_runs and assessment.closing_run) or assessment.wanted
            if not want:
                return
            self.make(want, tip)

    def make(self, want: Want, tip: int) -> None:
        if want.position in self.world.unbuildable:
            self.found_unbuildable.add(want.position)
        elif want.position not in self.evidence.tallies:
            insort(self.built, want.position)
        routine, probe = want.purpose in ROUTINE, want.purpose in PROBES
        for _ in range(want.runs):
            seen = self.world.run(want.position, tip)
            self.evidence.record(
                Observation(want.position, seen, not routine, probe, 0 if routine else SECONDS_PER_RUN)
            )
        self.runs[want.purpose] += want.runs
        # Each new commit gets its one run whether or not a fix is being checked.
        if self.world.fixed_at is not None and tip >= self.world.fixed_at and not (probe or routine):
            self.runs_since_fix += want.runs


@dataclass(frozen=True)
class Score:
    kind: str
    closed: bool
    wrongly: bool
    nameable: bool
    named_rightly: bool
    runs_to_close: int
    runs: int
    builds: int


def score(number: int, seed: int, commits: int) -> Score:
    story = Story(make_world(number, seed, commits))
    story.play()
    world = story.world
    closed = story.closed_at is not None
    return Score(
        world.kind,
        closed,
        wrongly=story.closed_at is not None and world.has_bug(story.closed_at),
        nameable=closed and world.fixed_at is not None and world.neighbours_run(),
        named_rightly=story.named == (world.fixed_at, world.fixed_at),
        runs_to_close=story.runs_since_fix + 1,  # and the first pass
        runs=story.runs.total(),
        builds=len(story.built) + len(story.found_unbuildable),
    )


def targets(scores: list[Score]) -> list[tuple[str, str, bool]]:
    steady_fixed, steady_open, flaky_fixed, flaky_open = ([s for s in scores if s.kind == kind] for kind in KINDS)

    def share(label: str, flags: list[bool], least: float = 0, most: float = 1) -> tuple[str, str, bool]:
        return label, f"{sum(flags)} of {len(flags)}", least <= sum(flags) / len(flags) <= most

    most_runs = max(s.runs_to_close for s in steady_fixed if s.closed)
    return [
        share("Wrong closes, steady cases", [s.wrongly for s in steady_fixed + steady_open], most=0),
        share("Wrong closes, never-fixed flaky cases", [s.wrongly for s in flaky_open], most=0.001),
        share("Closed before the fix, flaky cases", [s.wrongly for s in flaky_fixed], most=0.001),
        share("Steady fixes closed", [s.closed for s in steady_fixed], least=0.99),
        share("Flaky fixes closed", [s.closed and not s.wrongly for s in flaky_fixed], least=0.99),
        ("Most runs to close a steady fix, bisection aside", str(most_runs), most_runs <= 25),
        share("Steady fixes named rightly", [s.named_rightly for s in steady_fixed if s.nameable], least=1),
        share("Flaky fixes named rightly", [s.named_rightly for s in flaky_fixed if s.nameable], least=0.99),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=10_000)
    parser.add_argument("--commits", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        play = partial(score, seed=options.seed, commits=options.commits)
        scores = list(pool.map(play, range(options.histories), chunksize=50))
    results = targets(scores)
    for label, figure, met in results:
        print(f"{label:<50} {figure:>16}  {'ok' if met else 'MISSED'}")
    for kind in KINDS:
        runs = statistics.median(s.runs for s in scores if s.kind == kind)
        builds = statistics.median(s.builds for s in scores if s.kind == kind)
        print(f"Median spent on a history, {kind}: {runs:.0f} runs, {builds:.0f} builds")
    return 0 if all(met for _, _, met in results) else 1


if __name__ == "__main__":
    sys.exit(main())
