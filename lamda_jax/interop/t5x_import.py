"""Reads a checkpoint of T5X's decoder-only network."""

import logging
import re
import tokenize
from collections.abc import Mapping
from typing import Any, NamedTuple

from etils import epath
from gin import config_parser

from lamda_jax import storage
from lamda_jax.data.sentencepiece_tokenizer import MODEL_FILE
from lamda_jax.data.vocabulary import load_tokenizer
from lamda_jax.errors import InputError
from lamda_jax.interop.layout import Tensor, check_vocabulary, stacking_reader
from lamda_jax.interop.t5x_checkpoint import find_checkpoint, open_parameters, step_of, t5x_layout
from lamda_jax.model.config import ACTIVATIONS, ModelConfig
from lamda_jax.stored import StoredModel

logger = logging.getLogger(__name__)

GIN_FILE = "config.gin"


def is_t5x(path: epath.PathLike) -> bool:
    return find_checkpoint(storage.absolute(path)) is not None


def read_t5x(
    path: epath.PathLike, *, vocab: epath.PathLike | None = None, activation: str | None = None
) -> StoredModel:
    """Opens a `checkpoint_N` folder, or the latest one in a model folder.

    `vocab` is the run's SentencePiece model; without it, a `sentencepiece.model` in the model folder is used.
    `activation` overrides the run's `config.gin`.
    """
    checkpoint = find_checkpoint(storage.absolute(path))
    if checkpoint is None:
        raise InputError(f"{path} is not a T5X checkpoint and holds none.")
    tensors = open_parameters(checkpoint)
    if any(name.startswith("target.encoder.") for name in tensors):
        raise InputError(f"{checkpoint} is an encoder-decoder. Only T5X's decoder-only network can be read.")

    gated = not any(".mlp.wi." in name for name in tensors)
    activation, activated = _activation(_beside(checkpoint, GIN_FILE), gated, activation)
    config = _config(tensors, gated, activation, checkpoint)
    read = stacking_reader(config, t5x_layout(gated, activated), tensors, str(checkpoint))
    vocab = vocab or _beside(checkpoint, MODEL_FILE)
    tokenizer = load_tokenizer(vocab) if vocab else None
    check_vocabulary(tokenizer, config, str(checkpoint))
    return StoredModel(config, tokenizer, read, origin=str(path), step=step_of(checkpoint))


def _beside(checkpoint: epath.Path, name: str) -> epath.Path | None:
    return next((file for file in (checkpoint / name, checkpoint.parent / name) if file.exists()), None)


def _config(tensors: Mapping[str, Tensor], gated: bool, activation: Any, checkpoint: epath.Path) -> ModelConfig:
    layout = t5x_layout(gated)

    def matrix(parameter: str) -> tuple[int, ...]:
        name = layout[parameter].name.format(0)
        if name not in tensors:
            raise InputError(f"{checkpoint} lacks the tensor {name}.")
        if len(shape := tensors[name].shape) != 2 or 0 in shape:
            raise InputError(f"In {checkpoint}, {name} has shape {shape} where the model needs a matrix.")
        return shape

    (vocab_size, d_model), num_heads = matrix("embedding"), matrix("relative_bias")[0]
    layers = [int(found[1]) for name in tensors if (found := re.match(r"target\.decoder\.layers_(\d+)\.", name))]
    tied = layout["unembedding"].name not in tensors
    return ModelConfig(
        vocab_size=vocab_size,
        d_model=d_model,
        num_heads=num_heads,
        head_dim=matrix("layers.query")[1] // num_heads,
        d_ff=matrix("layers.down")[0],
        num_layers=max(layers) + 1,
        activation=activation,
        gated=gated,
        tied_embeddings=tied,
        scale_logits=tied,
    )


def _activation(gin_file: epath.Path | None, gated: bool, override: str | None) -> tuple[str, int]:
    """The MLP's activation, and which of its input matrices has it."""
    bound = _bindings(gin_file) if gin_file else {}
    if bound.get("DecoderOnlyModel.inputs_bidirectional_attention") is True:
        logger.warning("%s trained a prefix LM. Here every token attends only to earlier ones.", gin_file)
    names = bound.get("TransformerConfig.mlp_activations")
    if names is None:
        if override is None:
            logger.warning(
                "No %s gives this T5X checkpoint's activation, so %s is assumed. --activation sets another.",
                GIN_FILE,
                "gated GELU" if gated else "ReLU",
            )
        return override or ("gelu" if gated else "relu"), 0
    names = names if isinstance(names, list | tuple) else [names]
    active = [at for at, name in enumerate(names) if name != "linear"]
    if len(names) == 1 + gated and len(active) == 1:
        name = override or names[active[0]]
        if (name := "silu" if name == "swish" else name) in ACTIVATIONS or override:
            return name, active[0]
    if override:
        return override, 0
    raise InputError(
        f"{gin_file} sets mlp_activations to {names}. This checkpoint's tensors can be read with one of "
        f"{', '.join(ACTIVATIONS)}{' paired with linear' if gated else ''}; --activation sets it."
    )


class _Macro(NamedTuple):
    name: str


class _Inert(config_parser.ParserDelegate):
    """Lets gin parse a file without importing or calling what it names."""

    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> str:
        return f"@{scoped_configurable_name}"

    def macro(self, macro_name: str) -> _Macro:
        return _Macro(macro_name)


def _bindings(path: epath.Path) -> dict[str, Any]:
    """A gin file's values by `Class.argument`, with macros filled in."""
    text = storage.read_text(path)
    try:
        parsed = list(config_parser.ConfigParser(text, _Inert()))
    except (SyntaxError, ValueError, tokenize.TokenError) as error:
        raise InputError(f"{path} is not a gin file: {error}") from None
    statements = [one for one in parsed if isinstance(one, config_parser.BindingStatement)]
    macros = {one.selector: one.value for one in statements if not one.arg_name}

    def filled(value: Any, seen: tuple[str, ...] = ()) -> Any:
        if isinstance(value, _Macro):
            known = value.name in macros and value.name not in seen
            return filled(macros[value.name], (*seen, value.name)) if known else f"%{value.name}"
        return [filled(item, seen) for item in value] if isinstance(value, list | tuple) else value

    return {
        f"{one.selector.rpartition('.')[2]}.{one.arg_name}": filled(one.value) for one in statements if one.arg_name
    }
