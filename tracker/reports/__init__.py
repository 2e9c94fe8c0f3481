"""Turns logs, saved pages and JUnit XML into failures. docs/reports.md describes what is read."""

from tracker.reports.reading import decode, read_bytes, read_file, read_output, read_pieces, read_text
from tracker.reports.results import Failure, Figures, Kind, Reading, Report, Tensor, Upstream

__all__ = [
    "Failure",
    "Figures",
    "Kind",
    "Reading",
    "Report",
    "Tensor",
    "Upstream",
    "decode",
    "read_bytes",
    "read_file",
    "read_output",
    "read_pieces",
    "read_text",
]
