"""Which examples each step sees. That depends on the seed and the step, and on nothing about the devices."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from lamda_jax.data.tokenizer import Example
from lamda_jax.unlearning.folding import Constants, Layout, Row

Group = Mapping[str, Example]
"""Examples that must share a row, by their part: an answer and the refusal that DPO prefers to it."""
_FORGET, _RETAIN, _REFUSAL = range(3)  # Streams of random numbers.


@dataclasses.dataclass(frozen=True)
class Curriculum:
    """Each step takes `size` forget rows and as many retain rows, and each set is gone through in shuffled epochs."""

    forget: Sequence[Example]
    size: int
    steps: int
    seed: int = 0
    parts: tuple[str, ...] = ("forget",)
    retain: Sequence[Example] = ()
    refusal: Callable[[int, int], Example] | None = None
    """A forget row's question with another answer, from the row's index and a random number."""

    def groups(self, step: int) -> list[Group]:
        epoch = step * self.size // len(self.forget)
        return self._epochs(epoch)[step - steps_for(epoch, len(self.forget), self.size)]

    def examples(self, part: str) -> Iterator[Example]:
        return (group[part] for step in range(self.steps) for group in self.groups(step) if part in group)

    @functools.cached_property
    def digest(self) -> str:
        """Of every token of every step, so it changes with the rows, the template, the tokenizer and the seed."""
        digest = hashlib.sha256()
        for step in range(self.steps):
            seen = [(part, one.tokens, sum(one.scored)) for group in self.groups(step) for part, one in group.items()]
            digest.update(repr(seen).encode())
        return digest.hexdigest()[:16]

    @functools.cached_property
    def _epochs(self) -> Callable[[int], list[list[Group]]]:
        return functools.lru_cache(1)(self._epoch)

    def _epoch(self, epoch: int) -> list[list[Group]]:
        """The steps that begin in an epoch. They trade rows until they are equally long, which leaves no padding."""
        first, end = (steps_for(one, len(self.forget), self.size) for one in (epoch, epoch + 1))
        places = range(first * self.size, end * self.size)
        draws = np.random.default_rng([self.seed, _REFUSAL, epoch]).integers(2**31, size=len(places)).tolist()
        rows = self._shuffled(_FORGET, len(self.forget), places)
        sets = [[self._forgotten(row, draw) for row, draw in zip(rows, draws, strict=True)]]
        if "retain" in self.parts:
            sets.append([{"retain": self.retain[row]} for row in self._shuffled(_RETAIN, len(self.retain), places)])
        columns = [groups[column :: self.size] for groups in sets for column in range(self.size)]
        orders = _levelled(np.array([[_length(group) for group in column] for column in columns]))
        return [[column[i] for column, i in zip(columns, step, strict=True)] for step in orders.T.tolist()]

    def _forgotten(self, row: int, draw: int) -> Group:
        group = {"forget": self.forget[row]} if "forget" in self.parts else {}
        return group | ({"refusal": self.refusal(row, draw)} if self.refusal and "refusal" in self.parts else {})

    def _shuffled(self, stream: int, count: int, places: range) -> list[int]:
        epochs = range(places[0] // count, places[-1] // count + 1)
        order = np.concatenate([np.random.default_rng([self.seed, stream, one]).permutation(count) for one in epochs])
        return order[places[0] % count :][: len(places)].tolist()


class FoldedBatches:
    """A `BatchSource` with one row for each device and microbatch. Forget and retain examples share the rows."""

    def __init__(
        self,
        curriculum: Curriculum,
        rows: int,
        reads_last: bool = False,
        constants: Constants | None = None,
        least: Layout | None = None,
    ):
        self.curriculum, self.batch_size, self.constants = curriculum, rows, constants or {}
        every_row = (row for step in range(curriculum.steps) for row in self._rows(step))
        self.layout = Layout.holding(every_row, reads_last, least)

    def read(self, step: int, rows: Sequence[int]) -> dict[str, Any]:
        return self.layout.arrays(self._rows(step), rows, self.constants)

    def _rows(self, step: int) -> list[Row]:
        """The longest group first, each into the shortest row."""
        rows = [{part: list[Example]() for part in self.curriculum.parts} for _ in range(self.batch_size)]
        lengths = [0] * len(rows)
        for group in sorted(self.curriculum.groups(step), key=_length, reverse=True):
            shortest = lengths.index(min(lengths))
            lengths[shortest] += _length(group)
            for part, example in group.items():
                rows[shortest][part].append(example)
        return list(rows)


def steps_for(epochs: float, rows: int, batch_size: int) -> int:
    return math.ceil(round(epochs * rows / batch_size, 9))


def _length(group: Group) -> int:
    return sum(len(example.tokens) for example in group.values())


def _levelled(sizes: Int[np.ndarray, "columns steps"]) -> Int[np.ndarray, "columns steps"]:
    """An order for each column in turn, which gives its longest entry to the step that is otherwise the shortest."""
    orders, totals = np.empty_like(sizes), sizes.sum(0)
    for order, column in zip(orders, sizes, strict=True):
        others = totals - column
        order[np.argsort(others, kind="stable")] = np.argsort(-column, kind="stable")
        totals = others + column[order]
    return orders
