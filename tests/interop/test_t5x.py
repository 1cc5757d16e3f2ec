import dataclasses
import shutil

import flax.serialization
import flax.traverse_util
import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from lamda_jax.errors import InputError
from lamda_jax.interop.layout import unstacked
from lamda_jax.interop.t5x_checkpoint import t5x_layout
from lamda_jax.interop.t5x_export import export_t5x
from lamda_jax.interop.t5x_import import is_t5x, read_t5x
from lamda_jax.model.config import ModelConfig
from tests import oracle
from tests.data.vocabularies import foreign, own
from tests.interop.models import assert_same_weights, assert_slices_agree, logits_of, stored, weights_of
from tests.samples import LAMDA, LLAMA, assert_close

UNTIED = dataclasses.replace(LAMDA, tied_embeddings=False, scale_logits=False)
GIN = """\
from __gin__ import dynamic_registration
import a_module_that_is_never_imported as network

ACTIVATION = {}
ACTIVATIONS = {}
MODEL = @network.Model()
network.TransformerConfig.mlp_activations = \\
    %ACTIVATIONS
"""


def tree_of(model, changes=()):
    tensors = {name: tensor.read(()) for name, tensor in unstacked(model, t5x_layout(model.config.gated)).items()}
    tensors = {name: value for name, value in (tensors | dict(changes)).items() if value is not None}
    return flax.traverse_util.unflatten_dict(tensors | {"state.step": np.array(3)}, sep=".")


def write_inline(folder, model, changes=()):
    """A checkpoint with every array inside the msgpack file, as Flax serialises it."""
    folder.mkdir(parents=True, exist_ok=True)
    content = flax.serialization.msgpack_serialize({"version": 3, "optimizer": tree_of(model, changes)})
    (folder / "checkpoint").write_bytes(content)
    return folder


def test_a_checkpoint_that_t5x_wrote_gives_its_logits(shared, caplog):
    model = read_t5x(shared / "reference/t5x_tiny")
    assert model.config == ModelConfig(vocab_size=96, num_layers=2, d_model=40, num_heads=3, head_dim=16, d_ff=56)
    assert (model.step, model.tokenizer) == (7, None)
    assert "gated GELU is assumed" in caplog.text
    expected = np.load(shared / "reference/t5x_tiny/expected.npz")
    segments = expected["decoder_segment_ids"]
    logits = jax.jit(oracle.logits, static_argnums=0)(
        model.config, weights_of(model), expected["decoder_input_tokens"], segments
    )
    np.testing.assert_allclose(logits[segments > 0], expected["logits"][segments > 0], rtol=0, atol=1e-4)
    assert_slices_agree(model)


def test_inline_arrays_and_the_latest_step(tmp_path):
    write_inline(tmp_path / "checkpoint_9", stored(LAMDA))
    write_inline(tmp_path / "checkpoint_10", stored(UNTIED))
    (tmp_path / "checkpoint_11.tmp-1700000000").mkdir()
    assert_same_weights(read_t5x(tmp_path), stored(UNTIED))
    assert read_t5x(tmp_path / "checkpoint_9/checkpoint").step == 9
    assert [is_t5x(tmp_path / name) for name in ("", "checkpoint_9", "checkpoint_11.tmp-1700000000", "absent")] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("ocdbt", [True, False])
def test_the_layout_that_orbax_writes(tmp_path, ocdbt):
    model = stored(UNTIED)
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=ocdbt)).save(tmp_path / "checkpoint_3/state", tree_of(model))
    assert_same_weights(read_t5x(tmp_path), model)


def test_the_activation_comes_from_the_gin_file(tmp_path, caplog):
    model = stored(LAMDA)
    checkpoint = write_inline(tmp_path / "checkpoint_3", model)
    (tmp_path / "config.gin").write_text(GIN.format("'swish'", "('linear', %ACTIVATION)"), "utf-8-sig", newline="\r\n")
    swapped = read_t5x(checkpoint)
    assert swapped.config.activation == "silu"
    np.testing.assert_array_equal(swapped.read("layers.gate", ()), model.read("layers.up", ()))
    assert read_t5x(checkpoint, activation="relu").config.activation == "relu"
    assert not caplog.text


