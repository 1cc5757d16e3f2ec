"""What `MODEL` may be: a run or one of its steps, a T5X checkpoint, a Hugging Face folder or hub name."""

import functools
import os

import jax
import numpy as np
from etils import epath
from jax.sharding import Mesh

from lamda_jax import hosts, storage
from lamda_jax.errors import InputError
from lamda_jax.interop import hf_import, t5x_import
from lamda_jax.interop.hf_config import CONFIG_FILE, config_from_hf
from lamda_jax.model.config import ModelConfig
from lamda_jax.model.sharding import weight_shardings
from lamda_jax.run_folder import RunFolder
from lamda_jax.stored import Check, Index, StoredModel


def open_model(
    model: epath.PathLike,
    *,
    vocab: epath.PathLike | None = None,
    activation: str | None = None,
    check: Check = lambda config, tokenizer: None,
) -> StoredModel:
    """Reads a model's description; its weights are read when asked for. `vocab` and `activation` are for T5X."""

    def checked(found: StoredModel) -> StoredModel:
        check(found.config, found.tokenizer)
        return found

    name, run = os.fspath(model), RunFolder.holding(model)
    if not run and t5x_import.is_t5x(model):
        return checked(t5x_import.read_t5x(model, vocab=vocab, activation=activation))
    if not (run or hf_import.is_hub_name(model) or (storage.absolute(model) / CONFIG_FILE).exists()):
        state = (
            "is not a run, a T5X checkpoint or a Hugging Face model"
            if storage.absolute(model).exists()
            else "does not exist"
        )
        raise InputError(f"The model {name} {state}.")
    if vocab or activation:
        raise InputError(
            f"A vocabulary and an activation can be given only for a T5X checkpoint, and {name} is not one."
        )
    return checked(run[0].model(run[1])) if run else hf_import.read_hf(model, check)


def config_of(model: str, *, activation: str | None = None) -> ModelConfig:
    """Of a model on the hub, fetches nothing else."""
    if not hf_import.is_hub_name(model):
        return open_model(model, activation=activation).config
    return config_from_hf(storage.read_json(hf_import.download(model, [CONFIG_FILE]) / CONFIG_FILE))


def weights_on(mesh: Mesh, model: StoredModel) -> dict[str, jax.Array]:
    """Float32 weights, of which each host reads only its devices' shards."""

    def read(name: str, index: Index) -> np.ndarray:
        return model.read(name, index).astype(np.float32, copy=False)

    layouts = weight_shardings(model.config, mesh)
    return {
        name: hosts.from_slices(functools.partial(read, name), parameter.shape, layouts[name])
        for name, parameter in model.config.parameters().items()
    }
