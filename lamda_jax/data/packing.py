"""Whole examples packed into rows, and those rows as a function of the step."""

import bisect
import functools
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from lamda_jax.data.batch import Batch


class Packable(Protocol):
    """An `Example`, or anything else that says what the target after each token but the last is."""

    @property
    def tokens(self) -> list[int]: ...

    @property
    def scored(self) -> list[bool]: ...

    @property
    def targets(self) -> list[int]: ...


def best_fit(sizes: Sequence[int], length: int) -> list[list[int]]:
    """Which items go in each row: the longest first, each into the fullest row that has room for it."""
    rows: list[list[int]] = []
    by_room: dict[int, list[list[int]]] = {}
    rooms: list[int] = []  # The keys of `by_room`, in order.
    for item in sorted(range(len(sizes)), key=lambda item: -sizes[item]):
        if (at := bisect.bisect_left(rooms, sizes[item])) == len(rooms):
            room, row = length, list[int]()
            rows.append(row)
        else:
            room, row = rooms[at], by_room[rooms[at]].pop()
            if not by_room[room]:
                del by_room[rooms.pop(at)]
        row.append(item)
        if (room := room - sizes[item]) not in by_room:
            bisect.insort(rooms, room)
        by_room.setdefault(room, []).append(row)
    return rows


class PackedExamples:
    """A `BatchSource`. An example of n tokens takes n - 1 positions. Every epoch has its own order of rows."""

    def __init__(self, examples: Sequence[Packable], batch_size: int, length: int, seed: int = 0):
        self.examples, self.batch_size, self.length = examples, batch_size, length
        # Shuffled first, so that examples of one length do not share rows with their neighbours in the file.
        order = np.random.default_rng(seed).permutation(len(examples)).tolist()
        sizes = [len(examples[i].tokens) - 1 for i in order]
        self.rows = [[order[item] for item in row] for row in best_fit(sizes, length)]
        self.fill = sum(sizes) / (len(self.rows) * length)
        self._order = functools.lru_cache(2)(
            lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(self.rows))
        )

    def read(self, step: int, rows: Sequence[int]) -> Batch:
        places = (divmod(step * self.batch_size + row, len(self.rows)) for row in rows)
        return self.take([self._order(epoch)[index] for epoch, index in places])

    def take(self, rows: Sequence[int]) -> Batch:
        inputs, targets, weights, segments, positions = np.zeros((5, len(rows), self.length), np.int32)
        for r, row in enumerate(rows):
            end = 0
            for segment, one in enumerate((self.examples[i] for i in self.rows[row]), 1):
                at = r, slice(end, end := end + len(one.tokens) - 1)
                inputs[at], targets[at], weights[at] = one.tokens[:-1], one.targets, one.scored[1:]
                segments[at], positions[at] = segment, np.arange(len(one.tokens) - 1)
        return Batch(
            decoder_input_tokens=inputs,
            decoder_target_tokens=targets,
            decoder_loss_weights=weights.astype(np.float32),
            decoder_segment_ids=segments,
            decoder_positions=positions,
        )
