"""Full rows from a token store, mixed in the sources' shares, as a function of the step."""

import bisect
import hashlib
from collections.abc import Mapping, Sequence

import numpy as np

from lamda_jax.data.batch import Batch
from lamda_jax.data.manifest import window_ends
from lamda_jax.data.store import TokenStore, packed_rows
from lamda_jax.errors import RunError

_ROUNDS = 8
_MASK = (1 << 64) - 1


def apportion(rows: int, weights: Sequence[int]) -> list[int]:
    """How many of the first `rows` rows each source gives. No count falls as `rows` grows."""
    counts, total = [], sum(weights)
    for weight in weights:
        rest = rows * (total - weight) // total
        counts.append(rows - rest)
        rows, total = rest, total - weight
    return counts


def permuted(index: int, size: int, key: int) -> int:
    """Where a random permutation of `range(size)` sends `index`: a Feistel network with cycle walking."""
    half = max((size - 1).bit_length() + 1, 4) // 2
    low = (1 << half) - 1
    while True:
        left, right = index >> half, index & low
        for turn in range(_ROUNDS):
            mixed = (right + (key >> 16 * turn)) * 0x9E3779B97F4A7C15 & _MASK
            left, right = right, left ^ ((mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9 & _MASK) >> 64 - half
        if (index := left << half | right) < size:
            return index


class _ShuffledRows:
    """One source. Its endless stream is cut into rows, which are shuffled within a window.

    The first epoch has many windows, fixed in advance, since the source may be prepared only in part.
    Each later epoch is one window. A row that crosses a window's end stays in place, so no token is dropped.
    """

    def __init__(self, store: TokenStore, name: str, length: int, seed: int) -> None:
        self.stream, self._complete = store.stream(name), store.is_complete(name)
        self._name, self._length, self._seed = name, length, seed
        size = len(self.stream)
        ends = [end for end in window_ends(size) if end <= size]
        self._edges = [0, *ends, size] if self._complete else [0, *ends]

    def position(self, row: int) -> int:
        """Where the source's `row`-th row starts in the stream."""
        at, size = row * self._length, len(self.stream)
        if not self._complete and at + self._length > self._edges[-1]:
            raise RunError(
                f"The store holds too little of {self._name} for this step. Prepare it for more tokens."
            )
        if at < size:
            window = bisect.bisect_right(self._edges, at)
            start, end = self._edges[window - 1], self._edges[window]
        else:
            start = at // size * size
            end = start + size
        first, stop = -(-start // self._length), end // self._length
        if row >= stop:
            return at
        key = int.from_bytes(hashlib.sha256(f"{self._seed}/{self._name}/{start}".encode()).digest())
        return (first + permuted(row - first, stop - first, key)) * self._length


class MixtureBatches:
    """A `BatchSource`. A branch passes `first_step=step` and `consumed=parent.consumed_at(step)`."""

    def __init__(
        self,
        store: TokenStore,
        batch_size: int,
        length: int,
        seed: int,
        first_step: int = 0,
        consumed: Mapping[str, int] = {},
    ) -> None:
        self.batch_size, self.length = batch_size, length
        self._first_step, self._consumed = first_step, dict(consumed)
        self._start_id = store.tokenizer.start_id
        names = sorted(store.shares)
        self._sources = {name: _ShuffledRows(store, name, length, seed) for name in names}
        self._weights = [max(round(store.shares[name] * (1 << 40)), 1) for name in names]

    def consumed_at(self, step: int) -> dict[str, int]:
        """Each source's position in tokens at the start of `step`. One without a share keeps its place."""
        if step < self._first_step:
            raise ValueError(f"These batches begin at step {self._first_step}, not {step}.")
        before, now = (apportion(s * self.batch_size, self._weights) for s in (self._first_step, step))
        positions = dict(self._consumed)
        for name, skipped, count in zip(self._sources, before, now, strict=True):
            positions[name] = positions.get(name, 0) + (count - skipped) * self.length
        return positions

    def read(self, step: int, rows: Sequence[int]) -> Batch:
        wanted = np.asarray(rows, np.int64)
        if np.any((wanted < 0) | (wanted >= self.batch_size)):
            raise IndexError(f"A batch has rows 0 to {self.batch_size - 1}.")
        tokens = np.empty((len(wanted), self.length + 1), np.int32)
        starts = np.empty(tokens.shape, bool)
        here, following = self.consumed_at(step), self.consumed_at(step + 1)
        offset = 0
        for name, source in self._sources.items():
            first, count = -(-here[name] // self.length), (following[name] - here[name]) // self.length
            (mine,) = np.nonzero((offset <= wanted) & (wanted < offset + count))
            if len(mine):
                positions = [source.position(first + row - offset) - 1 for row in wanted[mine].tolist()]
                tokens[mine], starts[mine] = source.stream.read(positions, self.length + 1)
            offset += count
        return packed_rows(tokens, starts, self._start_id)
