"""The interface between the scanner and the modules in dialects/ and frames/."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from tracker.reports import limits
from tracker.reports.figures import NAMES, Values, parse
from tracker.reports.pages import Page

if TYPE_CHECKING:
    from tracker.reports.ledger import Ledger

# The last part rejects a number that was visibly cut short: "5.3e-", "0.00...".
NUMBER = (
    r"(?>[-+]?(?:(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][-+]?\d{1,3})?|(?i:nan|inf(?:inity)?)(?![a-z])))"
    r"(?!\d|e[-+]?(?![a-z])|\.\.)"
)
COUNT = r"\d{1,18}+(?!\d)"
LOOK_BACK_CHARS = 160


@dataclass(slots=True)
class Hit:
    """One place where a rule matched. `hit["name"]` is a group of its patterns, or "" if that took no part."""

    page: Page
    start: int
    end: int
    cue: str
    groups: dict[str, str | None]

    def __getitem__(self, group: str) -> str:
        return self.groups.get(group) or ""

    @property
    def figures(self) -> Values:
        """The groups that are named after a figure."""
        return {name: parse(name, text) for name, text in self.groups.items() if text and name in NAMES}

    @property
    def line_before(self) -> str:
        start = self.start + self.cue.startswith(" ")
        return self.page.text[max(start - limits.LINE_CHARS, 0) : start].rpartition("\n")[2]

    @property
    def line_after(self) -> str:
        return self.page.text[self.end : self.end + limits.LINE_CHARS].partition("\n")[0]

    @property
    def word_before(self) -> str:
        """What stands between the cue and the last space before it."""
        return self.line_before.rpartition(" ")[2]

    @property
    def text(self) -> str:
        return self.page.flat[self.start : self.end].strip()

    @property
    def sentence(self) -> str:
        """From the cue to the end of its line."""
        return (self.page.flat[self.start : self.end] + self.line_after).strip()[: limits.LINE_CHARS]

    def behind(self, chars: int) -> str:
        return self.page.flat[max(self.start - chars, 0) : self.start]

    def ahead(self, chars: int) -> str:
        return self.page.text[self.end : self.end + chars]


Action = Callable[[Hit, "Ledger"], None]
Condition = Callable[[Hit, "Ledger"], object]


@dataclass(frozen=True)
class Rule:
    cues: tuple[str, ...]
    after: str
    before: str
    when: Condition | None
    alarms: tuple[str, ...]
    output_only: bool
    action: Action

    @property
    def routine(self) -> list[str]:
        """The cues that are no alarms, as they stand in text whose spacing is not yet repaired."""
        return [cue.strip("[] ") for cue in self.cues if cue.strip() not in self.alarms and len(cue.strip("[] ")) > 1]

    @cached_property
    def _after(self) -> re.Pattern[str]:
        return re.compile(self.after)

    @cached_property
    def _before(self) -> re.Pattern[str]:
        return re.compile(rf"(?:{self.before})\Z")

    def match(self, page: Page, start: int, cue: str) -> Hit | None:
        after = self._after.match(page.flat, start + len(cue))
        if not after:
            return None
        groups = after.groupdict()
        if self.before:
            before = self._before.search(page.flat, max(start - LOOK_BACK_CHARS, 0), start)
            if not before:
                return None
            groups |= before.groupdict()
        return Hit(page, start, after.end(), cue, groups)


RULES: list[Rule] = []


def rule(
    *cues: str,
    after: str = "",
    before: str = "",
    when: Condition | None = None,
    alarms: tuple[str, ...] | None = None,
    output_only: bool = False,
) -> Callable[[Action], Action]:
    """Call the function wherever one of the literal `cues` stands between the patterns `before` and `after`.

    Patterns see single spaces and no line breaks, and every repeat in them must be bounded. Text that one rule
    matched is not offered to another. `alarms` are the words that make a page of a huge log worth reading: the cues
    by default, and none for a rule that never finds a failure. `output_only` rules are too eager for prose, and apply
    only to the output of a reproducer.
    """

    def register(action: Action) -> Action:
        words = tuple(cue.strip() for cue in cues) if alarms is None else alarms
        # Stacked decorators apply from the bottom up, but are tried as they are read.
        place = next((index for index, each in enumerate(RULES) if each.action is action), len(RULES))
        RULES.insert(place, Rule(cues, after, before, when, words, output_only, action))
        return action

    return register


def number(group: str) -> str:
    return f"(?P<{group}>{COUNT if group in ('mismatched', 'total') else NUMBER})"


ABS, REL, RTOL, ATOL = number("max_abs_diff"), number("max_rel_diff"), number("rtol"), number("atol")
MISMATCHED, TOTAL = number("mismatched"), number("total")
PERCENT, RMS = number("mismatch_percent"), number("rms_error")
