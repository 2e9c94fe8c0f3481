"""Whether a comparison is asserted. `np.allclose` and `approx` only answer a question, and "no" may be right."""

from __future__ import annotations

import ast
import linecache
from functools import lru_cache
from types import FrameType
from typing import Iterator

UNSURE = (ast.Compare, ast.BoolOp, ast.IfExp, ast.Lambda, ast.comprehension)  # may ask more than they assert


def is_asserted(frame: FrameType, check: str) -> bool:
    """Whether the frame is in `assert a == b` for the check "==", or else in `assert check(a, b)`."""
    return (frame.f_lineno, check) in _asserted_in(frame.f_code.co_filename)


@lru_cache(maxsize=None)
def _asserted_in(file: str) -> set[tuple[int, str]]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return set()
    return {
        (line, check)
        for node in ast.walk(tree)
        if isinstance(node, (ast.Assert, ast.Call))
        for check in _checks(node)
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    }


def _checks(node: ast.Assert | ast.Call) -> Iterator[str]:
    if isinstance(node, ast.Assert):
        claim = node.test
    elif _name(node) == "assertTrue" and node.args:
        claim = node.args[0]
    else:
        return
    is_conjunction = isinstance(claim, ast.BoolOp) and isinstance(claim.op, ast.And)
    for part in getattr(claim, "values", []) if is_conjunction else [claim]:
        if any(isinstance(inner, UNSURE) and inner is not part for inner in ast.walk(part)):
            continue
        if isinstance(part, ast.Call):
            yield _name(part)
        elif isinstance(part, ast.Compare) and all(isinstance(operator, ast.Eq) for operator in part.ops):
            yield "=="


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))
