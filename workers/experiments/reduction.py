"""Finds few nodes that still fail. Nodes are numbered in the order of evaluation, and all of them together fail."""

from bisect import bisect_left
from collections.abc import Callable, Iterator

Nodes = tuple[int, ...]
Fails = Callable[[Nodes], bool]


def first_diverging(count: int, fails: Fails) -> int:
    """The model fails when it ends with this node, and not when it ends just before."""
    return bisect_left(range(count - 1), True, key=lambda last: fails(tuple(range(last + 1))))


def shrink(last: int, fails: Fails) -> Iterator[Nodes]:
    """Ever smaller sets that fail, from the nodes up to `last`. No one node can be taken from the final set."""
    kept = tuple(range(last + 1))
    yield kept
    length = 1
    while length < len(kept):  # most faults lie in the last node, or in its fusion with the few before it
        if fails(kept[-length:]):
            kept = kept[-length:]
            yield kept
        length *= 2
    step = len(kept) // 2
    while step:
        rests = (kept[:start] + kept[start + step :] for start in range(0, len(kept), step))
        if smaller := next((rest for rest in rests if rest and fails(rest)), None):
            kept = smaller
            yield kept
            step = min(step, len(kept) // 2)
        else:
            step //= 2
