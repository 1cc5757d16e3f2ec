"""A pass through the decoder that reads and writes the cache.

One layer is compiled, and called once for each layer's weights. Compile time then does not grow with depth, and
no weight is copied out of a stack, as it would be in a scan.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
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

Pool = Float[Array, "kv_heads slots dim"]
Finals = Float[Array, "slots d_model"]
"""What the head reads at each slot. Keeping it lets logits be formed later, and only where they are used."""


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
        read = self.execution.shard_map(_attend, (heads, spec("heads"), spec("rows"), spec("heads")), heads)

        def write(pool: Pool, new: Float[Array, "groups group kv_heads dim"]) -> Pool:
            return self.execution.constrain(
                pool.at[:, context.layout.slots].set(jnp.moveaxis(new, 2, 0), mode="drop"), "heads"
            )

        def attend(q: Array, k: Array, v: Array) -> Array:
            nonlocal pools
            pools = write(pools[0], k), write(pools[1], v)
            return read(q, pools, context.layout, context.bias_table)

        return Layer(self.config, weights, self.execution)(x, context.turn, attend), pools

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=3)
    def finish(self, outer: Weights, x: Hidden, finals: Finals, slots: Array) -> Finals:
        return self.execution.constrain(finals.at[slots].set(self.decoder(outer).final_norm(x), mode="drop"))


def _attend(
    q: Float[Array, "groups group heads dim"], pools: tuple[Pool, Pool], layout: Pass, bias_table: Array | None
) -> Array:
    (groups, group, _, dim), kv_heads = q.shape, len(pools[0])
    chunk = 128 if groups <= 2 else 64
    stacked = q.reshape(groups, group, kv_heads, -1, dim).transpose(2, 0, 3, 1, 4)
    queries = stacked.reshape(kv_heads, groups, -1, dim)  # The heads that share a key head lie end to end.

    def visit(i: Array, seen: RunningSoftmax) -> RunningSoftmax:
        slots, positions, visible = (
            lax.dynamic_slice_in_dim(x, i * chunk, chunk, axis=-1)
            for x in (layout.key_slots, layout.key_positions, layout.visible)
        )
        k, v = (pool.at[:, slots].get(mode="promise_in_bounds", wrap_negative_indices=False) for pool in pools)
        scores = einsum("hgqd,hgkd->hgqk", queries, k).reshape(*stacked.shape[:-1], chunk) + as_bias(visible)[:, None]
        if bias_table is not None:
            bias = bias_at(bias_table, layout.positions[:, :, None] - positions[:, None])
            scores += bias.reshape(kv_heads, -1, groups, group, chunk).swapaxes(1, 2)
        return seen.add(scores.reshape(kv_heads, groups, -1, chunk), v)

    seen = lax.fori_loop(0, -(-layout.key_counts.max(initial=1) // chunk), visit, RunningSoftmax.start(queries))
    return seen.output.astype(q.dtype).reshape(stacked.shape).transpose(1, 3, 0, 2, 4).reshape(q.shape)
