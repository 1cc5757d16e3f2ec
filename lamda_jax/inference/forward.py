"""A pass through the decoder that reads and writes the cache.

One layer is compiled, and called once for each layer's weights. Compile time then does not grow with depth, and
no weight is copied out of a stack, as it would be in a scan.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from lamda_jax.inference.passes import Pass
from lamda_jax.model.config import ModelConfig
from lamda_jax.model.decoder import Decoder, Hidden, Layer, Weights
from lamda_jax.model.execution import Execution
from lamda_jax.model.matmul import einsum
from lamda_jax.model.relative_bias import bias_at
from lamda_jax.model.sharding import spec
from lamda_jax.model.softmax import RunningSoftmax, as_bias

Pool = Float[Array, "slots kv_heads dim"]
Finals = Float[Array, "slots d_model"]
"""What the head reads at each slot. Keeping it lets logits be formed later, and only where they are used."""
_PART = 8


def cache_dtype(execution: Execution) -> np.dtype:
    """To write one slot of bfloat16, XLA's CPU backend would widen the whole cache and narrow it again."""
    return np.dtype(np.float32) if execution.on_cpu else execution.compute_dtype


class Context(NamedTuple):
    """What all layers of a pass share, already on the devices."""

    layout: Pass
    turn: Array | None
    bias_table: Array | None


@dataclasses.dataclass(frozen=True)
class Forward:
    config: ModelConfig
    execution: Execution

    def decoder(self, outer: Weights) -> Decoder:
        """`outer` is the weights outside the layers."""
        return Decoder(self.config, outer, self.execution)

    @functools.partial(jax.jit, static_argnums=0)
    def begin(self, outer: Weights, layout: Pass) -> tuple[Hidden, Context]:
        decoder = self.decoder(outer)
        layout = jax.tree.map(lambda x: self.execution.constrain(x, "rows"), layout)
        return decoder.embed(layout.tokens), Context(layout, decoder.turn(layout.positions), decoder.bias_table)

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=(2, 3))
    def layer(
        self, weights: Weights, x: Hidden, pools: tuple[Pool, Pool], context: Context
    ) -> tuple[Hidden, tuple[Pool, Pool]]:
        heads = spec("rows", None, "heads")
        local = _attend_by_parts if self.execution.on_cpu else _attend
        read = self.execution.shard_map(local, (heads, spec(None, "heads"), spec("rows"), spec("heads")), heads)

        def write(pool: Pool, new: Float[Array, "groups group kv_heads dim"]) -> Pool:
            written = pool.at[context.layout.slots].set(new.astype(pool.dtype), mode="drop")
            return self.execution.constrain(written, None, "heads")

        def attend(q: Array, k: Array, v: Array) -> Array:
            nonlocal pools
            pools = write(pools[0], k), write(pools[1], v)
            return read(q.astype(pools[0].dtype), pools, context.layout, context.bias_table).astype(q.dtype)

        return Layer(self.config, weights, self.execution)(x, context.turn, attend), pools

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=3)
    def finish(self, outer: Weights, x: Hidden, finals: Finals, slots: Array) -> Finals:
        new = self.decoder(outer).final_norm(x).astype(finals.dtype)
        return self.execution.constrain(finals.at[slots].set(new, mode="drop"))


def _attend_by_parts(q: Array, pools: tuple[Pool, Pool], layout: Pass, bias_table: Array | None) -> Array:
    """Lone tokens come in order of length. A few at a time, the short ones need not read as far as the longest."""
    if q.shape[1] > 1 or len(q) % _PART:
        return _attend(q, pools, layout, bias_table)
    parts = jax.tree.map(lambda x: x.reshape(-1, _PART, *x.shape[1:]), (q, layout))
    return lax.map(lambda part: _attend(part[0], pools, part[1], bias_table), parts).reshape(q.shape)


def _attend(
    q: Float[Array, "groups group heads dim"], pools: tuple[Pool, Pool], layout: Pass, bias_table: Array | None
) -> Array:
    (groups, group, heads, dim), kv_heads = q.shape, pools[0].shape[1]
    chunk = 128 if groups <= 2 else 64
    # A lone token's time goes into fetching keys, so it reads each slot's heads as one long vector, untransposed,
    # with its queries zero outside their own key head. Otherwise the heads that share a key head lie end to end.
    own = np.eye(kv_heads, dtype=q.dtype).repeat(heads // kv_heads, axis=0)[:, :, None]
    apart = 1 if group == 1 else kv_heads
    queries = (q[:, :, :, None] * own if group == 1 else q.swapaxes(1, 2)).reshape(
        groups, apart, -1, dim * kv_heads // apart
    )

    def visit(i: Array, seen: RunningSoftmax) -> RunningSoftmax:
        slots, positions, visible = (
            lax.dynamic_slice_in_dim(x, i * chunk, chunk, axis=-1)
            for x in (layout.key_slots, layout.key_positions, layout.visible)
        )
        rows = (pool.reshape(len(pool), -1).at[slots] for pool in pools)
        k, v = (
            row.get(mode="promise_in_bounds", wrap_negative_indices=False)
            .reshape(groups, chunk, apart, -1)
            .swapaxes(1, 2)
            for row in rows
        )
        scores = einsum("ghqd,ghkd->ghqk", queries, k).reshape(groups, heads, group, chunk) + as_bias(visible)[:, None]
        if bias_table is not None:
            scores += bias_at(bias_table, layout.positions[:, :, None] - positions[:, None]).swapaxes(0, 1)
        return seen.add(scores.reshape(groups, apart, -1, chunk), v)

    seen = lax.fori_loop(0, -(-layout.key_counts.max(initial=1) // chunk), visit, RunningSoftmax.start(queries))
    out = seen.output.astype(q.dtype)
    if group == 1:
        out = out.reshape(groups, -1, dim)[:, np.flatnonzero(own)]
    return out.reshape(groups, heads, group, dim).swapaxes(1, 2)
