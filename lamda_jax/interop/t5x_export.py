"""Writes a checkpoint and gin file for T5X's decoder-only network."""

import logging
from typing import Any

import numpy as np
import tqdm
from etils import epath

from lamda_jax import storage
from lamda_jax.data.sentencepiece_tokenizer import MODEL_FILE, SentencePieceTokenizer
from lamda_jax.errors import InputError
from lamda_jax.interop.export_folder import export_folder
from lamda_jax.interop.layout import unstacked, with_scaling
from lamda_jax.interop.t5x_checkpoint import t5x_layout, write_array, write_tree
from lamda_jax.interop.t5x_import import GIN_FILE
from lamda_jax.model.config import ModelConfig
from lamda_jax.stored import StoredModel

logger = logging.getLogger(__name__)


def export_t5x(model: StoredModel, out: epath.PathLike) -> None:
    """Writes `checkpoint_N`, `config.gin` and `sentencepiece.model`, laid out as a T5X model folder."""
    _check_expressible(model.config, model.origin)
    model = with_scaling(model, scale_attention=False, scale_logits=model.config.tied_embeddings)
    step = model.step or 0
    with export_folder(out) as folder:
        checkpoint = folder / f"checkpoint_{step}"
        if isinstance(model.tokenizer, SentencePieceTokenizer):
            storage.write_whole(folder / MODEL_FILE, model.tokenizer.model)
            vocabulary = "SentencePieceVocabulary", f"sentencepiece_model_file = {str(folder / MODEL_FILE)!r}"
        else:
            logger.warning("%s has no SentencePiece model, so T5X is set to take token ids.", model.origin)
            vocabulary = "PassThroughVocabulary", f"size = {model.config.vocab_size}"
        storage.write_whole(folder / GIN_FILE, _gin(model.config, checkpoint, *vocabulary).encode())

        leaves: dict[str, Any] = {"state.step": np.array(step, np.int32)}
        tensors = unstacked(model, t5x_layout(model.config.gated))
        for name, tensor in tqdm.tqdm(tensors.items(), desc="Writing weights", unit="tensor", disable=None):
            leaves[name] = write_array(checkpoint, name, tensor.read(()))
            for part, shape in _adafactor_shapes(tensor.shape).items():
                leaves[f"state.param_states.{name.removeprefix('target.')}.{part}"] = np.zeros(shape, np.float32)
        write_tree(checkpoint, leaves)


def _check_expressible(config: ModelConfig, origin: str) -> None:
    lacking = {
        "rotary positions": config.rotary is not None,
        "grouped keys and values": config.queries_per_key > 1,
        "biases on queries, keys and values": config.qkv_bias,
        f"a norm epsilon of {config.norm_eps}": config.norm_eps != 1e-6,
    }
    if found := [feature for feature, present in lacking.items() if present]:
        raise InputError(f"T5X's decoder-only network cannot express {origin}, which has {'; '.join(found)}.")


def _adafactor_shapes(shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The state that T5X's Adafactor starts with. A strict restore, T5X's default, needs it to be there."""
    unused = dict.fromkeys(("m", "v", "v_col", "v_row"), (1,))
    if len(shape) == 2 and min(shape) >= 128:
        return unused | {"v_row": (min(shape),), "v_col": (max(shape),)}
    return unused | {"v": shape}


def _gin(config: ModelConfig, checkpoint: epath.Path, vocabulary_class: str, vocabulary_binding: str) -> str:
    return f"""\
# A model exported by lamda-jax. Give this file to T5X in the place of a model's gin file.
from __gin__ import dynamic_registration

import seqio
from t5x import adafactor
from t5x import decoding
from t5x import models
from t5x.examples.decoder_only import network

# Paths, to change if the folder moves.
CHECKPOINT_PATH = {str(checkpoint)!r}
INITIAL_CHECKPOINT_PATH = %CHECKPOINT_PATH
seqio.{vocabulary_class}.{vocabulary_binding}

VOCABULARY = @seqio.{vocabulary_class}()
DROPOUT_RATE = 0.0
Z_LOSS = 0.0001
LABEL_SMOOTHING = 0.0
LOSS_NORMALIZING_FACTOR = None

OPTIMIZER = @adafactor.Adafactor()
adafactor.Adafactor.logical_factor_rules = @adafactor.standard_logical_factor_rules()

MODEL = @models.DecoderOnlyModel()
models.DecoderOnlyModel:
  module = @network.DecoderWrapper()
  vocabulary = %VOCABULARY
  optimizer_def = %OPTIMIZER
  decode_fn = @decoding.temperature_sample
  z_loss = %Z_LOSS
  label_smoothing = %LABEL_SMOOTHING
  loss_normalizing_factor = %LOSS_NORMALIZING_FACTOR
decoding.temperature_sample.topk = 40

network.DecoderWrapper.config = @network.TransformerConfig()
network.TransformerConfig:
  vocab_size = {config.vocab_size}
  emb_dim = {config.d_model}
  num_heads = {config.num_heads}
  num_layers = {config.num_layers}
  head_dim = {config.head_dim}
  mlp_dim = {config.d_ff}
  mlp_activations = {(config.activation, "linear") if config.gated else (config.activation,)}
  logits_via_embedding = {config.tied_embeddings}
  dropout_rate = %DROPOUT_RATE
  dtype = 'float32'
"""
