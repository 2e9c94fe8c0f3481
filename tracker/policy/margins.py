"""What the stored figures of one comparison prove about limits other than those at which it was made.

An element with the error `d` and the expected size `s` uses `d / (atol + rtol * s)` of a tolerance, and a comparison
passes if none uses more than 1. The elements are gone, but the figures confine them to a polygon in `s` and `d`. That
share only rises or only falls along a straight edge, so its bounds lie at the polygon's corners.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from workers.harness.criteria import Limits

# How far the real verdict may lie from ours. A test's own assertion works in the type of its values, even bfloat16.
IN_FLOAT64, IN_OWN_TYPE = 1e-9, 0.02
COSINE_NOISE = 1e-14  # a cosine this near 1 has no digits left


class Corner(NamedTuple):
    """An element that the figures allow, divided by `weight`. So 0 makes it endlessly large, and infinity tiny."""

    error: float
    size: float
    weight: float = 1.0

    def share(self, rtol: float, atol: float) -> float:
        allowed = (atol and atol * self.weight) + (rtol and rtol * self.size)
        return self.error / allowed if allowed else math.inf if self.error else 0.0


@dataclass(frozen=True)
class Measure:
    """One output of a model or one assertion of a test, as a run stored it. None means unknown."""

    place: str  # the same in every run of a test; empty if it is not known which one this is
    passed: bool
    limits: Limits | None = None  # at which it was made
    output: str = ""  # as a model's criteria name it
    follows: bool | None = True  # whether the case's tolerance applies to it; not so to an integer or a crash
    slack: float = IN_FLOAT64
    used: float | None = None  # of rtol and atol
    is_witness: bool = True  # an element has that share, which is otherwise only an upper bound
    max_abs: float | None = None
    max_rel: float | None = None
    rms: float | None = None
    total: int | None = None
    cosine: float | None = None
    snr: float | None = None

    def passes(self, limits: Limits) -> bool | None:
        """Whether it would pass at these limits. None if the figures do not tell."""
        if self.follows is False:
            return self.passed
        verdict = self._passes(limits)
        return verdict if self.follows or verdict == self.passed else None

    def most_used(self, limits: Limits) -> float:
        """No criterion of these limits is used more than this. Infinite if there is no bound."""
        shares = [self._most_of_elements(limits.rtol, limits.atol) if limits.elementwise else 0.0]
        if limits.min_cosine is not None:
            distance = math.inf if self.cosine is None else 1 - self.cosine + COSINE_NOISE
            shares.append(Corner(distance, 0).share(0, 1 - limits.min_cosine))
        if limits.min_snr is not None:
            shares.append(math.inf if self.snr is None else _amplitude(limits.min_snr - self.snr))
        return max(shares)

    def least_used(self, rtol: float, atol: float) -> float:
        """Some element uses at least this much."""
        shares = [min(corner.share(rtol, atol) for corner in ends) for ends in self._witnesses]
        return max(shares, default=0.0) / (1 + self.slack)

    def least_atol(self, rtol: float, room: float = 1.0) -> float:
        """With which it is sure to pass beside that rtol, even if its errors were `room` times as large."""
        if not self._corners:
            return math.inf
        excess = [(each, each.error * room * (1 + self.slack) - rtol * each.size) for each in self._corners]
        return max((over if each.weight else math.inf for each, over in excess if over > 0), default=0.0)

    @cached_property
    def typical_size(self) -> float | None:
        """The RMS of the expected values."""
        if not self.rms or self.snr is None or not math.isfinite(self.rms):
            return None
        return self.rms * _amplitude(self.snr)

    def _passes(self, limits: Limits) -> bool | None:
        verdicts = [not limits.elementwise or self._elements_pass(limits.rtol, limits.atol)]
        own = self.limits or Limits(0, 0)
        criteria = (self.cosine, limits.min_cosine, own.min_cosine), (self.snr, limits.min_snr, own.min_snr)
        for figure, least, had in criteria:
            if least is not None and self.snr is not None:
                verdicts.append(figure is not None and figure >= least)
            elif least is not None:
                verdicts.append((self.passed and had is not None and least <= had) or None)
        return False if False in verdicts else None if None in verdicts else True

    def _elements_pass(self, rtol: float, atol: float) -> bool | None:
        if (own := self.limits) and own.elementwise:
            # Within the slack, the verdict that was given still holds for limits that are all looser or all tighter.
            if self.passed and rtol >= own.rtol and atol >= own.atol and (self.used or 0) <= 1:
                return True
            if not self.passed and rtol <= own.rtol and atol <= own.atol and self.is_witness and (self.used or 0) > 1:
                return False
        if self._most_of_elements(rtol, atol) <= 1:
            # It may have failed for another reason than its values, as an assertion does for their type.
            return True if self.passed or self.used is None or self.used > 1 else None
        return False if self.least_used(rtol, atol) > 1 else None

    def _most_of_elements(self, rtol: float, atol: float) -> float:
        return max((corner.share(rtol, atol) for corner in self._corners), default=math.inf) * (1 + self.slack)

    @cached_property
    def _corners(self) -> list[Corner]:
        """Every element lies under the lines between these. Empty if nothing is known."""
        used, largest, own = self.used, self.max_abs, self.limits
        if used is None or used == math.inf or own is None:
            return [] if largest is None else [Corner(largest, 0)]
        at_zero = Corner(used * own.atol, 0)
        if largest is None:
            return [at_zero, Corner(used * own.rtol, 1, weight=0)]
        if largest <= at_zero.error:
            return [Corner(largest, 0)]
        # The largest error lies at an expected value that is large enough for both its share and its relative size.
        size = max(self._size_at_largest(1 - IN_FLOAT64), largest / self.max_rel if self.max_rel else 0.0)
        return [at_zero, Corner(largest, size if size < math.inf else 0.0)]

    @cached_property
    def _witnesses(self) -> list[list[Corner]]:
        """For each element that is known to exist, the ends of the line on which it lies."""
        found, used, largest, own = [], self.used, self.max_abs, self.limits
        if self.is_witness and own and used and used < math.inf:
            far = Corner(used * own.rtol, 1, weight=0)
            if largest is not None and own.rtol:
                far = Corner(largest, self._size_at_largest(1 + IN_FLOAT64))
            # With no atol, it is not at zero but may be as near as you like.
            near = Corner(used * own.atol, 0) if own.atol else Corner(used * own.rtol, 1, weight=math.inf)
            found.append([near, far])
        if largest:
            norm = math.inf if self.typical_size is None else self.typical_size * math.sqrt(self.total or math.inf)
            found.append([Corner(largest, norm)])
        if self.rms and self.typical_size is not None:  # if every element passed, so would their RMS
            found.append([Corner(self.rms, self.typical_size)])
        return found

    def _size_at_largest(self, margin: float) -> float:
        """The expected size at which the largest error has the largest share."""
        assert self.limits and self.used is not None and self.max_abs is not None
        if not (self.limits.rtol and self.used):
            return 0.0
        return max(self.max_abs / self.used * margin - self.limits.atol, 0.0) / self.limits.rtol


def _amplitude(decibels: float) -> float:
    return float(10 ** (decibels / 20)) if decibels < 6000 else math.inf
