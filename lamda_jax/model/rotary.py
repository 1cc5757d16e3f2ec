"""Rotary positions (Su et al. 2021), in the half-split layout of Hugging Face's Llama."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lamda_jax.model.config import Rotary


def frequencies(rotary: Rotary, head_dim: int) -> Float[np.ndarray, " half"]:
    unscaled = rotary.theta ** -(np.arange(0, head_dim, 2) / head_dim)
    kept = np.zeros_like(unscaled)
    if rotary.original_length is not None:
        turns = rotary.original_length * unscaled / (2 * np.pi)
        kept = np.interp(turns, [rotary.low_frequency_factor, rotary.high_frequency_factor], [0, 1])
    return (unscaled * (kept + (1 - kept) / rotary.factor)).astype(np.float32)


def angles(rotary: Rotary, head_dim: int, positions: Int[Array, "*tokens"]) -> Float[Array, "2 *tokens 1 half"]:
    """Cosines and sines, which all layers share."""
    angle = positions[..., None, None] * frequencies(rotary, head_dim)
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)])


def rotate(
    x: Float[Array, "*tokens heads dim"], turn: Float[Array, "2 *tokens 1 half"]
) -> Float[Array, "*tokens heads dim"]:
    (first, second), (cos, sin) = jnp.split(x, 2, axis=-1), turn
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1).astype(x.dtype)
