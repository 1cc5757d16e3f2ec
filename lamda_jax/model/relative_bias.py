"""T5's relative position bias, in memory that does not grow with length.

All far distances share the last bucket, and softmax ignores a constant. With that bucket's value subtracted,
the bias is zero outside a band along the diagonal, and is the same tile wherever the band is cut.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from lamda_jax.model.config import BIAS_BUCKETS, BIAS_MAX_DISTANCE


def buckets_by_distance() -> Int[np.ndarray, " distance"]:
    """The bucket of each distance up to the maximum: exact at first, then logarithmic.

    Built on the host, because an accelerator's logarithm can round across a bucket's edge.
    """
    distance, exact = np.arange(BIAS_MAX_DISTANCE + 1), BIAS_BUCKETS // 2
    share = np.log(np.maximum(distance, exact) / exact) / np.log(BIAS_MAX_DISTANCE / exact)
    coarse = np.minimum(exact + (share * (BIAS_BUCKETS - exact)).astype(np.int32), BIAS_BUCKETS - 1)
    return np.where(distance < exact, distance, coarse).astype(np.int32)


def bias_at(
    table: Float[Array, "heads buckets"], distance: Int[Array | np.ndarray, "*shape"]
) -> Float[Array, "heads *shape"]:
    """The bias of a key that stands `distance` before its query."""
    by_distance = (table - table[:, -1:])[:, buckets_by_distance()]
    return by_distance[:, jnp.clip(distance, 0, BIAS_MAX_DISTANCE)]


def within(table: Float[Array, "heads buckets"], reach: Int[Array, ""]) -> Float[Array, "heads buckets"]:
    """The table, with no gradient for the buckets past distance `reach`.

    The last bucket's gradient is minus the sum of the others. Where no key falls in it, that is rounding
    error, which Adafactor and Adam would scale up to a whole update.
    """
    last = jnp.asarray(buckets_by_distance())[jnp.minimum(reach, BIAS_MAX_DISTANCE)]
    return jnp.where(jnp.arange(BIAS_BUCKETS) <= last, table, lax.stop_gradient(table))


def band(table: Float[Array, "heads buckets"], block: int) -> Float[Array, "heads block 2*block"]:
    """A block of queries against its own keys and the block before. From 128 up, earlier keys get zero."""
    # Each row is the one above it shifted by one. Rereading a repeated row at a stride one shorter makes that
    # shift, where a gather's gradient would be a scatter over the whole tile.
    width = 3 * block
    row = bias_at(table, np.arange(2 * block - 1, -block - 1, -1))
    return jnp.tile(row, block)[:, : block * (width - 1)].reshape(-1, block, width - 1)[:, :, block - 1 :]
