"""Log-probabilities of given tokens."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lamda_jax.data.tokenizer import Example
from lamda_jax.inference.engine import Engine
from lamda_jax.inference.passes import SIZES
from lamda_jax.inference.prefix_tree import EMPTY, Path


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


def score(
    engine: Engine, examples: Sequence[Example], progress: Callable[[int], object] = lambda count: None
) -> list[Score]:
    """In the order given. They are computed in sorted order, which brings common beginnings together."""
    tree, scores, held = engine.tree, {}, dict[int, Path]()

    def finish() -> None:
        scores.update(zip(held, _scores(engine, [examples[i] for i in held], list(held.values())), strict=True))
        progress(len(held))
        while held:
            tree.release(held.popitem()[1])

    try:
        for i in sorted(range(len(examples)), key=lambda i: examples[i].tokens):
            tokens, scored = examples[i]
            read = tokens[: np.flatnonzero(scored).max(initial=0)]  # Nothing looks at the last scored token.
            if tree.shortfall(read) or sum(span.size for span in tree.pending) >= 8 * SIZES[-1] * engine.devices:
                finish()
            if lacking := tree.shortfall(read):
                engine.make_room(lacking)
            held[i] = tree.extend(EMPTY, read)
        finish()
    finally:
        for path in held.values():
            tree.release(path)
    return [scores[i] for i in range(len(examples))]


def _scores(engine: Engine, examples: list[Example], paths: list[Path]) -> list[Score]:
    places: dict[tuple[int, int], int] = {}  # A token that several examples score at one slot is looked at once.
    wanted = [
        [places.setdefault((slots[at - 1], tokens[at]), len(places)) for at in np.flatnonzero(scored).tolist()]
        for (tokens, scored), slots in zip(examples, map(np.ndarray.tolist, paths), strict=True)
    ]
    pairs = np.array(list(places), np.int32).reshape(-1, 2)
    logprobs, greedy = engine.read(_judge, pairs[:, 0].tolist(), pairs[:, 1:]) if places else np.zeros((2, 0))
    return [Score(math.fsum(logprobs[own]), logprobs[own].tolist(), bool(greedy[own].all())) for own in wanted]
