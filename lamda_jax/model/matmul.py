"""Matrix products at the precision that their inputs promise, in the layouts that are fast."""

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike
from jaxtyping import Array, Float

KEPT = "kept for the backward pass"


def einsum(equation: str, left: Array, right: Array, dtype: DTypeLike = jnp.float32) -> Array:
    """A product in the type of `left`, accumulated in float32. Accelerators round float32 unless told not to.

    Where devices share out the sum, their parts travel as `dtype`.
    """
    precision = jax.lax.Precision.HIGHEST if left.dtype == jnp.float32 else None
    right = right.astype(left.dtype)
    return jnp.einsum(equation, left, right, precision=precision, preferred_element_type=dtype)


def product(equation: str, left: Array, right: Array, dtype: DTypeLike = jnp.float32) -> Array:
    """`einsum` for large matrices, which XLA's CPU backend multiplies fastest just as they are given.

    Left to itself, it folds in a transpose or a cast that its fast kernel cannot take. That kernel returns float32,
    also from bfloat16, which it multiplies twice as fast where the processor has instructions for it.
    """
    if _platform(left) != "cpu":
        return einsum(equation, left, right, dtype)
    unfused = jax.lax.optimization_barrier
    return unfused(einsum(equation, *unfused((left, right.astype(left.dtype))))).astype(dtype)


def _platform(x: Array) -> str:
    """Of the mesh that `x` is on. `lamda plan --compile` traces on a CPU for TPUs."""
    device = jax.typeof(x).sharding.mesh.abstract_device
    return device.platform if device else jax.default_backend()


def dense(x: Float[Array, "*batch m"], weight: Float[Array, "m n"]) -> Float[Array, "*batch n"]:
    flat = _dense(x.reshape(-1, x.shape[-1]), weight.astype(x.dtype))
    return checkpoint_name(flat, KEPT).reshape(*x.shape[:-1], -1)


@jax.custom_vjp
def _dense(x: Float[Array, "t m"], weight: Float[Array, "m n"]) -> Float[Array, "t n"]:
    return product("tm,mn->tn", x, weight, x.dtype)


def _dense_backward(inputs: tuple[Array, Array], d_out: Float[Array, "t n"]) -> tuple[Array, Array]:
    x, weight = inputs
    if x.shape[1] <= d_out.shape[1]:  # Transpose the narrower of the two.
        d_weight = product("mt,tn->mn", x.T, d_out, x.dtype)
    else:
        d_weight = product("nt,tm->nm", d_out.T, x, x.dtype).T
    return product("tn,mn->tm", d_out, weight, x.dtype), d_weight


_dense.defvjp(lambda x, weight: (_dense.fun(x, weight), (x, weight)), _dense_backward)
