"""Rules that choose the next tokens from logits."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from lamda_jax.errors import InputError
from lamda_jax.inference.score import log_probability

Logits = Float[Array, "slots vocab"]
Draws = Int[Array, "slots 4"]
"""What a draw's randomness depends on: the seed, the row, the sample and the step."""
Choices = tuple[Int[Array, "slots n"], Float[Array, "slots n"]]
"""Tokens, and the model's own log-probability of each, before any temperature or truncation."""
_FEW = 64
"""Up to this top-k, picking out the largest logits beats searching for the k-th."""
_TINY, _HUGE, _SIGN = 1e-30, 1e30, np.uint32(1 << 31)


@dataclasses.dataclass(frozen=True)
class Likeliest:
    count: int = 1

    def __call__(self, logits: Logits) -> Choices:
        tokens = lax.top_k(logits, min(self.count, logits.shape[-1]))[1]
        return tokens, log_probability(logits, tokens)


@dataclasses.dataclass(frozen=True)
class Sampling:
    """Divides by the temperature, keeps the top k, keeps the fewest whose probabilities reach p, and draws."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None

    def __post_init__(self) -> None:
        if not 0 < self.temperature < math.inf:
            raise InputError(f"The temperature must be 0 (greedy) or more, not {self.temperature}.")
        if self.top_k is not None and self.top_k < 1:
            raise InputError(f"Top-k must be 1 or more, not {self.top_k}.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise InputError(f"Top-p must be above 0 and at most 1, not {self.top_p}.")


@dataclasses.dataclass(frozen=True)
class Sampler:
    """One token for each row, by that row's own rule. Their numbers are arrays, so new ones compile nothing."""

    top_k: Literal["none", "few", "any"]
    has_top_p: bool

    @classmethod
    def of(cls, rules: Sequence[Sampling | Likeliest], vocab_size: int) -> tuple[Self, list[np.ndarray]]:
        """The least that serves all of `rules`, and its arguments. `Likeliest` is a temperature of 0."""
        rows = [
            (min(max(rule.temperature, _TINY), _HUGE), min(rule.top_k or vocab_size, vocab_size), rule.top_p or 1)
            if isinstance(rule, Sampling)
            else (0, vocab_size, 1)
            for rule in rules
        ]
        temperature, top_k, top_p = np.array(rows, np.float64).T
        most = top_k[top_k < vocab_size].max(initial=0)
        sampler = cls("any" if most > _FEW else "few" if most else "none", bool((top_p < 1).any()))
        return sampler, [temperature.astype(np.float32), top_k.astype(np.int32), top_p.clip(_TINY).astype(np.float32)]

    def __call__(self, logits: Logits, draws: Draws, *settings: Array) -> Choices:
        temperature, top_k, top_p = (column[:, None] for column in settings)
        peak, size = logits.max(-1, keepdims=True), logits.shape[-1]
        weights = jnp.where(logits == peak, 1, jnp.exp((logits - peak) * (1 / temperature)))
        if self.top_k == "few":
            kth = jnp.take_along_axis(lax.top_k(logits, min(_FEW, size))[0], top_k - 1, axis=-1, mode="clip")
            weights = jnp.where((logits >= kth) | (top_k == size), weights, 0)
        elif self.top_k == "any":
            weights = jnp.where(_largest(logits, top_k, lambda kept: kept), weights, 0)
        if self.has_top_p:
            nucleus = _largest(
                weights, top_p * weights.sum(-1, keepdims=True), lambda kept: jnp.where(kept, weights, 0)
            )
            weights = jnp.where(nucleus | (top_p == 1), weights, 0)
        tokens = jax.vmap(_draw)(weights, draws, temperature == 0)[:, None]
        return tokens, log_probability(logits, tokens)


def _largest(values: Logits, needed: Array, mass: Callable[[Array], Array]) -> Array:
    """Marks the fewest largest values whose marks have the `needed` mass, and their equals.

    Finding the bits of the least of them one by one beats a sort.
    """

    def as_float(rank: UInt32[Array, "slots 1"]) -> Array:
        """Floats order as their bits do, but for the sign."""
        return jnp.where(rank >= _SIGN, rank ^ _SIGN, ~rank).view(jnp.float32)

    def try_bit(i: Array, floor: UInt32[Array, "slots 1"]) -> Array:
        higher = floor | (_SIGN >> i.astype(jnp.uint32))
        return jnp.where(mass(values >= as_float(higher)).sum(-1, keepdims=True) >= needed, higher, floor)

    return ~(values < as_float(lax.fori_loop(0, 32, try_bit, jnp.zeros(needed.shape, jnp.uint32))))


def _draw(weights: Float[Array, " vocab"], draw: Int[Array, " 4"], is_greedy: Array) -> Int[Array, ""]:
    """Picks a block of tokens and then one in it, each by the Gumbel maximum. If greedy, the first that has weight.

    That needs 2 sqrt(vocab) random numbers. Inverting the cumulative sum needs one, but rounding, which differs
    between batch sizes, would often move it to a neighbouring token.
    """
    # Unrolled, these hashes would take half of the compiled program's memory.
    key, _ = lax.scan(lambda key, number: (jax.random.fold_in(key, number), None), jax.random.key(0), draw)
    side = math.isqrt(len(weights) - 1) + 1
    blocks, noise = (
        jnp.pad(weights, (0, side**2 - len(weights))).reshape(side, side),
        jax.random.gumbel(key, (2, side)),
    )

    def pick(among: Array, noise: Array) -> Array:
        return jnp.argmax(jnp.where(is_greedy, among > 0, jnp.log(among) + noise))

    block = pick(blocks.sum(-1), noise[0])
    return block * side + pick(blocks[block], noise[1])
