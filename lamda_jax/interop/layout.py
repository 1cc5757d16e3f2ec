"""Between our stacked parameters and a format that stores each layer's tensors under names of its own."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.errors import InputError
from lamda_jax.model.config import ModelConfig
from lamda_jax.stored import Index, StoredModel


class Place(NamedTuple):
    """Where a format keeps a parameter. `{}` in the name stands for the layer."""

    name: str
    transposed: bool = False


Layout = Mapping[str, Place]


class Tensor(NamedTuple):
    """A tensor that has not been read yet. Reading may give a read-only view of its file."""

    shape: tuple[int, ...]
    read: Callable[[Index], np.ndarray]


class Slot(NamedTuple):
    """One tensor of a format, and the part of our parameter that it holds."""

    name: str
    shape: tuple[int, ...]
    parameter: str
    layer: int | None


def slots(config: ModelConfig, layout: Layout) -> Iterator[Slot]:
    for parameter, description in config.parameters().items():
        place, stacked = layout[parameter], parameter.startswith("layers.")
        shape = description.shape[stacked:][:: -1 if place.transposed else 1]
        for layer in range(config.num_layers) if stacked else [None]:
            yield Slot(place.name.format(layer), shape, parameter, layer)


def stacking_reader(
    config: ModelConfig, layout: Layout, tensors: Mapping[str, Tensor], origin: str
) -> Callable[[str, Index], np.ndarray]:
    """`StoredModel.read` over a format's tensors, which must be exactly those that the config calls for."""
    unused = set(tensors)
    for slot in slots(config, layout):
        if slot.name not in tensors:
            raise InputError(f"{origin} lacks the tensor {slot.name}.")
        if (found := tensors[slot.name].shape) != slot.shape:
            raise InputError(f"In {origin}, {slot.name} has shape {found} where the model needs {slot.shape}.")
        unused.remove(slot.name)
    if unused:
        raise InputError(f"{origin} holds the tensor {min(unused)}, which has no place in its model.")
    parameters = config.parameters()

    def read(name: str, index: Index) -> np.ndarray:
        place = layout[name]
        index += (slice(None),) * (len(parameters[name].shape) - len(index))
        order = -1 if place.transposed else 1
        if name.startswith("layers."):
            layers = range(config.num_layers)[index[0]]
            value = np.stack([tensors[place.name.format(layer)].read(index[1:][::order]) for layer in layers])
        else:
            value = np.require(tensors[place.name].read(index[::order]), requirements="W")
        # A view: JAX transposes on the way to the device, much faster than NumPy would here.
        return value.swapaxes(-1, -2) if place.transposed else value

    return read


def unstacked(model: StoredModel, layout: Layout) -> dict[str, Tensor]:
    """The model as a format's tensors. Reading one reads one layer."""

    def tensor(slot: Slot) -> Tensor:
        def read(index: Index) -> np.ndarray:
            if slot.layer is None:
                value = model.read(slot.parameter, ())
            else:
                value = model.read(slot.parameter, (slice(slot.layer, slot.layer + 1),))[0]
            return (value.T if layout[slot.parameter].transposed else value)[index]

        return Tensor(slot.shape, read)

    return {slot.name: tensor(slot) for slot in slots(model.config, layout)}


def stored_dtype(model: StoredModel) -> np.dtype:
    """The type that holds every parameter exactly: the one that they share, or float32."""
    corners = {name: (slice(1),) * len(one.shape) for name, one in model.config.parameters().items()}
    found = {model.read(name, corner).dtype for name, corner in corners.items()}
    return found.pop() if len(found) == 1 and next(iter(found)).itemsize == 2 else np.dtype(np.float32)


def with_scaling(model: StoredModel, *, scale_attention: bool, scale_logits: bool) -> StoredModel:
    """The same function under a format's fixed conventions, with the difference folded into the weights."""
    config = model.config
    query = config.head_dim ** ((scale_attention - config.scale_attention) / 2)
    logits = config.d_model ** ((scale_logits - config.scale_logits) / 2)
    factors = {"layers.query": query, "layers.query_bias": query, "final_norm": logits}

    def read(name: str, index: Index) -> np.ndarray:
        value, factor = model.read(name, index), factors.get(name, 1)
        return value if factor == 1 else value.astype(np.float32) * np.float32(factor)

    scaled = dataclasses.replace(config, scale_attention=scale_attention, scale_logits=scale_logits)
    return dataclasses.replace(model, config=scaled, read=read)


def check_vocabulary(tokenizer: Tokenizer | None, config: ModelConfig, origin: str) -> None:
    if tokenizer and tokenizer.vocab_size > config.vocab_size:
        raise InputError(
            f"The tokenizer does not fit {origin}: it has {tokenizer.vocab_size} tokens, "
            f"and the embedding only {config.vocab_size} rows."
        )
