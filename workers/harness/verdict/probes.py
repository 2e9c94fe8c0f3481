"""What the rewritten script calls. A fault in a probe never reaches the script, and leaves it without a pass."""

from __future__ import annotations

import ast
import builtins
import functools
import sys
import threading
import warnings
from contextlib import suppress
from types import CodeType
from typing import Any, Callable

from ..imports import PACKAGES
from .comparisons import Comparisons
from .polarity import Claim
from .printed import Printout
from .rewriting import PROBES, Rewriter
from .sessions import Sessions

LONGEST_SOURCE = 2 << 20  # bytes that are analysed


def _harmless(probe: Callable[..., Any]) -> Callable[..., Any]:
    """The probe's last argument is the script's value, which it gets back unless the probe returns another."""

    @functools.wraps(probe)
    def guarded(probes: Probes, *arguments: Any) -> Any:
        try:
            replacement = probe(probes, *arguments)
        except Exception as error:
            probes.comparisons.doubt = f"one of its comparisons could not be measured ({type(error).__name__})"
            replacement = None
        return arguments[-1] if replacement is None else replacement

    return guarded


class Probes:
    def __init__(self) -> None:
        self.sessions = Sessions()
        self.comparisons = Comparisons(self.sessions)
        self.printout = Printout(self.comparisons, self.sessions)
        self.asserted: list[dict[str, Any]] = []  # the measured assertions
        self.claims: list[Claim] = []  # all in the source
        self.made: set[Claim] = set()
        self.caught_errors: list[BaseException] = []
        self.expected_errors: list[BaseException | None] = []
        self.texts: set[str] = set()  # its short string literals, and the attributes that it reads
        self.on_leaving: Callable[[], None] = lambda: None
        self._subjects: list[Any] = []
        self._taps: dict[tuple[int, int], dict[str, Any]] = {}
        self._assertions = 0
        self._places: set[str] = set()  # of the claims, as measured assertions name them

    def compile(self, source: bytes, path: str) -> CodeType:
        """Raises what compiling the script as it is would raise. One that cannot be analysed runs unchanged."""
        code = compile(source, path, "exec", dont_inherit=True)
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they have been given once
            if len(source) <= LONGEST_SOURCE:
                tree = ast.parse(source)
                rewriter = Rewriter(tree, source, PACKAGES)
                literals = (getattr(node, "attr", None) or getattr(node, "value", None) for node in rewriter.flow.nodes)
                self.texts = {each for each in literals if isinstance(each, str) and len(each) < 50}
                code = compile(ast.fix_missing_locations(rewriter.visit(tree)), path, "exec", dont_inherit=True)
                self._subjects, self.claims = rewriter.subjects, rewriter.claims.found
                self._places = {f"script:{each.probed.lineno}" for each in self.claims}
                setattr(builtins, PROBES, self)
        return code

    def note_assertion(self, output: dict[str, Any]) -> None:
        self._assertions += 1
        if output["name"].rpartition(" ")[2] not in self._places:  # a claim's own probes know what it checks
            self.sessions.note_check()
        if len(self.asserted) < 1000 or output["outcome"] != "pass":
            self.asserted.append(output)

    def tap(self, number: int, name: str, value: Any) -> Any:
        self._taps.setdefault((number, threading.get_ident()), {}).update({name: value, "before": self._assertions})
        return value

    @_harmless
    def compared(self, number: int, answer: Any) -> bool | None:
        site, values = self._subjects[number], self._taps.pop((number, threading.get_ident()))
        agrees = self.comparisons.observe(site, values, answer, is_measured=self._assertions > values["before"])
        # So that the script's own `if` or `assert` follows the pinned tolerance too.
        is_one_truth = isinstance(answer, bool) or getattr(answer, "ndim", 1) == 0
        if agrees is None or not is_one_truth or bool(answer) == (agrees == site.says_agree):
            return None
        return not answer if isinstance(answer, bool) else ~answer

    @_harmless
    def shown(self, number: int, value: Any) -> None:
        self.printout.show(self._subjects[number], value)

    @_harmless
    def said(self, number: int, is_alone: bool, _: Any) -> None:
        self.printout.say(self._subjects[number], is_alone)

    @_harmless
    def tested(self, number: int, _: Any) -> None:
        self.printout.add_news(self._subjects[number], is_good=True)

    @_harmless
    def alarmed(self, number: int, _: Any) -> None:
        self.printout.add_news(self._subjects[number], is_good=False, counts=False)

    def claimed(self, number: int, value: Any = None) -> Any:
        self.made.add(claim := self._subjects[number])
        if not (claim.is_sanity_check or claim.sites or claim.operands):
            self.sessions.note_check()
        return value

    @_harmless
    def checked(self, number: int, is_sanity_check: bool, value: Any) -> None:
        self.comparisons.note_check(self._subjects[number], value, True, is_sanity_check)

    @_harmless
    def vouched(self, name: str, value: Any) -> None:
        self.comparisons.vouch_for(name, value)

    def caught(self, _: int) -> None:
        error = sys.exc_info()[1]
        if isinstance(error, Exception) and not isinstance(error, ImportError) and len(self.caught_errors) < 100:
            self.caught_errors.append(error)

    def expected_error(self, _: int) -> None:
        self.expected_errors.append(sys.exc_info()[1])

    def leaving(self, status: Any) -> Any:
        """`os._exit` is about to end the script."""
        self.on_leaving()
        return status
