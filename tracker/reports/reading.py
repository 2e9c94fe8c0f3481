"""The ways in: a file, bytes, text, or the output of a reproducer."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from tracker.errors import UserError
from tracker.reports.heading import read_heading
from tracker.reports.ledger import CTEST_VERBOSE, UNFINISHED, Ledger
from tracker.reports.results import Failure, Figures, Reading, Report
from tracker.reports.scanner import scan
from tracker.reports.sections import Role
from tracker.reports.settle import settle
from tracker.reports.sources import PIECE_BYTES, Source, refuse_if_too_large

HEADING_CHARS = 64 * 1024


def read_file(path: Path) -> Report:
    try:
        with path.open("rb") as stream:
            return read_pieces(Source(stream if stream.seekable() else io.BytesIO(stream.read())))
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error


def read_bytes(data: bytes) -> Report:
    return read_pieces(Source(io.BytesIO(data)))


def read_text(text: str) -> Report:
    refuse_if_too_large(len(text))
    return read_pieces(_pieces(text))


def decode(data: bytes) -> str:
    """The original text, unpacked and decoded but not repaired."""
    return "".join(Source(io.BytesIO(data)))


def read_output(text: str) -> Reading:
    """Read what a reproducer printed. In doubt, this says that it did not pass."""
    try:
        ledger = scan(_pieces(text), own_output=True)
    except UserError as error:
        return Reading([Failure(test=None, kind="error", message=str(error))])
    failures, passed, skipped, _ = settle(ledger)
    counts = _counts(ledger)
    if counts["failed"] and not failures:
        failures = [Failure(test=None, kind="error", message=f"The summary counts {counts['failed']} failed.")]
    return Reading(
        failures=failures,
        passed=list(passed),
        nothing_ran="" if failures else _why_nothing_ran(ledger, any_passed=bool(passed), any_skipped=bool(skipped)),
        tests_run=counts["passed"] + counts["failed"] if ledger.counts else None,
        tests_passed=counts["passed"] if ledger.counts else None,
        tests_skipped=max(sum(each["skipped"] for each in ledger.counts.values()), len(skipped), len(ledger.doubts)),
        figures=Figures(**ledger.measured) if ledger.measured and not failures else None,
    )


def _pieces(text: str) -> Iterator[str]:
    for start in range(0, len(text), PIECE_BYTES):
        # A lone surrogate can be neither searched nor stored.
        yield text[start : start + PIECE_BYTES].encode(errors="replace").decode()


def read_pieces(pieces: Iterable[str]) -> Report:
    """For text that is already within the limits, as that of a `Source` is."""
    head = ""

    def keeping_head() -> Iterator[str]:
        nonlocal head
        for piece in pieces:
            head += piece[: HEADING_CHARS - len(head)]
            yield piece

    failures, passed, skipped, full_names = settle(scan(keeping_head()))
    return Report(failures, passed, skipped, *read_heading(head), full_names=full_names)


def _counts(ledger: Ledger) -> Counter[str]:
    total = sum(ledger.counts.values(), Counter[str]())
    if "ctest" not in ledger.counts or CTEST_VERBOSE in ledger.flags:
        return total
    # ctest shows the counts of the programs that it runs only when they fail, which would make a fix look like a loss.
    return ledger.counts["ctest"] if ledger.counts["ctest"]["failed"] or not total["failed"] else total


def _why_nothing_ran(ledger: Ledger, *, any_passed: bool, any_skipped: bool) -> str:
    for frame, counts in ledger.counts.items():
        if not counts["passed"]:
            return f"{frame} skipped every test" if counts["skipped"] else f"{frame} ran no tests"
    if ledger.section.role is Role.RUNNING and ledger.section.name and ledger.section.frame not in ledger.counts:
        return f"{ledger.section.name.spellings()[0]} started and never finished"
    if UNFINISHED in ledger.flags:
        return "the test run never finished"
    if ledger.counts:
        # A test that prints "skipping" and returns is counted as a pass by its frame.
        counts = _counts(ledger)
        return next(iter(ledger.doubts)) if len(ledger.doubts) - counts["skipped"] >= max(counts["passed"], 1) else ""
    if any_skipped and not any_passed:
        return "every test was skipped"
    return next(iter(ledger.doubts), "")
