"""The history, blockers and failures for a reader who may not see logs. Needs no database."""

import re
from typing import Any

from workers.protocol import Outcome

OUTCOME = "|".join(Outcome)
FIGURE = r"[\d,]+ of [\d,]+ elements|[\d.e+-]+% of elements|max diff [\d.e+infa-]+?|NaN or infinity in the wrong places"
AFTER_FIGURES = rf"\.?\Z|; before, (?:{OUTCOME})\b|\. What changed: |\. The test of "
# As `Run.summary` words it: an outcome, and then either figures or the run's own words.
SUMMARY = rf"(?:\A|: |; before, )(?:{OUTCOME})(?=: (?!(?:{FIGURE})(?:, (?:{FIGURE}))?(?:{AFTER_FIGURES})))"
LEADS = (
    SUMMARY,
    r"(?:none can|could not) be made(?=: )",
    r"\ASet the expected pattern",
    r"\ARead [\d,]+ cases?(?= from )",
    r"\A(?:Commented|Edited a comment) upstream",
)
BEFORE_A_QUOTE = re.compile("|".join(LEADS))
QUOTED_OF_A_FAILURE = {"message": "", "excerpt": "", "command": None, "gpu": None}


def without_quotes(sentence: str) -> str:
    """Up to where it starts to quote a log, a report or a pattern, since nothing marks where a quote ends."""
    found = BEFORE_A_QUOTE.search(sentence)
    return sentence[: found.end()] + "." * sentence.endswith(".") if found else sentence


def bare_failure(failure: dict[str, Any]) -> dict[str, Any]:
    """Of one as `allclose parse` gives it, only its name, kind and figures."""
    return {key: QUOTED_OF_A_FAILURE.get(key, value) for key, value in failure.items()}
