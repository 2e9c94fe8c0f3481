"""Finds every rule's cues in one pass over a page, and runs the rules that match there."""

import pkgutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import chain, groupby, pairwise
from typing import cast

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from tracker.reports import dialects, frames, limits
from tracker.reports.damage import unwrapped
from tracker.reports.frames.junit import JUnit
from tracker.reports.ledger import Ledger
from tracker.reports.pages import Page, blocks
from tracker.reports.rules import RULES, Hit, Rule
from tracker.reports.tags import Tag, tags_and_text

CHARS_ALWAYS_READ = limits.MB
FRUITLESS_PAGES = 16


class Skimmer:
    """Picks the pages of a long log that may name passing tests. It gives up on words that keep leading nowhere."""

    def __init__(self, words: set[str]) -> None:
        self.chars_seen = 0
        self.matches_left = limits.ROUTINE_MATCHES
        self._patience = Counter(dict.fromkeys(words, FRUITLESS_PAGES))
        self._finder: AhoCorasick | None = None

    def words_in(self, block: str) -> set[str]:
        self._finder = self._finder or _finder(+self._patience)
        return set(self._finder.find_matches_as_strings(block))

    def read_in_vain(self, words: set[str]) -> None:
        self._patience.subtract(words)
        if any(self._patience[word] == 0 for word in words):
            self._finder = None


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
        self._routine_words = {word for rule in rules for word in rule.routine}

    def read(self, pieces: Iterable[str], ledger: Ledger) -> None:
        skimmer, junit = Skimmer(self._routine_words), JUnit(ledger)
        for kind, parts in groupby(tags_and_text(pieces), type):
            if kind is str:
                self._read_text(cast(Iterator[str], parts), ledger, skimmer)
            else:
                for tag in cast(Iterator[Tag], parts):
                    junit.read(tag)

    def _read_text(self, pieces: Iterable[str], ledger: Ledger, skimmer: Skimmer) -> None:
        """Read the pages that may hold a failure, and the others while they yield passing tests."""
        test = ledger.outer
        end = ("", not (test and test.is_tagged and not test.listed))
        marked = ((block, bool(self._alarm_finder.find_matches_as_indexes(block))) for block in blocks(pieces))
        before = ""
        for (block, alarming), (after, alarm_follows) in pairwise(chain(marked, [end])):
            if not block.strip():  # as between two tags
                continue
            if ledger.own_output:
                self._read_page(Page(before, block, after), ledger)
            elif alarming or alarm_follows or skimmer.chars_seen < CHARS_ALWAYS_READ:
                self._read_page(self._best_page(before, block, after), ledger)
            elif skimmer.matches_left <= 0:
                ledger.skip_page()
            elif words := skimmer.words_in(block):
                finished = ledger.finished
                matches = self._read_page(Page(before, block, after), ledger)
                if ledger.finished > finished:
                    skimmer.matches_left -= matches
                else:
                    skimmer.read_in_vain(words)
            before = block
            skimmer.chars_seen += len(block)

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

    def _recognised(self, page: Page) -> tuple[int, int, int]:
        """The most matches, then the longest, then those with the fewest breaks inside."""
        texts = [hit.text for _, hit in self._hits(page, Ledger())]
        spaces = sum(text.count(" ") for text in texts)
        return len(texts), sum(map(len, texts)) - spaces, -spaces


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
