"""From flags to a loaded model."""

import argparse
import dataclasses
from typing import Any

from lamda_jax.language_model import LanguageModel, load
from lamda_jax.loading import open_model
from lamda_jax.model.sharding import MeshShape
from lamda_jax.stored import StoredModel


def stored_model(options: argparse.Namespace) -> StoredModel:
    return open_model(options.model, vocab=options.vocab, activation=options.activation)


def load_model(options: argparse.Namespace, stored: StoredModel | None = None) -> LanguageModel:
    """`stored` is the model, if the command has opened it already."""
    return load(
        stored or stored_model(options),
        dtype=options.dtype,
        mesh=MeshShape(fsdp=options.fsdp, tensor=options.tensor),
        cache_tokens=options.cache_tokens,
    )


def given(options: argparse.Namespace, settings: type) -> dict[str, Any]:
    """The flags that were given for a dataclass's keyword-only fields, so that it keeps its own defaults."""
    names = [field.name for field in dataclasses.fields(settings) if field.kw_only]
    return {name: value for name in names if (value := getattr(options, name)) is not None}
