"""Causal attention within packed segments, in memory linear in length, forward and backward.

Queries and keys are cut into blocks. A block of queries visits only the key blocks from its earliest segment's
start to the diagonal, and the backward pass computes each tile of probabilities again from the log-sum-exp.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Float, Int

from lamda_jax.model import relative_bias
from lamda_jax.model.execution import Execution
from lamda_jax.model.matmul import KEPT, einsum, transposed
from lamda_jax.model.sharding import spec
from lamda_jax.model.softmax import RunningSoftmax, as_bias

Heads = Float[Array, "rows length heads dim"]
# The query heads that share a key head lie end to end along `queries`.
Queries = Float[Array, "blocks rows kv_heads queries dim"]
Keys = Float[Array, "blocks rows kv_heads block dim"]
Starts = Int[Array, "blocks rows block"]
Band = Float[Array, "3 kv_heads queries block"] | None


class PackedAttention:
    """What all layers share: where each token's segment starts, and the tiles of the relative bias."""

    def __init__(
        self, segment_ids: Int[Array, "rows length"], bias_table: Array | None, execution: Execution
    ):
        length = segment_ids.shape[1]
        begins = segment_ids != jnp.roll(segment_ids, 1, axis=1)
        self.starts = lax.cummax(jnp.where(begins, jnp.arange(length), 0), axis=1)
        self.block = 128 if length <= 1024 else 256
        self.band = None if bias_table is None else relative_bias.band(bias_table, self.block)
        self.execution = execution

    def __call__(self, q: Heads, k: Heads, v: Heads) -> Heads:
        heads = spec("rows", None, "heads")
        local = functools.partial(_attend, block=self.block, one_row=self.execution.on_cpu)
        sharded = self.execution.shard_map(
            local, (heads, heads, heads, spec("rows"), spec(None, "heads")), heads
        )
        return sharded(q, k, v, self.starts, self.band)


