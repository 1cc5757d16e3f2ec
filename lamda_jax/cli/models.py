"""From flags to a loaded model."""

import argparse
import dataclasses
import math
from typing import Any

from lamda_jax.inference.engine import affordable_slots
from lamda_jax.language_model import LanguageModel, load
from lamda_jax.loading import open_model
from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import MeshShape
from lamda_jax.stored import Check, StoredModel

_SMALL_CACHES = (1024, 4096)
"""Clearing the usual gigabyte takes longer than a short job does. They are few, since each size is compiled apart."""


def stored_model(options: argparse.Namespace, check: Check = lambda config, tokenizer: None) -> StoredModel:
    return open_model(options.model, vocab=options.vocab, activation=options.activation, check=check)


def load_model(
    options: argparse.Namespace, stored: StoredModel | None = None, tokens: float = math.inf
) -> LanguageModel:
    """`stored` is the model, if the command has opened it already; `tokens` the most that the whole job computes."""
    stored, slots = stored or stored_model(options), options.cache_tokens
    mesh = MeshShape(fsdp=options.fsdp, tensor=options.tensor)
    if slots is None and (enough := [size for size in _SMALL_CACHES if size >= tokens]):
        slots = min(enough[0], affordable_slots(stored.config, Execution(mesh_shape=mesh, dtype=options.dtype)))
    return load(stored, dtype=options.dtype, mesh=mesh, cache_tokens=slots)


def given(options: argparse.Namespace, settings: type) -> dict[str, Any]:
    """The flags that were given for a dataclass's keyword-only fields, so that it keeps its own defaults."""
    names = [field.name for field in dataclasses.fields(settings) if field.kw_only]
    return {name: value for name in names if (value := getattr(options, name)) is not None}
