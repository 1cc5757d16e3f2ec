"""Rules that choose the next tokens from logits."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from lamda_jax.errors import InputError
from lamda_jax.inference.score import log_probability

Logits = Float[Array, "slots vocab"]
Draws = Int[Array, "slots 4"]
"""What a draw's randomness depends on: the seed, the row, the sample and the step."""
Choices = tuple[Int[Array, "slots n"], Float[Array, "slots n"]]
"""Tokens, and the model's own log-probability of each, before any temperature or truncation."""


@dataclasses.dataclass(frozen=True)
class Likeliest:
    count: int = 1

    def __call__(self, logits: Logits, draws: Draws) -> Choices:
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

    def __call__(self, logits: Logits, draws: Draws) -> Choices:
        peak = logits.max(-1, keepdims=True)
        weights = jnp.where(logits == peak, 1, jnp.exp((logits - peak) / self.temperature))
        if self.top_k is not None and self.top_k < logits.shape[-1]:
            weights = jnp.where(logits >= lax.top_k(logits, self.top_k)[0].min(-1, keepdims=True), weights, 0)
        if self.top_p is not None and self.top_p < 1:
            weights = jnp.where(weights >= _nucleus_floor(weights, self.top_p), weights, 0)
        tokens = jax.vmap(_draw)(weights, draws)[:, None]
        return tokens, log_probability(logits, tokens)


def _nucleus_floor(weights: Logits, top_p: float) -> Float[Array, "slots 1"]:
    """The largest weight with `top_p` of the total at or above it. Finding its bits one by one beats a sort."""
    needed = top_p * weights.sum(-1, keepdims=True)

    def try_bit(i: Array, bits: Array) -> Array:
        higher = bits | (1 << 29 - i)  # Floats from 0 to 1 have 30 bits, and order as their bits do.
        kept = jnp.where(weights >= higher.view(jnp.float32), weights, 0).sum(-1, keepdims=True)
        return jnp.where(kept >= needed, higher, bits)

    return lax.fori_loop(0, 30, try_bit, jnp.zeros(needed.shape, jnp.int32)).view(jnp.float32)


def _draw(weights: Float[Array, " vocab"], draw: Int[Array, " 4"]) -> Int[Array, ""]:
    """Picks a block of tokens and then one in it, each by the Gumbel maximum.

    That needs 2 sqrt(vocab) random numbers. Inverting the cumulative sum needs one, but rounding, which differs
    between batch sizes, would often move it to a neighbouring token.
    """
    key, side = jax.random.key(0), math.isqrt(len(weights) - 1) + 1
    for number in draw:
        key = jax.random.fold_in(key, number)
    blocks, noise = (
        jnp.pad(weights, (0, side**2 - len(weights))).reshape(side, side),
        jax.random.gumbel(key, (2, side)),
    )
    block = jnp.argmax(jnp.log(blocks.sum(-1)) + noise[0])
    return block * side + jnp.argmax(jnp.log(blocks[block]) + noise[1])
