"""A model on disk, whatever its format."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.model.config import ModelConfig

Index = tuple[slice, ...]
Check = Callable[[ModelConfig, Tokenizer | None], object]
"""Raises if a model will not do for the work at hand. It is called before any weight is fetched."""


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """Importers return one and exporters take one, so neither holds more than a tensor at a time."""

    config: ModelConfig
    tokenizer: Tokenizer | None
    read: Callable[[str, Index], np.ndarray]
    """`read(name, index)` is `parameter[index]` for a name in `config.parameters()`; `()` reads it whole."""
    origin: str
    """Where it came from, as the user named it."""
    abilities: tuple[str, ...] = ()
    """What lamda-jax trained it for, in order."""
    step: int | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """JSON that those abilities need and that holds for these weights alone, such as a safety threshold."""