@pytest.mark.parametrize(
    ("activations", "cause"),
    [
        ("('tanh', 'linear')", "tanh"),
        ("('gelu', 'relu')", "paired with linear"),
        ("('relu',)", "paired with linear"),
        ("%ACTIVATIONS", "%ACTIVATIONS"),
        ("('gelu',", "not a gin file"),
    ],
)
def test_an_activation_that_cannot_be_followed(tmp_path, activations, cause):
    write_inline(tmp_path / "checkpoint_3", stored(LAMDA))
    (tmp_path / "config.gin").write_text(GIN.format(None, activations))
    with pytest.raises(InputError, match=cause):
        read_t5x(tmp_path)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("encoder.encoder_norm.scale", np.ones(40), "encoder-decoder"),
        ("decoder.relpos_bias.rel_embedding", None, "lacks the tensor target.decoder.relpos_bias"),
        ("decoder.relpos_bias.rel_embedding", np.ones((8, 64)), r"rel_embedding has shape \(8, 64\)"),
        ("decoder.layers_1.mlp.wo.kernel", None, "lacks the tensor target.decoder.layers_1.mlp.wo"),
        ("decoder.layers_0.self_attention.query.kernel", np.ones((40, 8, 6)), "query.kernel has shape"),
        ("decoder.layers_0.mlp.wi_2.kernel", np.ones((40, 56)), "wi_2.kernel, which has no place"),
    ],
)
def test_tensors_are_refused_by_name(tmp_path, name, value, cause):
    with pytest.raises(InputError, match=cause):
        read_t5x(write_inline(tmp_path, stored(LAMDA), {f"target.{name}": value}))


def test_the_vocabulary_must_fit(tmp_path):
    (tmp_path / "t5.model").write_bytes(foreign("t5"))
    write_inline(tmp_path / "checkpoint_1", stored(LAMDA))
    write_inline(tmp_path / "checkpoint_2", stored(dataclasses.replace(LAMDA, vocab_size=256)))
    assert read_t5x(tmp_path, vocab=tmp_path / "t5.model").tokenizer.vocab_size == 200
    with pytest.raises(InputError, match="200 tokens, and the embedding only 96"):
        read_t5x(tmp_path / "checkpoint_1", vocab=tmp_path / "t5.model")


def test_lost_files_are_never_read_as_zeros(tmp_path):
    export_t5x(stored(LAMDA), tmp_path)
    array = tmp_path / "checkpoint_0/target.decoder.decoder_norm.scale"
    (array / "0").unlink()
    with pytest.raises(InputError, match=r"decoder_norm\.scale is incomplete"):
        read_t5x(tmp_path).read("final_norm", ())
    shutil.rmtree(array)
    with pytest.raises(InputError, match=r"lacks the tensor target\.decoder\.decoder_norm"):
        read_t5x(tmp_path)
    (array.parent / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-1"')
    with pytest.raises(InputError, match="not the msgpack file"):
        read_t5x(tmp_path)


@pytest.mark.parametrize("config", [LAMDA, dataclasses.replace(UNTIED, gated=False, activation="silu")])
def test_an_export_imports_again(tmp_path, config):
    model = stored(dataclasses.replace(config, vocab_size=512), own(), step=12)
    export_t5x(model, tmp_path)
    again = read_t5x(tmp_path)
    assert_same_weights(again, model)
    assert (again.step, again.tokenizer.fingerprint) == (12, own().fingerprint)


def test_an_export_has_the_tree_that_t5x_wrote(shared, tmp_path):
    def shapes(checkpoint):
        tree = flax.serialization.msgpack_restore((checkpoint / "checkpoint").read_bytes())
        leaves = flax.traverse_util.flatten_dict(tree, is_leaf=lambda _, node: "driver" in node)
        return {
            key: tuple(leaf["metadata"]["shape"]) if isinstance(leaf, dict) else np.shape(leaf)
            for key, leaf in leaves.items()
        }

    export_t5x(read_t5x(shared / "reference/t5x_tiny"), tmp_path)
    assert shapes(tmp_path / "checkpoint_7") == shapes(shared / "reference/t5x_tiny/checkpoint_7")


def test_scales_that_t5x_lacks_are_folded_into_the_weights(tmp_path):
    model = stored(dataclasses.replace(LAMDA, scale_attention=True, scale_logits=False))
    export_t5x(model, tmp_path)
    assert_close(logits_of(read_t5x(tmp_path)), logits_of(model))


def test_a_model_that_t5x_cannot_express(tmp_path):
    with pytest.raises(InputError, match="rotary positions; grouped keys and values; biases"):
        export_t5x(stored(LLAMA), tmp_path / "out")
    assert not list(tmp_path.iterdir())
