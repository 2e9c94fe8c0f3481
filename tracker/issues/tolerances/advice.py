"""A case's tolerance advice, in the words that the page, the API and the command line all use."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tracker.base.criteria import written_outputs
from tracker.base.text import count
from tracker.issues.tolerances.creeping import Creeping, creeping_of
from tracker.issues.tolerances.samples import samples_of
from tracker.models import Case, Issue
from tracker.policy.advice import Advice, Option, Tally, Verdict, advise
from tracker.policy.health import Health, Sample, sort_by_health, under_the_newest_test
from tracker.policy.tolerance import Tolerance, would_pass
from workers.protocol import Figures, ReproducerKind

FEW_SEEDS = 20
REASONS = {Verdict.LOOSEN: "healthy runs fail by rounding", Verdict.TIGHTEN: "the bug slips through"}
LEFT_OUT = {
    Health.LOOSENED: "of a loosened or changed test that might miss the bug",
    Health.LUCKY: "that may have missed the bug by luck",
    Health.OTHER: "of revisions that fail in another way",
}


class Basis(NamedTuple):
    runs: int
    seeds: int
    environments: int
    revisions: int
    failed_by_rounding: int

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Basis":
        kinds = (len({getattr(each, name) for each in samples}) for name in ("seed", "environment", "position"))
        seeds, environments, revisions = kinds
        return cls(len(samples), seeds, environments, revisions, sum(each.found.is_rounding for each in samples))


class Row(NamedTuple):
    """One tolerance, and how the runs would end at it."""

    label: str
    limits: str
    healthy: str
    bug: str
    option: Option


@dataclass(frozen=True)
class CaseAdvice:
    case: Case
    advice: Advice
    samples: dict[Health, list[Sample]]
    is_of_all_runs: bool
    creeping: list[Creeping]

    @property
    def healthy(self) -> Basis:
        return Basis.of(self.samples[Health.HEALTHY])

    @property
    def bug(self) -> Basis:
        return Basis.of(self.samples[Health.BUG])

    @property
    def summary(self) -> str:
        verdict, now, tightest, advised = self.advice
        if verdict is Verdict.UNKNOWN or tightest is None:
            return self._why_unknown()
        failing, slipping = _of(now.healthy.fails, now.healthy, "healthy run"), _of(now.bug.passes, now.bug, "run")
        if advised and verdict is Verdict.LOOSEN:
            return (
                f"The test looks too tight: it fails {failing}, by rounding. "
                f"The advised tolerance {_passes(advised.healthy)}{self._and_the_bug(advised.bug)}."
            )
        if advised:
            return (
                f"The present tolerance is sure to catch the bug in only {_of(now.bug.fails, now.bug, 'run')}. "
                f"A tighter tolerance {_passes(advised.healthy)}{self._and_the_bug(advised.bug)}."
            )
        if verdict is Verdict.KEEP:
            return f"The present tolerance {_passes(now.healthy)}{self._and_the_bug(now.bug)}."
        if now.healthy.fails:
            return (
                f"The test fails {failing} by rounding. "
                "No looser tolerance was found that leaves them room and is sure to catch the bug as often."
            )
        return (
            f"The bug slips through in {slipping}. "
            "No tighter tolerance was found that is sure to catch more of them and leaves the healthy runs room."
        )

    @property
    def notes(self) -> list[str]:
        """What the advice rests on, and what that cannot show."""
        return list(self._notes())

    @property
    def closing(self) -> str:
        """What following the advice would mean for the issue."""
        issue, start = self.case.issue, "A new tolerance starts the case's evidence again."
        if not (advised := self.advice.advised):
            return ""
        first = Tolerance(*self.case.first_tolerance) if self.case.first_tolerance else Tolerance.of(self.case)
        accepted = "the issue could close only as tolerance accepted."
        if issue.is_open and None in first[:2]:  # no pass can be held to a tolerance that the case never had
            return f"{start} With the test's own replaced, no pass counts as a fix: even after a real one, {accepted}"
        if issue.is_open and not would_pass(first, advised.tolerance, Figures(), all_floats=False):
            return f"{start} A pass that may need it is never a fix: {accepted}"
        if self.advice.verdict is Verdict.TIGHTEN:
            return f"{start} If the case then fails, the issue {'stays open' if issue.is_open else 'may reopen'}."
        if issue.resolution == Issue.Resolution.FIXED:
            return f"{start} The issue is closed as fixed, so it still reopens if the case fails the earlier tolerance."
        return start

    @property
    def command(self) -> str:
        """That follows the advice. It may name a model's outputs."""
        if not (advised := self.advice.advised):
            return ""
        tolerance, issue = advised.tolerance, self.case.issue
        rules = tolerance.rules
        limits = {"rtol": tolerance.rtol, "atol": tolerance.atol} if rules.elementwise else {}
        limits |= {"min-cosine": rules.min_cosine, "min-snr": rules.min_snr}
        flags = [word for flag, at in limits.items() if at is not None for word in (f"--{flag}", f"{at:.15g}")]
        flags += [word for own in written_outputs(rules) for word in ("--tolerance", own)]
        words = ["allclose", "case", "tolerance", issue.project.name, str(issue.number), self.case.name, *flags]
        return shlex.join([*words, "--reason", REASONS[self.advice.verdict]])

    def rows(self, *, named: bool = True) -> list[Row]:
        _, now, tightest, advised = self.advice
        options = {"Present": now, "Tightest": tightest, "Advised": advised}
        return [
            Row(
                label,
                _limits(option.tolerance, named),
                _tally(option.healthy, "pass", "fail"),
                _tally(Tally(option.bug.fails, option.bug.passes, option.bug.unknown), "caught", "missed"),
                option,
            )
            for label, option in options.items()
            if option
        ]

    def as_data(self) -> dict[str, Any]:
        verdict, now, tightest, advised = self.advice
        options = {"present": now, "tightest": tightest, "advised": advised}
        return {
            "verdict": verdict.value,
            "summary": self.summary,
            **{name: option and _as_data(option) for name, option in options.items()},
            "healthy": self.healthy._asdict(),
            "bug": self.bug._asdict(),
            "left_out": {health.value: len(self.samples[health]) for health in LEFT_OUT},
            "notes": self.notes,
            "closing": self.closing,
            "command": self.command,
            "creeping": [each.as_data() for each in self.creeping],
        }

    def _is_always_caught(self) -> bool:
        return bool(self.bug.runs) and all(each.found.fails_at_any for each in self.samples[Health.BUG])

    def _and_the_bug(self, bug: Tally) -> str:
        if not sum(bug):
            return ""
        if self._is_always_caught():
            return ", and any tolerance catches the bug"
        doubt = f" (cannot tell for {bug.unknown:,})" if bug.unknown else ""
        return f", and catches the bug in {_of(bug.fails, bug, 'run')}{doubt}"

    def _why_unknown(self) -> str:
        healthy = [each.found for each in self.samples[Health.HEALTHY]]
        bug = " Any tolerance catches the bug." if self._is_always_caught() else ""
        if not healthy:
            return f"Cannot tell what a healthy run needs, as there is none yet.{bug}"
        if all(each.measures and all(measure.follows is False for measure in each.measures) for each in healthy):
            return "The case's tolerance has no say here: its checks are exact, or keep a tolerance of their own."
        if not any(each.max_abs is not None for each in healthy):
            return f"Cannot tell what a healthy run needs, as none has figures.{bug}"
        return f"Cannot tell: no tolerance that a case can be given is sure to pass the healthy runs.{bug}"

    def _notes(self) -> Iterator[str]:
        healthy, bug = self.healthy, self.bug
        is_model = self.case.reproducer is not None and self.case.reproducer.kind == ReproducerKind.ONNX
        if healthy.runs:
            seeds = "" if is_model else f" with {count(healthy.seeds, 'seed')}"
            where = f"{count(healthy.revisions, 'revision')} and {count(healthy.environments, 'environment')}"
            yield f"This rests on {count(healthy.runs, 'healthy run')}{seeds}, on {where}."
        if self.advice.tightest and is_model:
            yield "A model's inputs are fixed, so the runs say nothing of other inputs."
        elif self.advice.tightest:
            few = ", so try more" if healthy.seeds < FEW_SEEDS else ""
            yield f"If the inputs are random, about 1 new seed in {healthy.seeds + 1:,} will be worse than all{few}."
        if healthy.failed_by_rounding and not bug.runs:
            yield (
                "Every failure so far looks like rounding, so no run shows what a bug would need to be caught. "
                "If that rounding is itself the bug, keep the tolerance."
            )
        elif healthy.runs and not bug.runs:
            yield "No run shows the bug, so there is no telling whether a tolerance would catch it."
        if bug.runs and bug.failed_by_rounding == sum(not each.found.passed for each in self.samples[Health.BUG]) > 0:
            yield "The bug looks like rounding, but other revisions do clearly better."
        if self.advice.tightest and any(not each.found.is_whole for each in self.samples[Health.HEALTHY]):
            yield "Some runs stopped at a failed assertion, or made more than are kept. Those unseen may need more."
        for health, what in LEFT_OUT.items():
            if self.samples[health]:
                yield f"Left out: {count(len(self.samples[health]), 'run')} {what}."
        if not self.is_of_all_runs:
            yield "Only the newest runs were read."


