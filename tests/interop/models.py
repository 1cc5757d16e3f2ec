"""Stored models held in memory."""

import functools

import jax
import numpy as np

from lamda_jax.stored import StoredModel
from tests import oracle

TOKENS = np.random.default_rng(0).integers(96, size=(2, 150))  # Past the last bucket of the relative bias.


def stored(config, tokenizer=None, **facts):
    weights = oracle.random_weights(config)
    return StoredModel(config, tokenizer, lambda name, index: weights[name][index], "the test's model", **facts)


def weights_of(model):
    return {name: model.read(name, ()) for name in model.config.parameters()}


def logits_of(model, tokens=TOKENS):
    weights = {name: value.astype(np.float32) for name, value in weights_of(model).items()}
    return np.asarray(jax.jit(functools.partial(oracle.logits, model.config))(weights, np.asarray(tokens)))


def assert_same_weights(actual, expected):
    assert actual.config == expected.config
    for name, value in weights_of(expected).items():
        np.testing.assert_array_equal(actual.read(name, ()), value, err_msg=name, strict=True)


def assert_slices_agree(model):
    rng = np.random.default_rng(0)
    for name, whole in weights_of(model).items():
        for axes in range(1, whole.ndim + 1):
            for _ in range(4):
                starts = [int(rng.integers(size)) for size in whole.shape[:axes]]
                index = tuple(slice(start, start + int(rng.integers(1, 200))) for start in starts)
                np.testing.assert_array_equal(model.read(name, index), whole[index], err_msg=name, strict=True)
