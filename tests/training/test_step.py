import dataclasses
import functools
import types

import jax
import numpy as np
import pytest

from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import MeshShape, sharding
from lamda_jax.training.optimizers import Optimizer, Schedule
from lamda_jax.training.utilisation import flops_per_token
from lamda_jax.training.validation import Validation
from tests import oracle
from tests.model.meshes import MIXED, ONE
from tests.samples import assert_close, packed_batch
from tests.training.learners import CONFIG, LEARNER


def place(learner, batch):
    return jax.device_put(batch, sharding(learner.execution.mesh, "rows"))


@functools.cache
def three_steps(learner):
    state, history = learner.random_state(0), []
    for step in range(3):
        state, metrics = learner.step(state, place(learner, packed_batch(step, 16, 24)), learner.rate(step))
        history.append(jax.device_get(metrics))
    return history, state


@jax.jit
@jax.value_and_grad
def dense_mean_loss(weights, batch):
    return oracle.summed_loss(CONFIG, weights, batch, 1e-4) / batch["decoder_loss_weights"].sum()


@pytest.mark.parametrize(
    ("execution", "microbatches", "shard_of_up"),
    [
        (Execution(mesh_shape=MeshShape(8, 1, 1)), 2, (2, 128, 136)),
        (Execution(mesh_shape=MeshShape(1, 8, 1)), 1, (2, 16, 136)),
        (Execution(mesh_shape=MeshShape(1, 1, 8)), 1, (2, 128, 17)),
        (dataclasses.replace(MIXED, scan_layers=False), 4, (2, 64, 68)),
    ],
    ids=["data", "fsdp", "tensor", "mixed"],
)
def test_losses_and_updates_are_those_of_one_device(execution, microbatches, shard_of_up):
    history, state = three_steps(dataclasses.replace(LEARNER, execution=execution, microbatches=microbatches))
    assert state.weights["layers.up"].addressable_data(0).shape == shard_of_up
    assert_close((history, state), three_steps(LEARNER))


def test_microbatches_with_0_1_and_100_targets_give_the_whole_batchs_gradient():
    batch, learner = packed_batch(0, 3, 100), dataclasses.replace(LEARNER, microbatches=3)
    batch["decoder_loss_weights"][:] = np.arange(100) < [[0], [1], [100]]
    state, gradients_of = LEARNER.random_state(0), jax.jit(learner.gradients)
    gradients, means = gradients_of(state, batch)
    assert_close((means["loss"], gradients), dense_mean_loss(state.weights, batch))

    batch["decoder_loss_weights"][:] = 0
    assert not any(np.any(leaf) for leaf in jax.tree.leaves(gradients_of(state, batch)))


def test_adamw_with_clipping_and_frozen_parameters_against_numpy():
    trained = ["layers.mlp_norm", "layers.up"]
    optimizer = Optimizer(
        name="adamw",
        schedule=Schedule(peak=0.01, warmup_steps=4),
        weight_decay=0.5,
        clip_norm=0.01,
        b1=0.8,
        b2=0.9,
        eps=1e-4,  # Large enough that the gradient's scale, and so clipping, shows in the update.
        trainable=r"layers\.(up|mlp_norm)",
    )
    learner, weights = dataclasses.replace(LEARNER, optimizer=optimizer), oracle.random_weights(CONFIG)
    state = learner.state_from(jax.device_put(weights, learner.shardings.weights))
    assert sorted(state.optimizer) == trained
    m, v = dict.fromkeys(trained, 0.0), dict.fromkeys(trained, 0.0)
    for t in (1, 2, 3):
        batch = packed_batch(t, 3, 100)
        gradients = jax.device_get(dense_mean_loss(weights, batch)[1])
        norm = np.sqrt(sum((gradients[name] ** 2).sum() for name in trained))
        for name, decay in zip(trained, (0, 0.5), strict=True):
            g = gradients[name] * 0.01 / norm
            m[name], v[name] = 0.8 * m[name] + 0.2 * g, 0.9 * v[name] + 0.1 * g**2
            direction = m[name] / (1 - 0.8**t) / (np.sqrt(v[name] / (1 - 0.9**t)) + 1e-4)
            weights[name] = weights[name] - 0.01 * t / 4 * (direction + decay * weights[name])
        state, metrics = learner.step(state, batch, learner.rate(t - 1))
        assert 0.01 < metrics["gradient_norm"] == pytest.approx(norm, rel=1e-5)
    assert_close(state.weights, weights, tolerance=1e-6)


def test_another_schedule_or_length_of_run_is_the_same_program():
    schedule = Schedule(peak=0.5, warmup_steps=3, decay="cosine")
    other = dataclasses.replace(LEARNER, optimizer=Optimizer(schedule=schedule), train_steps=77)
    ours, its = (one.step.lower(one.abstract_state, packed_batch(0, 16, 24), one.rate(1)) for one in (LEARNER, other))
    assert ours.as_text() == its.as_text() and other.rate(1) != LEARNER.rate(1)


@pytest.mark.parametrize("execution", [ONE, MIXED])
def test_validation_counts_each_row_once(execution):
    rows, weights = packed_batch(0, 7, 24), oracle.random_weights(CONFIG)
    sets = {"some": (rows, 1000), "none": (jax.tree.map(lambda x: x[:0], rows), 0)}
    found = Validation(dataclasses.replace(LEARNER, execution=execution), sets, 4)(0, weights)
    nll = float(jax.jit(functools.partial(oracle.summed_loss, CONFIG))(weights, rows))
    loss = nll / rows["decoder_loss_weights"].sum()
    expected = {"loss": loss, "perplexity": np.exp(loss), "bits_per_byte": nll / np.log(2) / 1000}
    assert found == pytest.approx({f"validation/some/{key}": value for key, value in expected.items()}, 1e-4)


def test_flops_are_six_for_each_multiplied_weight_and_half_of_full_attention():
    multiplied = 2 * (4 * 128 * 48 + 3 * 128 * 136) + 96 * 128
    assert flops_per_token(CONFIG, 100) == 6 * multiplied + 12 * 2 * 48 * 100 // 2


@pytest.mark.parametrize(
    ("platform", "flags", "repeatable"),
    [("gpu", "", True), ("gpu", "--xla_gpu_deterministic_ops=false", False), ("tpu", "", False)],
)
def test_a_gpu_is_asked_to_repeat_itself_in_words_that_xla_knows(platform, flags, repeatable, monkeypatch):
    monkeypatch.setattr(Execution, "device", types.SimpleNamespace(platform=platform))
    monkeypatch.setenv("XLA_FLAGS", flags)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "jit", lambda _, **options: options["compiler_options"])
        options = dataclasses.replace(LEARNER).step
    assert options.get("xla_gpu_deterministic_ops", False) == bool(options) == repeatable
    assert jax.jit(lambda x: x + 1, compiler_options=options)(1) == 2  # Any backend refuses an unknown name.
