import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from lamda_jax.interop.t5x_checkpoint import t5x_layout
from lamda_jax.loading import open_model, weights_on
from lamda_jax.model.decoder import Decoder
from lamda_jax.model.head import map_logits
from lamda_jax.training.objective import NextToken, hidden_states
from tests import oracle
from tests.model.meshes import MIXED, ONE
from tests.samples import LAMDA, LLAMA, assert_close, packed_batch

BATCH = packed_batch(0, rows=4, length=150)


def loss_and_gradients(config, execution, weights, batch=BATCH, z_loss=1e-2):
    def loss(weights, batch):
        return NextToken(z_loss).sums(Decoder(config, weights, execution), batch)["loss"]

    return jax.jit(jax.value_and_grad(loss))(weights, batch)


@functools.cache
def dense_loss_and_gradients(config):
    loss = jax.value_and_grad(lambda weights, batch: oracle.summed_loss(config, weights, batch, 1e-2))
    return jax.jit(loss)(oracle.random_weights(config), BATCH)


@functools.partial(jax.jit, static_argnums=0)
def logits(config, weights, batch):
    model = Decoder(config, weights, ONE)
    return model.head.logits(hidden_states(model, batch))


def test_logits_loss_and_every_gradient_are_those_of_t5x(shared):
    model = open_model(shared / "reference/t5x_tiny")
    expected = dict(np.load(shared / "reference/t5x_tiny/expected.npz"))
    batch = {name: value for name, value in expected.items() if name.startswith("decoder_")}
    weights, real = weights_on(ONE.mesh, model), batch["decoder_segment_ids"] > 0
    np.testing.assert_allclose(logits(model.config, weights, batch)[real], expected["logits"][real], rtol=0, atol=1e-4)

    loss, gradients = loss_and_gradients(model.config, ONE, weights, batch, z_loss=1e-4)
    np.testing.assert_allclose(loss, expected["loss_sum"], rtol=1e-6)
    layout, found = t5x_layout(gated=True), {}
    for name, gradient in gradients.items():
        for layer, part in enumerate(gradient if name.startswith("layers.") else [gradient]):
            found[layout[name].name.format(layer).replace("target.", "grad/").replace(".", "/")] = part
    assert_close(found, {name: value for name, value in expected.items() if name.startswith("grad/")})


@pytest.mark.parametrize(
    ("config", "execution"),
    [
        (LAMDA, dataclasses.replace(ONE, remat="elementwise", scan_layers=False, head_chunk=70)),
        (LAMDA, dataclasses.replace(ONE, remat="layer", scan_layers=False)),
        (LAMDA, dataclasses.replace(ONE, remat="layer", scan_layers=True)),
        (LLAMA, dataclasses.replace(MIXED, remat="elementwise", scan_layers=True, head_chunk=32)),
    ],
)
def test_loss_and_gradients_are_those_of_the_dense_version(config, execution):
    ours = loss_and_gradients(config, execution, oracle.random_weights(config))
    assert_close(ours, dense_loss_and_gradients(config))


def test_bfloat16_stays_close_and_gives_float32_gradients():
    execution = dataclasses.replace(ONE, dtype="bfloat16")
    loss, gradients = loss_and_gradients(LAMDA, execution, oracle.random_weights(LAMDA))
    exact_loss, exact = dense_loss_and_gradients(LAMDA)
    np.testing.assert_allclose(loss, exact_loss, rtol=2e-3)
    for name, gradient in gradients.items():
        assert gradient.dtype == jnp.float32
        assert 1e-4 < np.linalg.norm(gradient - exact[name]) / np.linalg.norm(exact[name]) < 0.05, name


def test_a_token_changes_what_follows_it_in_its_segment_and_nothing_else():
    batch = packed_batch(1, rows=2, length=300)
    batch["decoder_segment_ids"][:] = np.repeat([1, 2, 3], [40, 200, 60])
    weights = oracle.random_weights(LAMDA)
    before, tokens = logits(LAMDA, weights, batch), batch["decoder_input_tokens"].copy()
    tokens[0, 50] = (tokens[0, 50] + 1) % LAMDA.vocab_size
    changed = (logits(LAMDA, weights, batch | {"decoder_input_tokens": tokens}) != before).any(-1)
    assert np.flatnonzero(changed).tolist() == list(range(50, 240))


def test_depth_gives_the_output_of_that_many_layers():
    weights = oracle.random_weights(LLAMA)

    @jax.jit
    def early(weights):
        model = Decoder(LLAMA, weights, ONE)
        return model.head.logits(model.final_norm(hidden_states(model, BATCH, depth=1)))

    inputs = [BATCH[f"decoder_{name}"] for name in ("input_tokens", "segment_ids", "positions")]
    one_layer = functools.partial(oracle.logits, dataclasses.replace(LLAMA, num_layers=1))
    assert_close(early(weights), jax.jit(one_layer)(weights, *inputs))


def test_map_logits_with_a_reference_and_its_gradient():
    rng, execution = np.random.default_rng(0), dataclasses.replace(MIXED, head_chunk=5)
    hidden, frozen = rng.standard_normal((2, 4, 37, 40), np.float32)  # Neither devices nor chunks divide it.
    targets, scale = rng.integers(96, size=(4, 37)), rng.standard_normal((4, 37), np.float32)
    weights, reference = oracle.random_weights(LAMDA), oracle.random_weights(LAMDA, seed=1)

    def per_token(logits, reference_logits, target):
        own, theirs = jax.nn.log_softmax(logits), jax.nn.log_softmax(reference_logits)
        return {"kl": (jnp.exp(theirs) * (theirs - own)).sum(), "logprob": own[target]}

    def chunked(table, hidden):
        heads = (Decoder(LAMDA, w, execution).head for w in (weights | {"embedding": table}, reference))
        return map_logits(per_token, list(zip(heads, (hidden, frozen), strict=True)), targets)

    def dense(table, hidden):
        both = hidden @ table.T / 40**0.5, frozen @ reference["embedding"].T / 40**0.5
        return jax.vmap(jax.vmap(per_token))(*both, targets)

    @functools.partial(jax.jit, static_argnums=0)
    def with_gradients(function):
        values, pull_back = jax.vjp(function, weights["embedding"], hidden)
        return values, pull_back({"kl": scale, "logprob": 1 - scale})

    assert_close(with_gradients(chunked), with_gradients(dense))
