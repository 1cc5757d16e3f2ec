"""Lays out new tokens of any number of sequences as passes through the model, in few distinct shapes.

A pass is groups of neighbouring tokens. A group reads each key that any of its tokens needs, once, so the
samples of one prompt read that prompt together.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from lamda_jax.inference.prefix_tree import PrefixTree, Span

SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512)
"""Tokens on each device in a pass."""
NOWHERE = np.iinfo(np.int32).max
"""The slot of a padding token, whose writes are dropped."""
_KEY_COSTS = {1: 5.5, 4: 4.0, 16: 1.75, 64: 1.2}
"""For each size of group, the measured time that a key costs each token. Larger groups share the fetching."""
_FEWEST_KEYS = 1024
_ESSENTIAL_SIZES, _ESSENTIAL_GROUPS = (1, 16, 64, 512), (1, 16)
_WORTH_A_PROGRAM = 1 << 27
"""Multiplications that a shape must save in a pass. They take a CPU a millisecond, and compiling takes it a second."""


class Pass(NamedTuple):
    tokens: Int[np.ndarray, "groups group"]
    positions: Int[np.ndarray, "groups group"]
    slots: Int[np.ndarray, "groups group"]
    key_slots: Int[np.ndarray, "groups keys"]
    key_positions: Int[np.ndarray, "groups keys"]
    visible: Bool[np.ndarray, "groups group keys"]
    key_counts: Int[np.ndarray, " groups"]
    """Attention stops at the largest, so unused columns cost nothing."""


@dataclasses.dataclass(frozen=True)
class Planner:
    sizes: tuple[int, ...]
    groups: tuple[int, ...]
    devices: int
    fixed_cost: int
    """The time that a pass takes to read the weights, in tokens on one device."""

    @classmethod
    def of(cls, parameters: int, devices: int, fixed_cost: int) -> Self:
        """A small model gets few shapes: it would never earn back the compiling of the rest."""
        sizes = [SIZES[-1]]
        for size in reversed(SIZES[:-1]):
            if size in _ESSENTIAL_SIZES or (sizes[0] - size) * parameters >= _WORTH_A_PROGRAM:
                sizes.insert(0, size)
        groups = tuple(_KEY_COSTS) if 16 * parameters >= _WORTH_A_PROGRAM else _ESSENTIAL_GROUPS
        return cls(tuple(sizes), groups, devices, fixed_cost)

    def padded(self, count: int) -> int:
        return self.devices * next(size for size in self.sizes if size * self.devices >= count)

    def unpadded(self, count: int) -> int:
        """The most of `count` tokens that fill a pass, or the smallest pass."""
        return self.devices * max(size for size in self.sizes if size == 1 or size * self.devices <= count)

    def passes(self, tree: PrefixTree, spans: Sequence[Span]) -> Iterator[Pass]:
        waiting, left = collections.deque(spans), sum(span.size for span in spans)
        while left:
            count = self._next_count(waiting, left)
            taken, total = _take(waiting, count), self.padded(count)
            yield _lay_out(tree, taken, total, self._groups_for(taken, total))
            left -= count

    def _next_count(self, waiting: collections.deque[Span], left: int) -> int:
        count, a_pass = min(left, self.devices * self.sizes[-1]), self.devices * self.fixed_cost
        # Every group of a pass reads as many keys as its widest. Rows that are decoding share few and so are wide.
        decoding = sum(1 for _ in itertools.takewhile(lambda span: span.size == 1, itertools.islice(waiting, count)))
        if decoding >= a_pass:
            count = decoding
        exact = self.unpadded(count)
        return exact if exact < count and exact + a_pass + self.padded(count - exact) < self.padded(count) else count

    def _groups_for(self, spans: list[Span], total: int) -> list[int]:
        """Tokens go alone only where most of them are the only ones of their sequence."""
        each, are_lone = total // self.devices, 2 * len(spans) > sum(span.size for span in spans)
        return [size for size in self.groups if each % size == 0 and (size > 1 or are_lone)] or [1]


def _take(waiting: collections.deque[Span], count: int) -> list[Span]:
    """Takes `count` tokens off the front, cutting a span if need be."""
    taken = []
    while count and waiting:
        span = waiting.popleft()
        if span.size > count:
            waiting.appendleft(Span(span.path, span.start + count))
            span = Span(span.path[: span.start + count], span.start)
        taken.append(span)
        count -= span.size
    return taken


class _Group:
    def __init__(self, spans: list[Span]):
        self.spans = spans
        self.keys = spans[0].path if len(spans) == 1 else np.unique(np.concatenate([span.path for span in spans]))

    def columns(self, span: Span) -> np.ndarray:
        return np.arange(len(span.path)) if len(self.spans) == 1 else np.searchsorted(self.keys, span.path)


def _grouped(spans: list[Span], size: int) -> list[_Group]:
    waiting = collections.deque(spans)
    return [_Group(part) for part in iter(lambda: _take(waiting, size), [])]


def _lay_out(tree: PrefixTree, spans: list[Span], total: int, sizes: list[int]) -> Pass:
    """In groups of whichever of `sizes` makes attention cheapest."""
    layouts = {size: _grouped(spans, size) for size in sizes}
    widths = {size: max(len(group.keys) for group in groups) for size, groups in layouts.items()}
    size = min(sizes, key=lambda size: widths[size] * _KEY_COSTS[size])
    if size == 1:
        layouts[1].sort(key=lambda group: len(group.keys))
    width, count = _FEWEST_KEYS, total // size
    while width < widths[size]:
        width *= 4

    positions, slots = np.zeros((count, size), np.int32), np.full((count, size), NOWHERE, np.int32)
    key_slots, key_positions = np.zeros((2, count, width), np.int32)
    visible, key_counts = np.zeros((count, size, width), bool), np.zeros(count, np.int32)
    for g, group in enumerate(layouts[size]):
        key_counts[g], first = len(group.keys), 0
        key_slots[g] = group.keys[0]  # Any other slot may hold a NaN of earlier weights, which no mask hides.
        key_slots[g, : len(group.keys)] = group.keys
        for span in group.spans:
            columns, along, own = (group.columns(span), np.arange(len(span.path)), slice(first, first + span.size))
            positions[g, own], slots[g, own] = along[span.start :], span.path[span.start :]
            key_positions[g, columns] = along
            visible[g, own][:, columns] = along <= along[span.start :, None]
            first += span.size
    return Pass(tree.tokens.take(slots, mode="clip"), positions, slots, key_slots, key_positions, visible, key_counts)
