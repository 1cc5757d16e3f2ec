"""The decoder as the papers write it: dense attention, all logits at once, gradients by autodiff."""

import math

import jax
import jax.numpy as jnp
import numpy as np


def random_weights(config, seed=0):
    """Norms and biases are random too, so that a misplaced one shows."""
    rng = np.random.default_rng(seed)
    return {
        name: (one.mean + (one.stddev or 0.2) * rng.standard_normal(one.shape)).astype(np.float32)
        for name, one in config.parameters().items()
    }


def bucket(distance):
    return distance if distance < 16 else min(31, 16 + int(16 * math.log(distance / 16, 8)))


def attention(q, k, v, segment_ids, table=None):
    index = np.arange(q.shape[1])
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k)
    if table is not None:
        buckets = np.array([bucket(distance) for distance in index])
        scores += table[:, buckets[np.maximum(index[:, None] - index, 0)]]
    visible = (index[:, None] >= index) & (segment_ids[:, :, None] == segment_ids[:, None, :])
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.where(visible[:, None], scores, -jnp.inf)), v)


def rotate(x, positions, rotary):
    half = x.shape[-1] // 2
    rates = []
    for rate in rotary.theta ** (-np.arange(half) / half):
        kept = 0
        if rotary.original_length:
            turns = rotary.original_length * rate / (2 * math.pi)
            span = rotary.high_frequency_factor - rotary.low_frequency_factor
            kept = min(1, max(0, (turns - rotary.low_frequency_factor) / span))
        rates.append(kept * rate + (1 - kept) * rate / rotary.factor)
    turned = (x[..., :half] + 1j * x[..., half:]) * jnp.exp(1j * positions[..., None, None] * np.array(rates))
    return jnp.concatenate([turned.real, turned.imag], -1)


def logits(config, weights, tokens, segment_ids=None, positions=None):
    tokens = jnp.asarray(tokens)
    segment_ids = jnp.ones_like(tokens) if segment_ids is None else segment_ids
    positions = jnp.arange(tokens.shape[1])[None] if positions is None else positions
    activation = getattr(jax.nn, config.activation)

    def norm(x, scale):
        return scale * x / jnp.sqrt((x**2).mean(-1, keepdims=True) + config.norm_eps)

    x = jnp.asarray(weights["embedding"])[tokens]
    for layer in range(config.num_layers):
        w = {name.removeprefix("layers."): v[layer] for name, v in weights.items() if name.startswith("layers.")}
        y = norm(x, w["attention_norm"])
        q, k, v = (
            (y @ w[name] + w.get(f"{name}_bias", 0)).reshape(*tokens.shape, -1, config.head_dim)
            for name in ("query", "key", "value")
        )
        if config.rotary:
            q, k = rotate(q, positions, config.rotary), rotate(k, positions, config.rotary)
        if config.scale_attention:
            q /= math.sqrt(config.head_dim)
        x += attention(q, k, v, segment_ids, weights.get("relative_bias")).reshape(*tokens.shape, -1) @ w["out"]
        y = norm(x, w["mlp_norm"])
        x += (activation(y @ w["gate"]) * (y @ w["up"]) if config.gated else activation(y @ w["up"])) @ w["down"]
    x = norm(x, weights["final_norm"]) @ weights.get("unembedding", weights["embedding"]).T
    return x / math.sqrt(config.d_model) if config.scale_logits else x


def summed_loss(config, weights, batch, z_loss=0.0):
    inputs = (batch[f"decoder_{name}"] for name in ("input_tokens", "segment_ids", "positions"))
    scores = logits(config, weights, *inputs)
    log_z = jax.nn.logsumexp(scores, -1)
    target = jnp.take_along_axis(scores, batch["decoder_target_tokens"][..., None], -1)[..., 0]
    return (batch["decoder_loss_weights"] * (log_z - target + z_loss * log_z**2)).sum()