def _attend(
    q: Heads, k: Heads, v: Heads, starts: Array, band: Array | None, *, block: int, one_row: bool
) -> Heads:
    shape, kv_heads = q.shape, k.shape[2]
    if (
        one_row
    ):  # Laid end to end, rows give tiles that stay in a CPU's cache. An accelerator wants them large.
        starts += shape[1] * jnp.arange(shape[0])[:, None]
        q, k, v, starts = (x.reshape(1, -1, *x.shape[2:]) for x in (q, k, v, starts))
    rows, length = starts.shape
    blocks = -(-length // block)

    def cut(x: Array, fill: int = 0) -> Array:
        padding = [(0, 0), (0, blocks * block - length)] + [(0, 0)] * (x.ndim - 2)
        return (
            jnp.pad(x, padding, constant_values=fill)
            .reshape(rows, blocks, block, *x.shape[2:])
            .swapaxes(0, 1)
        )

    q, k, v = (cut(x).swapaxes(2, 3).reshape(blocks, rows, kv_heads, -1, shape[-1]) for x in (q, k, v))
    if band is not None:
        band = band.reshape(2, kv_heads, -1, block)
    out = _tiled(q, k, v, cut(starts, fill=length), band)
    out = out.reshape(blocks, rows, shape[2], block, -1).transpose(1, 0, 3, 2, 4)
    return out.reshape(rows, blocks * block, -1)[:, :length].reshape(shape)


def _visible(starts: Int[Array, "rows block"], i: Array, j: Array, queries: int) -> Array:
    """Which keys of block `j` the queries of block `i` see, as (rows, 1, queries, keys)."""
    block = starts.shape[1]
    query, key = i * block + jnp.arange(block), j * block + jnp.arange(block)
    visible = (starts[..., None] <= key) & (key <= query[:, None])
    return jnp.tile(visible, (1, queries // block, 1))[:, None]


def _sweep(visit, carry, starts: Int[Array, "rows block"], i: Array, band: Band):
    """Folds `visit(j, carry, bias tile or None)` over the key blocks that block `i` can see."""
    first = starts.min() // starts.shape[1]
    if band is None:
        return lax.fori_loop(first, i + 1, lambda j, carry: visit(j, carry, None), carry)
    near = jnp.maximum(first, i - 1)
    carry = lax.fori_loop(first, near, lambda j, carry: visit(j, carry, None), carry)
    return lax.fori_loop(near, i + 1, lambda j, carry: visit(j, carry, band[i - j]), carry)


@jax.custom_vjp
def _tiled(q: Queries, k: Keys, v: Keys, starts: Starts, band: Band) -> Queries:
    return _forward(q, k, v, starts, band)[0]


def _forward(q: Queries, k: Keys, v: Keys, starts: Starts, band: Band) -> tuple[Queries, tuple]:
    def query_block(block: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        i, q, starts = block

        def visit(j: Array, seen: RunningSoftmax, bias: Array | None) -> RunningSoftmax:
            scores = einsum("...qd,...kd->...qk", q, k[j]) + as_bias(_visible(starts, i, j, q.shape[2]))
            return seen.add(scores if bias is None else scores + bias, v[j])

        seen = _sweep(visit, RunningSoftmax.start(q), starts, i, band)
        return seen.output.astype(q.dtype), seen.log_sum_exp

    out, log_sum_exp = checkpoint_name(lax.map(query_block, (jnp.arange(len(q)), q, starts)), KEPT)
    return out, (q, k, v, starts, band, out, log_sum_exp)


def _backward(kept: tuple, d_out: Queries) -> tuple:
    """With P = softmax(S): dV = P'dO, dS = P (dO V' - rowsum(dO O)), dK = dS'Q, dQ = dS K, and dBias = dS.

    Tiles are held as (keys, queries), so that no product has to transpose one.
    """
    q, k, v, starts, band, out, log_sum_exp = kept
    band, k_columns = None if band is None else band.mT, transposed(k)
    expected = (d_out.astype(jnp.float32) * out).sum(-1)

    def query_block(totals: tuple, block: tuple) -> tuple[tuple, Array]:
        i, q, starts, d_out, log_sum_exp, expected = block

        def visit(j: Array, sums: tuple, bias: Array | None) -> tuple:
            d_q, (d_k, d_v, d_band) = sums
            scores = einsum("...kd,...qd->...kq", k[j], q) + as_bias(_visible(starts, i, j, q.shape[2]).mT)
            p = jnp.exp((scores if bias is None else scores + bias) - log_sum_exp[:, :, None])
            d_scores = p * (einsum("...kd,...qd->...kq", v[j], d_out) - expected[:, :, None])
            if bias is not None:
                d_band = _add_at(d_band, i - j, d_scores.sum(0))
            p, d_scores = p.astype(q.dtype), d_scores.astype(q.dtype)
            d_k = _add_at(d_k, j, einsum("...kq,...qd->...kd", d_scores, q))
            d_v = _add_at(d_v, j, einsum("...kq,...qd->...kd", p, d_out))
            return d_q + einsum("...dk,...kq->...dq", k_columns[j], d_scores), (d_k, d_v, d_band)

        d_q, totals = _sweep(visit, (jnp.zeros(q.mT.shape), totals), starts, i, band)
        return totals, d_q.mT.astype(q.dtype)

    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape), (k, v, band))
    (d_k, d_v, d_band), d_q = lax.scan(
        query_block, zeros, (jnp.arange(len(q)), q, starts, d_out, log_sum_exp, expected)
    )
    return d_q, d_k.astype(k.dtype), d_v.astype(v.dtype), None, None if band is None else d_band.mT


def _add_at(totals: Array, index: Array, value: Array) -> Array:
    return lax.dynamic_update_index_in_dim(totals, totals[index] + value, index, 0)


_tiled.defvjp(_forward, _backward)
