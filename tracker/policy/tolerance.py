"""All that a case's results are held to, and whether a pass could be owed to a change of that."""

from typing import Any, NamedTuple, Protocol

from tracker.base.text import clean, figure
from tracker.policy.checks import passes_at
from workers.harness.criteria import Limits, limits_of
from workers.protocol import Criteria, Figures, OutputTolerance


class Judged(Protocol):
    """A case, a run or an ad hoc run."""

    @property
    def rtol(self) -> float | None: ...
    @property
    def atol(self) -> float | None: ...
    @property
    def criteria(self) -> dict[str, Any] | None: ...


class Tolerance(NamedTuple):
    rtol: float | None
    atol: float | None
    criteria: dict[str, Any] | None = None  # as `stored_criteria` gives them

    @classmethod
    def of(cls, judged: Judged) -> "Tolerance":
        return cls(judged.rtol, judged.atol, judged.criteria)

    def __str__(self) -> str:
        return ", ".join(self.lines())

    @property
    def rules(self) -> Criteria:
        return Criteria.model_validate(self.criteria or {})

    def lines(self, *, named: bool = True) -> list[str]:
        """The limits that decide, in words. The public is not told the names of a model's inputs and outputs."""
        rules = self.rules
        bounds = [f"rtol {figure(self.rtol)}", f"atol {figure(self.atol)}"]
        least = _in_words(OutputTolerance(min_cosine=rules.min_cosine, min_snr=rules.min_snr))
        lines = [*(bounds if rules.elementwise else []), *least]
        for name, own in rules.outputs.items():
            output = f"the output {clean(name, 100)}" if named else "one output"
            lines.append(f"{' and '.join(_in_words(own))} for {output}")
        if not (rules.elementwise or least):
            lines.append(f"{' and '.join(bounds)} for any other output")
        if rules.mask:
            lines.append(f"masked by {clean(rules.mask, 100) if named else 'an input'}")
        return lines


def stored_criteria(criteria: Criteria) -> dict[str, Any] | None:
    """None where rtol and atol say it all, which is also all that an older runner can judge."""
    limits: list[Criteria | OutputTolerance] = [criteria, *criteria.outputs.values()]
    is_plain = all((each.min_cosine, each.min_snr) == (None, None) for each in limits)
    return criteria.model_dump(exclude_defaults=True, exclude={"elementwise"} if is_plain else None) or None


def _in_words(limits: OutputTolerance) -> list[str]:
    forms = {"rtol": "rtol {:.3g}", "atol": "atol {:.3g}"}
    forms |= {"min_cosine": "cosine at least {:.12g}", "min_snr": "SNR at least {:g} dB"}
    return [forms[name].format(value) for name, value in limits.model_dump(exclude_none=True).items()]


def would_pass(first: Tolerance, now: Tolerance, figures: Figures, all_floats: bool) -> bool:
    """Whether a pass at today's tolerance is sure to be one at the first. Give `figures` only of a sole output."""
    if first == now:
        return True
    if first.rtol is None or first.atol is None or now.rtol is None or now.atol is None:
        return False
    if first.rules.mask != now.rules.mask:  # the figures are of other elements
        return False
    for output in {"", *first.rules.outputs, *now.rules.outputs}:
        then = limits_of(output, first.rtol, first.atol, first.criteria or {})
        today = limits_of(output, now.rtol, now.atol, now.criteria or {})
        if not (
            _reaches(then.min_cosine, today.min_cosine, figures.cosine)
            and _reaches(then.min_snr, today.min_snr, figures.snr_db)
            and _elements_would_pass(then, today, figures, all_floats)
        ):
            return False
    return True


def _elements_would_pass(then: Limits, today: Limits, figures: Figures, all_floats: bool) -> bool:
    if not then.elementwise:  # rtol and atol still decide for integers
        return all_floats or (today.rtol <= then.rtol and today.atol <= then.atol)
    if not (today.elementwise or figures.mismatched == 0):
        return figures.max_abs_diff is not None and figures.max_abs_diff <= then.atol
    used = figures.tolerance_used if today.elementwise else None  # or else it is that of a cosine
    return passes_at((then.rtol, then.atol), (today.rtol, today.atol), used, figures.max_abs_diff)


def _reaches(least: float | None, *known: float | None) -> bool:
    """Whether today's limit, or else the figure itself, shows that the figure is at least that."""
    return least is None or any(value is not None and value >= least for value in known)
