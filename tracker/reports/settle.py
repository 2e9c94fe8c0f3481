"""Folds the sections of a log into one failure per test."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tracker.reports import limits
from tracker.reports.figures import Values, with_percent, worst
from tracker.reports.ledger import Ledger
from tracker.reports.names import Name, labels
from tracker.reports.results import Failure, Kind, Tensor
from tracker.reports.sections import Role, Section, Sign

MESSAGE_END = re.compile(r" E (?=[A-Z])| [=_-]{5}")  # where line breaks are lost, its line runs on past its end
KINDS: dict[Sign, Kind] = {
    Sign.ERROR: "error",
    Sign.ABORT: "crash",
    Sign.MISMATCH: "mismatch",
    Sign.SHAPE: "shape",
    Sign.CRASH: "crash",
    Sign.TIMEOUT: "timeout",
}


@dataclass(eq=False)
class FailedTest:
    name: Name | None
    sections: list[Section] = field(default_factory=list)

    @property
    def framed(self) -> bool:
        return any(section.role is not Role.LOOSE for section in self.sections)

    @property
    def sign(self) -> Sign:
        return max(max(section.verdict, section.evidence) for section in self.sections)

    @property
    def witnesses(self) -> list[Section]:
        """The sections that show what went wrong, the most telling first. A summary is the last resort."""
        showing = [section for section in self.sections if section.evidence]
        best = max((section.evidence for section in showing), default=Sign.NONE)
        fuller = [section for section in showing if section.role is not Role.SUMMARY]
        if any(section.evidence == best and (worst(section.tensors) or best != Sign.MISMATCH) for section in fuller):
            showing = fuller
        return sorted(showing, key=lambda section: -section.evidence)

    @property
    def tensors(self) -> list[Values]:
        tensors = (tensor for section in self.witnesses for tensor in section.tensors if tensor)
        return list({frozenset(tensor.items()): tensor for tensor in tensors}.values())


def settle(ledger: Ledger) -> tuple[list[Failure], list[str], list[str], dict[str, str]]:
    """The failures in order of appearance, the tests that passed and that were skipped, and each name in full."""
    tests = _by_test([section for section in ledger.failing if not section.excused])
    tests = [test for test in tests if test.witnesses or not any(each.holds_failures for each in test.sections)]
    tests = _without_echoes(tests)
    failed = {test.name for test in tests if test.name}
    failed_by_bare = defaultdict(list)
    for name in failed:
        failed_by_bare[name.bare].append(name)

    def never_failed(name: Name) -> bool:
        return name.bare not in failed_by_bare or not any(
            map(name.may_be, failed_by_bare[name.bare][: limits.NAMESAKES])
        )

    skipped = list(filter(never_failed, ledger.skipped))
    passed = [name for name in filter(never_failed, ledger.passed) if name not in ledger.skipped]
    label = labels([*failed, *passed, *skipped])
    failures = [_failure(test, label[test.name] if test.name else None, ledger) for test in tests]
    full_names = {short: name.spellings()[-1] for name, short in label.items()}
    return failures, [label[name] for name in passed], [label[name] for name in skipped], full_names


def _by_test(sections: list[Section]) -> list[FailedTest]:
    """A section that fits several tests goes to them in turn: pytest lists namesakes in the same order each time."""
    namesakes: dict[str, dict[Name, None]] = defaultdict(dict)
    for name in sorted((each.name for each in sections if each.name), key=lambda name: (not name.file, not name.group)):
        known = namesakes[name.bare]
        if (name.file and name.group) or len(known) > limits.NAMESAKES or not any(map(name.may_be, known)):
            known[name] = None
    turns: Counter[object] = Counter()
    tests: dict[object, FailedTest] = {}
    for section in sections:
        full = section.name
        if full and full not in namesakes[full.bare]:
            fitting = list(filter(full.may_be, namesakes[full.bare]))
            turns[full, section.role] += 1
            full = fitting[(turns[full, section.role] - 1) % len(fitting)]
        tests.setdefault(full or section, FailedTest(full)).sections.append(section)
    return list(tests.values())


def _without_echoes(tests: list[FailedTest]) -> list[FailedTest]:
    """Drop what was found outside any frame but is part of another failure, or is noise beside real ones."""
    framed = [test for test in tests if test.framed]
    by_function = {test.name.without_parameters: test for test in reversed(framed) if test.name}
    owners = _headless(tests)
    seen = {_key(test) for test in tests if test.name and test.tensors}
    anything_better = bool(framed) or any(test.sign > Sign.ABORT for test in tests)
    kept = []
    for test in tests:
        owner = test
        if test in owners:
            owner = owners[test]
        elif test.name and not test.framed:
            owner = by_function.get(test.name.bare, test)
        elif not test.framed:
            if _key(test) in seen or (test.sign <= Sign.ABORT and anything_better):
                continue
            seen.add(_key(test))
        if owner is not test and not (test.tensors and any(each.role is Role.DETAILS for each in owner.sections)):
            owner.sections += test.sections
        kept.append(owner)
    return list(dict.fromkeys(kept))


def _headless(tests: list[FailedTest]) -> dict[FailedTest, FailedTest]:
    """Pair tracebacks that have no heading with the tests that only the summary names.

    `pytest --tb=line` prints none, and a log that is cut at its start has lost the first. Counting from the end
    is right for both.
    """
    headless = [
        test
        for test in tests
        if not test.framed and (test.sections[0].marked or (test is tests[0] and test.sign > Sign.ABORT))
    ]
    listed = [test for test in tests if test.framed and all(each.role is Role.SUMMARY for each in test.sections)]
    owners = {}
    while headless and listed:
        test, owner = headless[-1], listed.pop()
        if _may_be_same(test, owner):
            owners[headless.pop()] = owner
    return owners


def _may_be_same(test: FailedTest, listed: FailedTest) -> bool:
    types = {section.error_type for section in (*test.sections, *listed.sections)} - {""}
    types |= {"AssertionError"} if test.tensors else set()
    if len(types) > 1 or (test.name and listed.name and test.name.bare != listed.name.without_parameters):
        return False
    return worst(test.tensors).items() <= worst(listed.tensors).items() or not listed.tensors


def _key(test: FailedTest) -> object:
    figures = {name: value for name, value in worst(test.tensors).items() if name not in ("rtol", "atol")}
    return test.sign, frozenset(figures.items()) or test.sections[0].message


def _failure(test: FailedTest, label: str | None, ledger: Ledger) -> Failure:
    sections = [*test.witnesses, *test.sections]
    tensors = test.tensors
    return Failure(
        test=label,
        kind=KINDS[test.sign],
        error_type=next((each.error_type for each in sections if each.error_type), ""),
        message=MESSAGE_END.split(next((each.message for each in sections if each.message), ""))[0][
            : limits.LINE_CHARS
        ],
        command=next((each.command for each in sections if each.command), None),
        seed=next((each.seed for each in sections if each.seed is not None), None),
        gpu=next((each.gpu for each in sections if each.gpu), ledger.gpu),
        tensors=tuple(Tensor(**with_percent(tensor)) for tensor in tensors[: limits.TENSORS]),
        excerpt=next((each.excerpt for each in sections if each.excerpt), ""),
        **worst(tensors),
    )
