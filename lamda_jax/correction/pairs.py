"""Draws value-improving pairs from padded arrays, with no list of pairs.

    P(x, y, y') = P(x) P(y | x) exp(alpha (v(y') - v(y)) + beta s(y, y')) / Z(y)

x is uniform over the inputs that have a pair, y over its outputs that another one beats, and Z(y) sums over those.
"""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from lamda_jax.errors import InputError
from lamda_jax.model.execution import Execution
from lamda_jax.model.matmul import einsum
from lamda_jax.model.sharding import spec


class Table(NamedTuple):
    """A pool as arrays, sharded by input."""

    values: Float[Array, "inputs slots"]
    """NaN where a slot is empty."""
    embeddings: Float[Array, "inputs slots dim"]
    """s(y, y') is the product of two."""


class Pairs(NamedTuple):
    input: Int[Array, " draws"]
    draft: Int[Array, " draws"]
    correction: Int[Array, " draws"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pairing:
    alpha: float = 10.0
    """How much a larger gain in value is preferred. With values of only 0 and 1 it has no effect."""
    beta: float = 5.0
    """How much a more similar correction is preferred."""
    by_value: bool = True
    """Off, any two outputs of an input are a pair, and values play no part."""
    proportional: bool = True
    """Off, all of a draft's corrections are equally likely."""

    def __post_init__(self) -> None:
        if not (math.isfinite(self.alpha) and math.isfinite(self.beta)):
            raise InputError(f"alpha and beta must be finite, not {self.alpha} and {self.beta}.")

    @property
    def uses_similarity(self) -> bool:
        return self.proportional and self.beta != 0


class PairSampler:
    """Draws the same on any mesh. At least one input must have a pair.

    The pool is read whole only here. A draw then reads one input's row.
    """

    def __init__(self, table: Table, pairing: Pairing, execution: Execution):
        self._table, self._by_value, self._execution = table, pairing.by_value, execution
        weights = (pairing.alpha * pairing.by_value, pairing.beta) if pairing.proportional else (0, 0)
        self._weights = np.array(weights, np.float32)
        self._so_far = _count_paired(table.values, pairing.by_value, execution)

    def draw(self, seed: int, count: int) -> Pairs:
        return _draw(self._table, self._so_far, np.uint32(seed), self._weights, self._by_value, count, self._execution)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _count_paired(values: Float[Array, "inputs slots"], by_value: bool, execution: Execution) -> Int[Array, " inputs"]:
    """Within each shard, how many inputs up to this one have a pair."""

    def on_shard(values: Array) -> Array:
        return jnp.cumsum(
            jnp.nanmin(values, 1) < jnp.nanmax(values, 1) if by_value else jnp.isfinite(values).sum(1) > 1
        )

    return execution.shard_map(on_shard, spec("rows"), spec("rows"))(values)


@functools.partial(jax.jit, static_argnums=(4, 5, 6))
def _draw(
    table: Table, so_far: Array, seed: Array, weights: Array, by_value: bool, count: int, execution: Execution
) -> Pairs:
    devices = spec("rows")[0]

    def on_shard(table: Table, so_far: Array, seed: Array, weights: Array) -> Pairs:
        """Every device makes every draw from the same noise, and the one that holds its input answers."""
        for_input, for_outputs = jax.random.split(jax.random.key(seed))
        shares, shard = lax.all_gather(so_far[-1], devices), lax.axis_index(devices)
        rank = jax.random.randint(for_input, (count,), 0, shares.sum()) - (jnp.cumsum(shares) - shares)[shard]
        row = jnp.minimum(jnp.searchsorted(so_far, rank, side="right"), len(so_far) - 1)

        values, noise = table.values[row], jax.random.uniform(for_outputs, (2, count, 1))
        filled = jnp.isfinite(values)
        draft = _choose(0.0, values < jnp.nanmax(values, 1, keepdims=True) if by_value else filled, noise[0])

        own = jnp.take_along_axis(values, draft[:, None], 1)
        better = values > own if by_value else filled & (jnp.arange(values.shape[1]) != draft[:, None])
        similarity = _similarity(table.embeddings, row, draft, at_once=None if execution.on_cpu else count)
        correction = _choose(weights[0] * (values - own) + weights[1] * similarity, better, noise[1])
        drawn = Pairs(shard * len(so_far) + row, draft, correction)
        return jax.tree.map(lambda x: lax.psum(jnp.where((rank >= 0) & (rank < so_far[-1]), x, 0), devices), drawn)

    specs = spec("rows"), spec("rows"), spec(), spec()
    return execution.shard_map(on_shard, specs, spec())(table, so_far, seed, weights)


def _similarity(
    embeddings: Float[Array, "inputs slots dim"], x: Int[Array, " draws"], y: Int[Array, " draws"], at_once: int | None
) -> Float[Array, "draws slots"]:
    """On a CPU, one input at a time stays in the cache, and takes half as long."""

    def of_one(draw: tuple[Array, Array]) -> Array:
        others = lax.dynamic_index_in_dim(embeddings, draw[0], keepdims=False, allow_negative_indices=False)
        return jnp.dot(others.astype(jnp.float32), draw[1], precision=lax.Precision.HIGHEST)

    return lax.map(of_one, (x, embeddings[x, y].astype(jnp.float32)), batch_size=at_once)


def _choose(logits: Array | float, allowed: Bool[Array, "draws slots"], uniform: Float[Array, "draws 1"]) -> Array:
    """Inverts the cumulative sum. However that is rounded, a slot with no weight is never chosen."""
    logits = jnp.where(allowed, logits, -jnp.inf)
    weights = jnp.exp(logits - logits.max(1, keepdims=True))
    sums = einsum("dj,ij->di", weights, jnp.tri(weights.shape[1]))  # Twice as fast as cumsum.
    so_far = jnp.where(weights > 0, sums, -1)
    return jnp.argmax(so_far >= uniform * so_far.max(1, keepdims=True), 1)
