"""Small models and batches that several test files use."""

import jax
import numpy as np

from lamda_jax.model.config import ModelConfig, Rotary

DIALOG_ABILITIES = ("replying", "sensible", "specific", "interesting", "unsafe", "research")

# Every dimension differs, so that a transposed or permuted weight shows.
LAMDA = ModelConfig(vocab_size=96, num_layers=2, d_model=40, num_heads=8, head_dim=6, d_ff=56)
LLAMA = ModelConfig(
    vocab_size=96,
    num_layers=3,
    d_model=40,
    num_heads=4,
    queries_per_key=2,
    head_dim=12,
    d_ff=56,
    activation="silu",
    rotary=Rotary(theta=500.0, factor=4.0, original_length=64),
    tied_embeddings=False,
    scale_logits=False,
    scale_attention=True,
    qkv_bias=True,
)


def segments(rng, rows, length, cuts=3):
    """Segment ids with padding at the end of some rows, and the positions within them."""
    begins = np.zeros((rows, length), bool)
    for row in begins:
        row[[0, *rng.integers(length, size=rng.integers(cuts + 1))]] = True
    ids = begins.cumsum(1)
    positions = np.arange(length) - np.maximum.accumulate(begins * np.arange(length), axis=1)
    padded = (ids == ids[:, -1:]) & (ids > 1) & (rng.random((rows, 1)) < 0.5)
    return np.where(padded, 0, ids).astype(np.int32), positions.astype(np.int32)


def packed_batch(seed, rows, length, vocab_size=96):
    rng = np.random.default_rng(seed)
    ids, positions = segments(rng, rows, length)
    return {
        "decoder_input_tokens": rng.integers(vocab_size, size=ids.shape, dtype=np.int32),
        "decoder_target_tokens": rng.integers(vocab_size, size=ids.shape, dtype=np.int32),
        "decoder_loss_weights": ((ids > 0) & (rng.random(ids.shape) < 0.8)).astype(np.float32),
        "decoder_segment_ids": ids,
        "decoder_positions": positions,
    }


def assert_close(actual, expected, tolerance=1e-4):
    """Trees of arrays agree to `tolerance`, relative to each array's largest value where that is above 1."""

    def check(path, got, wanted):
        scale = max(1.0, float(np.abs(wanted).max(initial=0)))
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, err_msg=str(path), equal_nan=False)

    jax.tree.map_with_path(check, actual, expected)
