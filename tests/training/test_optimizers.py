import math

import jax
import numpy as np
import optax
import pytest

from lamda_jax.errors import InputError
from lamda_jax.training.optimizers import Optimizer, Schedule
from tests.training.learners import CONFIG


@pytest.mark.parametrize("name", ["layers.up", "layers.mlp_norm"])
def test_adafactor_treats_each_layer_as_optax_treats_a_leaf(name):
    rng, shape = np.random.default_rng(0), CONFIG.parameters()[name].shape
    scales = np.float32([1, 30]).reshape(2, *[1] * (len(shape) - 1))  # Coupled layers would show.
    weights = rng.standard_normal(shape, np.float32) * scales
    ours = Optimizer(weight_decay=0.1).transforms(CONFIG)[name]
    theirs = optax.adafactor(1.0, weight_decay_rate=0.1 if len(shape) == 3 else None)
    state, their_state = jax.jit(ours.init)(weights), jax.jit(theirs.init)(list(weights))
    for step in range(3):
        gradient = rng.standard_normal(shape, np.float32) * scales**step
        update, state = jax.jit(ours.update)(gradient, state, weights)
        expected, their_state = jax.jit(theirs.update)(list(gradient), their_state, list(weights))
        np.testing.assert_allclose(update, np.stack(expected), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({}, {0: 1, 100: 1}),
        ({"warmup_steps": 4}, {0: 0.25, 2: 0.75, 3: 1, 50: 1}),
        ({"decay": "inverse_sqrt"}, {0: 1, 10_000: 1, 40_000: 0.5}),
        ({"decay": "inverse_sqrt", "decay_start": 0}, {0: 1, 1: 1, 4: 0.5, 100: 0.1}),
        ({"decay": "inverse_sqrt", "decay_start": 16}, {0: 1, 16: 1, 64: 0.5}),
        ({"decay": "linear", "warmup_steps": 20, "final_share": 0.2}, {9: 0.5, 20: 1, 60: 0.6, 200: 0.2}),
        ({"decay": "cosine", "decay_start": 60}, {60: 1, 70: (1 + math.sqrt(0.5)) / 2, 80: 0.5, 100: 0}),
    ],
)
def test_schedules(settings, rates):
    found = [Schedule(peak=3.0, **settings).rate(step, 100) for step in rates]
    np.testing.assert_allclose(found, 3 * np.array(list(rates.values())), atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"name": "adam"}, "Did you mean adamw"),
        ({"clip_norm": 0}, "clip_norm must be above 0"),
        ({"b2": 1}, "under 1"),
        ({"weight_decay": -1}, "weight_decay=-1"),
        ({"trainable": "up"}, "matches none of: embedding"),
        ({"trainable": "*"}, "not a regular expression"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        Optimizer(**settings).transforms(CONFIG)


def test_the_default_rate_suits_the_optimiser():
    assert [Optimizer(name=name).schedule.peak for name in ("adafactor", "adamw")] == [0.01, 3e-4]
