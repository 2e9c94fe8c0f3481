"""Finds every rule's cues in one pass over a page, and runs the rules that match there."""

import pkgutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import chain, pairwise

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from tracker.reports import dialects, frames, limits
from tracker.reports.damage import unwrapped
from tracker.reports.ledger import Ledger
from tracker.reports.pages import Page, blocks
from tracker.reports.rules import RULES, Hit, Rule

PAGES_ALWAYS_READ = 32


class Scanner:
    def __init__(self, rules: list[Rule]) -> None:
        by_cue: dict[str, list[Rule]] = defaultdict(list)
        for rule in sorted(rules, key=lambda rule: rule.output_only):
            for cue in rule.cues:
                by_cue[cue].append(rule)
        # Where two cues start together, a tool's own rule goes before an eager one, then the longer goes first.
        self._cues = sorted(by_cue.items(), key=lambda item: (item[1][0].output_only, -len(item[0])))
        self._cue_finder = AhoCorasick([cue for cue, _ in self._cues], implementation=Implementation.DFA)
        self._alarm_finder = _finder(word for rule in rules for word in rule.alarms)
        self._routine_finder = _finder(word for rule in rules for word in rule.routine)

    def read(self, pieces: Iterable[str], ledger: Ledger) -> None:
        routine_left = limits.ROUTINE_MATCHES
        marked = ((block, bool(self._alarm_finder.find_matches_as_indexes(block))) for block in blocks(pieces))
        before = ""
        for index, ((block, alarming), (after, alarm_follows)) in enumerate(pairwise(chain(marked, [("", True)]))):
            if (
                alarming
                or alarm_follows
                or index < PAGES_ALWAYS_READ
                or ledger.own_output
                or (routine_left > 0 and self._routine_finder.find_matches_as_indexes(block))
            ):
                page = Page(before, block, after) if ledger.own_output else self._best_page(before, block, after)
                routine_left -= self._read_page(page, ledger)
            elif routine_left <= 0:
                ledger.skip_page()
            before = block

    def _read_page(self, page: Page, ledger: Ledger) -> int:
        matches = 0
        for rule, hit in self._hits(page, ledger):
            ledger.hit = hit
            rule.action(hit, ledger)
            matches += 1
        ledger.turn(page)
        return matches

    def _hits(self, page: Page, ledger: Ledger) -> Iterator[tuple[Rule, Hit]]:
        found = self._cue_finder.find_matches_as_indexes(page.flat, overlapping=True)
        taken = page.start
        for start, index in sorted([(start, index) for index, start, _ in found]):
            if not taken <= start < page.end:
                continue
            cue, rules = self._cues[index]
            for rule in rules:
                hit = rule.match(page, start, cue)
                if hit and (rule.when is None or rule.when(hit, ledger)):
                    yield rule, hit
                    taken = hit.end - (page.flat[hit.end - 1] == " ")
                    break

    def _best_page(self, before: str, block: str, after: str) -> Page:
        """Lines of equal length may be a hard wrap or chance: take the reading in which more is recognised."""
        page = Page(before, block, after)
        rejoined = unwrapped(block)
        if rejoined is None:
            return page
        return max(page, Page(before, rejoined, after), key=self._recognised)

    def _recognised(self, page: Page) -> int:
        return sum(len(hit.text.replace(" ", "")) + 20 for _, hit in self._hits(page, Ledger()))


def _finder(words: Iterable[str]) -> AhoCorasick:
    return AhoCorasick(sorted(set(words)), matchkind=MatchKind.LeftmostFirst, implementation=Implementation.DFA)


@cache
def _scanner(own_output: bool) -> Scanner:
    for package in (frames, dialects):
        for module in pkgutil.iter_modules(package.__path__):
            import_module(f"{package.__name__}.{module.name}")
    return Scanner([rule for rule in RULES if own_output or not rule.output_only])


def scan(pieces: Iterable[str], *, own_output: bool = False) -> Ledger:
    ledger = Ledger(own_output=own_output)
    _scanner(own_output).read(pieces, ledger)
    if ledger.outer:
        ledger.leave()
    return ledger
