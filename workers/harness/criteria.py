"""What one output must meet, and its verdict by that. The protocol's Criteria has the fields of `criteria`."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .summary import COSINE, ELEMENTS, SNR


class Limits(NamedTuple):
    rtol: float
    atol: float
    min_cosine: float | None = None
    min_snr: float | None = None
    elementwise: bool = True  # whether rtol and atol decide

    @property
    def is_plain(self) -> bool:
        return self.min_cosine is None and self.min_snr is None


def limits_of(output: str, rtol: float, atol: float, criteria: dict[str, Any]) -> Limits:
    """No output goes unjudged: rtol and atol decide for one that has its own, or that has no other limit."""
    own = {name: limit for name, limit in criteria.get("outputs", {}).get(output, {}).items() if limit is not None}
    limits = Limits(rtol, atol, criteria.get("min_cosine"), criteria.get("min_snr"))._replace(**own)
    return limits._replace(
        elementwise=criteria.get("elementwise", True) or "rtol" in own or "atol" in own or limits.is_plain
    )


def held_to(output: dict[str, Any], limits: Limits) -> dict[str, Any]:
    """What `compare` returned for floats, judged by these limits. `tolerance_used` becomes that of the tightest."""
    figures = output["figures"]
    # Floats that differ lack an SNR only if a NaN or an infinity is misplaced, which nothing excuses.
    is_misplaced = bool(figures["mismatched"]) and figures[SNR] is None
    used, unmet = [0.0], []
    if limits.elementwise or is_misplaced:
        used.append(figures["tolerance_used"])
        unmet += [ELEMENTS] if figures["mismatched"] else []
    for name, limit, share in ((COSINE, limits.min_cosine, _cosine_used), (SNR, limits.min_snr, _snr_used)):
        if limit is not None and figures[SNR] is not None:
            used.append(math.inf if figures[name] is None else share(figures[name], limit))
            unmet += [] if figures[name] is not None and figures[name] >= limit else [name]
    return {
        **output,
        "outcome": "mismatch" if unmet else "pass",
        "figures": {**figures, "tolerance_used": max(used)},
        "worst": output["worst"] if unmet else [],
        "min_cosine": limits.min_cosine,
        "min_snr": limits.min_snr,
        "elementwise": limits.elementwise,
        "unmet": unmet,
    }


def _cosine_used(cosine: float, least: float) -> float:
    return (1 - cosine) / (1 - least) if least < 1 else math.inf if cosine < least else 0.0


def _snr_used(snr: float, least: float) -> float:
    """The noise, as a share of the noise that is allowed."""
    decades = (least - snr) / 20
    return float(10**decades) if decades < 300 else math.inf
