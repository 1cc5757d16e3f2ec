"""Log-probabilities of given tokens."""

import dataclasses
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lamda_jax.data.tokenizer import Example
from lamda_jax.errors import Diverged
from lamda_jax.inference.engine import Engine, Readout
from lamda_jax.inference.passes import SIZES
from lamda_jax.inference.prefix_tree import EMPTY, Path
from lamda_jax.inference.sharing import OWNER

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Score:
    logprob: float
    token_logprobs: list[float]
    is_greedy: bool
    """Whether every scored token is the likeliest one at its place."""


def log_probability(logits: Float[Array, "slots vocab"], tokens: Int[Array, "slots n"]) -> Float[Array, "slots n"]:
    return jnp.take_along_axis(logits, tokens, axis=-1) - jax.nn.logsumexp(logits, axis=-1, keepdims=True)


def _judge(logits: Float[Array, "slots vocab"], targets: Int[Array, "slots 1"]) -> tuple[Array, Array]:
    return log_probability(logits, targets)[:, 0], jnp.take_along_axis(logits, targets, axis=-1)[:, 0] == logits.max(-1)


@dataclasses.dataclass(frozen=True)
class _Among:
    options: tuple[int, ...]

    def __call__(self, logits: Float[Array, "slots vocab"]) -> Float[Array, "slots options"]:
        return jax.nn.softmax(logits[:, np.array(self.options)])


def score(
    engine: Engine, examples: Sequence[Example], progress: Callable[[int], object] = lambda count: None
) -> list[Score]:
    def read(indices: list[int], paths: list[Path]) -> list[Score]:
        scores = _scores(engine, [examples[i] for i in indices], paths)
        progress(len(indices))
        return scores

    return over_examples(engine, examples, read)


def over_examples(
    engine: Engine, examples: Sequence[Example], read: Callable[[list[int], list[Path]], Iterable[T]]
) -> list[T]:
    """`_over_paths` of each example up to its last scored token, at which nothing looks."""
    return _over_paths(engine, [tokens[: np.flatnonzero(scored).max(initial=0)] for tokens, scored in examples], read)


def choice_probabilities(
    engine: Engine, sequences: Sequence[list[int]], options: Sequence[int], last: int = 1
) -> Float[np.ndarray, "sequences last options"]:
    """Which of `options` follows each of a sequence's `last` tokens, given that one of them does."""

    def read(indices: list[int], paths: list[Path]) -> np.ndarray:
        slots = np.concatenate([path[-last:] for path in paths]).tolist()
        return engine.read(_Among(tuple(options)), slots).reshape(len(paths), last, -1)

    probabilities = np.reshape(_over_paths(engine, sequences, read), (len(sequences), last, len(options)))
    require_finite(probabilities)
    return probabilities


def require_finite(values: np.ndarray) -> None:
    if np.isnan(values).any():
        raise Diverged("The model's logits are not finite, so its weights are damaged or have diverged.")


def _over_paths(
    engine: Engine, sequences: Sequence[list[int]], read: Callable[[list[int], list[Path]], Iterable[T]]
) -> list[T]:
    """Holds sequences in the cache, as many at a time as fit, and calls `read` with their indices and paths.

    They are computed in sorted order, which brings common beginnings together, and returned in the order given.
    """
    if sequences and (owner := OWNER.get()):
        return owner.call(engine, max(map(len, sequences)), lambda: _over_paths(engine, sequences, read))
    tree, results, held = engine.tree, dict[int, T](), dict[int, Path]()

    def finish() -> None:
        if held:
            results.update(zip(held, read(list(held), list(held.values())), strict=True))
        while held:
            tree.release(held.popitem()[1])

    try:
        new = 0
        for i in sorted(range(len(sequences)), key=sequences.__getitem__):
            tokens = sequences[i]
            if tree.shortfall(tokens) or new >= 8 * SIZES[-1] * engine.devices:
                finish()
                engine.fit(tokens)
                new = 0
            spans = len(tree.pending)
            held[i] = tree.extend(EMPTY, tokens)
            new += sum(span.size for span in tree.pending[spans:])
        finish()
    finally:
        for path in held.values():
            tree.release(path)
    return [results[i] for i in range(len(sequences))]


def read_scored(engine: Engine, readout: Readout, examples: list[Example], paths: list[Path]) -> list[Any]:
    """For each example, `readout(logits, targets)` at its scored tokens. One of them must score some."""
    places: dict[tuple[int, int], int] = {}  # A token that several examples score at one slot is looked at once.
    wanted = [
        [places.setdefault((slots[at - 1], tokens[at]), len(places)) for at in np.flatnonzero(scored).tolist()]
        for (tokens, scored), slots in zip(examples, map(np.ndarray.tolist, paths), strict=True)
    ]
    pairs = np.array(list(places), np.int32)
    values = engine.read(readout, pairs[:, 0].tolist(), pairs[:, 1:])
    return [jax.tree.map(operator.itemgetter(own), values) for own in wanted]


def _scores(engine: Engine, examples: list[Example], paths: list[Path]) -> list[Score]:
    if not any(any(example.scored) for example in examples):
        return [Score(0.0, [], True) for _ in examples]
    judged = read_scored(engine, _judge, examples, paths)
    require_finite(np.concatenate([logprobs for logprobs, _ in judged]))
    return [Score(math.fsum(logprobs), logprobs.tolist(), bool(greedy.all())) for logprobs, greedy in judged]
