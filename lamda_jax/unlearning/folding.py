"""Examples packed into rows in which a shared beginning, such as the system prompt, is held once.

All but attention works on those folded rows. Attention reads them unfolded, each example whole.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from lamda_jax.data.tokenizer import Example
from lamda_jax.model.decoder import Decoder

Row = Mapping[str, Sequence[Example]]
"""A row's examples, by their part: forget, refusal or retain. Each ends with its scored tokens."""
Constants = Mapping[str, Mapping[tuple[int, ...], np.ndarray]]
"""For some parts, what the reference gives at each scored token of an example, by the example's tokens."""

_MULTIPLE = 16
_BLOCK = 128  # Answers are short, so a wider window of keys would be mostly masked.


class _Tree(NamedTuple):
    slots: dict[tuple[int, int], int]
    """By the slot before and the token."""
    paths: dict[str, list[list[int]]]
    """Each example's slots."""

    @classmethod
    def of(cls, row: Row, reads_last: bool) -> Self:
        slots: dict[tuple[int, int], int] = {}

        def path(tokens: list[int], slot: int = -1) -> list[int]:
            return [slot := slots.setdefault((slot, token), len(slots)) for token in tokens]

        end = None if reads_last else -1
        return cls(slots, {part: [path(one.tokens[:end]) for one in examples] for part, examples in row.items()})


@dataclasses.dataclass(frozen=True)
class Layout:
    """The one shape of a run's rows, so that its step is compiled once."""

    folded: int
    unfolded: int
    tokens: Mapping[str, int]
    answers: Mapping[str, int]
    reads_last: bool
    """Whether states are read at the scored tokens themselves, and not before them, where they are predicted."""

    @classmethod
    def holding(cls, rows: Iterable[Row], reads_last: bool, least: Self | None = None) -> Self:
        """The smallest that holds `rows`, and all that `least` does."""
        least = least or cls(1, 1, {}, {}, reads_last)
        folded, unfolded, tokens, answers = least.folded, least.unfolded, dict(least.tokens), dict(least.answers)
        for row in rows:
            tree = _Tree.of(row, reads_last)
            folded = max(folded, len(tree.slots))
            unfolded = max(unfolded, sum(len(path) for paths in tree.paths.values() for path in paths))
            for part, examples in row.items():
                tokens[part] = max(tokens.get(part, 1), _rounded_up(sum(sum(one.scored) for one in examples)))
                answers[part] = max(answers.get(part, 1), len(examples))
        return cls(_rounded_up(folded), _rounded_up(unfolded), tokens, answers, reads_last)

    def arrays(self, rows: Sequence[Row], wanted: Sequence[int], constants: Constants) -> dict[str, Any]:
        """The `wanted` ones of a step's rows. Each carries the whole step's counts, which means are taken over."""
        batch = jax.tree.map(lambda *each: np.stack(each), *(self._row(rows[i], constants) for i in wanted))
        for part, arrays in batch["parts"].items():
            lengths = [sum(one.scored) for row in rows for one in row[part]]
            arrays["all_tokens"] = np.full((len(wanted), 1), sum(lengths), np.float32)
            arrays["all_answers"] = np.full((len(wanted), 1), len(lengths), np.float32)
        return batch

    def _row(self, row: Row, constants: Constants) -> dict[str, Any]:
        tree = _Tree.of(row, self.reads_last)
        paths = [path for paths in tree.paths.values() for path in paths]
        unfolded = _joined(paths, self.unfolded)
        first_seen = np.unique(unfolded, return_index=True)[1]
        parts = {}
        for part, examples in row.items():
            size, lengths = self.tokens[part], [sum(one.scored) for one in examples]
            parts[part] = {
                "slots": _joined((path[-n:] for path, n in zip(tree.paths[part], lengths, strict=True)), size),
                "targets": _joined((one.tokens[-n:] for one, n in zip(examples, lengths, strict=True)), size),
                "owners": _joined(([i] * n for i, n in enumerate(lengths)), size, fill=-1),
                "lengths": _joined([lengths], self.answers[part]),
            }
            if known := constants.get(part):
                values = np.concatenate([next(iter(known.values()))[:0], *(known[tuple(x.tokens)] for x in examples)])
                parts[part]["reference"] = np.pad(values, [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1))
        positions = _joined((range(len(path)) for path in paths), self.unfolded)
        return {
            "decoder_input_tokens": _joined([[token for _, token in tree.slots]], self.folded),
            "decoder_positions": _joined([positions[first_seen]], self.folded),
            "decoder_segment_ids": _joined(([i] * len(path) for i, path in enumerate(paths, 1)), self.unfolded),
            "unfold": unfolded,
            "fold": _joined([first_seen], self.folded),
            "parts": parts,
        }


def states_of(model: Decoder, batch: Mapping[str, Any], block: int | None) -> dict[str, Float[Array, "rows tokens d"]]:
    """For each part, what the head reads at its scored tokens; or with `block`, that block's output."""
    segments = batch["decoder_segment_ids"]
    attention = model.attention(segments, _BLOCK)

    def attend(*query_key_value: Array) -> Array:
        return _take(attention(*(_take(x, batch["unfold"]) for x in query_key_value)), batch["fold"])

    depth = None if block is None else block + 1
    states = model(batch["decoder_input_tokens"], segments, batch["decoder_positions"], depth, attend)
    return {part: _take(states, arrays["slots"]) for part, arrays in batch["parts"].items()}


def _take(rows: Float[Array, "rows length *rest"], places: Int[Array, "rows n"]) -> Float[Array, "rows n *rest"]:
    return jax.vmap(lambda row, own: row[own])(rows, places)


def _joined(lists: Iterable[Iterable[int]], size: int, fill: int = 0) -> np.ndarray:
    values = [value for one in lists for value in one]
    return np.array(values + [fill] * (size - len(values)), np.int32)


def _rounded_up(size: int) -> int:
    return -(-size // _MULTIPLE) * _MULTIPLE
