"""Which token each slot of the cache holds. Sequences that begin alike get the same slots."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

Path = Int[np.ndarray, " length"]
"""A sequence, as the slot of each of its tokens."""
EMPTY: Path = np.zeros(0, np.int32)


class Span(NamedTuple):
    """The tokens of `path` from `start` on."""

    path: Path
    start: int

    @property
    def size(self) -> int:
        return len(self.path) - self.start


class PrefixTree:
    """A slot that no path holds keeps its token until the room is needed, so a later sequence may still find it."""

    def __init__(self) -> None:
        self.tokens, self._holders = np.zeros(0, np.int32), np.zeros(0, np.int32)
        self.pending: list[Span] = []
        """Slots that have been given out and not computed, parents first. Each span holds its path."""
        self.promised = 0
        """Slots that running sequences may soon ask for."""
        self._idle: collections.OrderedDict[int, None] = collections.OrderedDict()
        # An edge starts at a serial number and not a slot, so reusing a slot cuts off what grew from it.
        self._children: dict[tuple[int, int], int] = {}
        self._edges: dict[int, tuple[int, int]] = {}
        self._serials: dict[int, int] = {}
        self._next_serial = itertools.count(1)

    @property
    def capacity(self) -> int:
        return len(self.tokens)

    def grow(self, capacity: int) -> None:
        self._idle = collections.OrderedDict.fromkeys([*range(self.capacity, capacity), *self._idle])
        self.tokens, self._holders = (np.pad(x, (0, capacity - len(x))) for x in (self.tokens, self._holders))

    def forget(self) -> None:
        """No later sequence shares what is there now."""
        self._children.clear()
        self._edges.clear()

    def shortfall(self, tokens: Sequence[int], more: int = 0) -> int:
        """How many slots are lacking to hold `tokens` and then `more` of them, and to keep what is promised."""
        return self.lacking(tokens, more + self.promised)

    def lacking(self, tokens: Sequence[int], more: int = 0) -> int:
        """The same, whatever is promised."""
        held = sum(1 for _ in itertools.takewhile(lambda slot: slot not in self._idle, self.found(tokens)))
        return max(len(tokens) - held + more - len(self._idle), 0)

    def found(self, tokens: Sequence[int]) -> Iterator[int]:
        """The slots of as long a beginning of `tokens` as is there."""
        serial = 0
        for token in tokens:
            if (slot := self._children.get((serial, token))) is None:
                return
            yield slot
            serial = self._serials[slot]

    def extend(self, path: Path, tokens: Sequence[int]) -> Path:
        """The longer path, which takes over the caller's hold on `path`."""
        try:
            return self._extend(path, tokens)
        except BaseException:  # After Ctrl-C, a slot that was claimed and never made pending must not be found.
            self.forget()
            raise

    def _extend(self, path: Path, tokens: Sequence[int]) -> Path:
        serial, slots, new = self._serials[path[-1]] if len(path) else 0, [], 0
        for token in tokens:
            if (slot := self._children.get((serial, token))) is None:
                slot, new = self._claim((serial, token)), new + 1
            self._idle.pop(slot, None)
            serial = self._serials[slot]
            slots.append(slot)
        self._holders[slots] += 1
        longer = np.concatenate([path, np.array(slots, np.int32)])
        if new:
            self.pending.append(Span(self.hold(longer), len(longer) - new))
        return longer

    def hold(self, path: Path) -> Path:
        """One more hold on a path that is held already."""
        self._holders[path] += 1
        return path

    def release(self, path: Path) -> None:
        self._holders[path] -= 1
        for slot in path[self._holders[path] == 0][::-1].tolist():  # Leaves are reused before their parents.
            self._idle[slot] = None

    def _claim(self, edge: tuple[int, int]) -> int:
        slot, _ = self._idle.popitem(last=False)
        if slot in self._edges:
            del self._children[self._edges[slot]]
        self._children[edge], self._edges[slot], self._serials[slot] = slot, edge, next(self._next_serial)
        self.tokens[slot] = edge[1]
        return slot
