"""Which elements of an output are compared: all of them, or those that a mask does not mark as padding."""

from __future__ import annotations

import math
from typing import Any, Mapping, Sequence

import numpy as np


def fits(mask: Any, shape: Sequence[int]) -> bool:
    """A mask lines up with the leading axes, as [batch, token] does with [batch, token, feature]."""
    return bool(tuple(shape[: mask.ndim]) == mask.shape)


def may_be_pooled(mask: Any, shape: Sequence[int], outputs: Sequence[Sequence[int]]) -> bool:
    """With as many tokens as features, [batch, feature] fits the mask by chance, and it would hide features."""
    return mask.ndim > 1 and tuple(shape) == mask.shape and (*shape, shape[-1]) in map(tuple, outputs)


class Selection:
    """The compared elements of a tensor, numbered from 0 in row-major order. `mask` fits, and is false at padding."""

    def __init__(self, shape: Sequence[int], mask: Any = None) -> None:
        self.shape = tuple(shape)
        self.is_whole = mask is None or bool(mask.all())
        self._mask = np.array(True) if self.is_whole else mask
        self._rows = self._mask.ravel().nonzero()[0]
        self._row_length = math.prod(self.shape[self._mask.ndim :])
        self.count = len(self._rows) * self._row_length

    def flags(self) -> Any:
        """Whether each element is compared. It is a view, and takes no memory."""
        trailing = (1,) * (len(self.shape) - self._mask.ndim)
        return np.broadcast_to(self._mask.reshape(self._mask.shape + trailing), self.shape)

    def positions(self, numbers: Any) -> Any:
        """Where the elements with these numbers lie in the flattened tensor."""
        if self.is_whole:
            return numbers
        row, offset = divmod(numbers, self._row_length)
        return self._rows[row] * self._row_length + offset

    def count_before(self, position: int) -> int:
        row, offset = divmod(position, self._row_length)
        before = int(self._rows.searchsorted(row))
        return before * self._row_length + (offset if row in self._rows[before : before + 1] else 0)

    def count_within(self, box: Mapping[int, Sequence[int]]) -> int:
        """`box` gives the indices that count along some of the axes."""
        mask = self._mask
        for axis in range(mask.ndim):
            mask = mask.take(np.asarray(box[axis], int), axis) if axis in box else mask
        lengths = [len(box[axis]) if axis in box else length for axis, length in enumerate(self.shape)]
        return int(mask.sum()) * math.prod(lengths[mask.ndim :])