def advice_for(case: Case) -> CaseAdvice:
    samples, is_all = samples_of(case)
    by_health = sort_by_health(samples)
    healthy, bug = (under_the_newest_test(by_health[health], samples) for health in (Health.HEALTHY, Health.BUG))
    return CaseAdvice(case, advise(Tolerance.of(case), healthy, bug), by_health, is_all, creeping_of(case))


def _of(number: int, tally: Tally, noun: str) -> str:
    total = sum(tally)
    if number == total:
        return f"its one {noun}" if total == 1 else f"all {total:,} {noun}s"
    return f"{number:,} of {count(total, noun)}"


def _passes(healthy: Tally) -> str:
    if not healthy.passes:
        return "is not known to fail a healthy run"
    doubt = f" (cannot tell for {healthy.unknown:,})" if healthy.unknown else ""
    return f"passes {_of(healthy.passes, healthy, 'healthy run')}{doubt}"


def _tally(tally: Tally, *words: str) -> str:
    return ", ".join(f"{number:,} {word}" for number, word in zip(tally, (*words, "unknown"), strict=True) if number)


def _limits(tolerance: Tolerance, named: bool) -> str:
    if None not in tolerance[:2] or tolerance.criteria:
        return ", ".join(tolerance.lines(named=named))
    pinned = [f"{name} {at:.3g}" for name, at in zip(("rtol", "atol"), tolerance, strict=False) if at is not None]
    return ", else ".join([*pinned, "the test's own"])


def _as_data(option: Option) -> dict[str, Any]:
    return {**option.tolerance._asdict(), "healthy": option.healthy._asdict(), "bug": option.bug._asdict()}
