"""Masking logs from CI, and what was read from them. Needs no database."""

import gzip
import io
from collections.abc import Iterable
from dataclasses import replace

from tracker.masking.rewriting import Hide
from tracker.reports import Failure, Report

PIECE_CHARS = 2**20
LONGEST_SECRET = 2**16  # characters, in any of its spellings


def masked_report(report: Report, hide: Hide) -> Report:
    return replace(
        report,
        failures=[masked_failure(failure, hide) for failure in report.failures],
        passed=list(map(hide, report.passed)),
        skipped=list(map(hide, report.skipped)),
        title=report.title and hide(report.title),
        full_names={hide(name): hide(full) for name, full in report.full_names.items()},
    )


def masked_failure(failure: Failure, hide: Hide) -> Failure:
    return replace(
        failure,
        test=failure.test and hide(failure.test),
        message=hide(failure.message),
        command=failure.command and hide(failure.command),
        gpu=failure.gpu and hide(failure.gpu),
        tensors=tuple(replace(tensor, name=tensor.name and hide(tensor.name)) for tensor in failure.tensors),
        excerpt=hide(failure.excerpt),
    )


def masked_gzip(packed: bytes, hide: Hide) -> bytes | None:
    """None if the text holds nothing to hide."""
    if not any(is_changed for _, is_changed in _pieces(packed, hide)):
        return None
    repacked = io.BytesIO()
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=repacked, mtime=0) as packer:
        for piece, _ in _pieces(packed, hide):
            packer.write(piece.encode())
    return repacked.getvalue()


def _pieces(packed: bytes, hide: Hide) -> Iterable[tuple[str, bool]]:
    """The end of each piece is looked at again with the next, as a secret may lie across the cut."""
    rest = ""
    with gzip.open(io.BytesIO(packed), "rt", encoding="utf-8", errors="replace", newline="") as text:
        while piece := text.read(PIECE_CHARS):
            hidden = hide(rest + piece)
            yield hidden[:-LONGEST_SECRET], hidden != rest + piece
            rest = hidden[-LONGEST_SECRET:]
    yield rest, False
