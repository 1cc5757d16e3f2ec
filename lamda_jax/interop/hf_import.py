"""Reads a Llama-family model, or our own LaMDA export, from a folder or the Hugging Face Hub."""

import dataclasses
import os
import re
from typing import Any

import numpy as np
from etils import epath

from lamda_jax import storage
from lamda_jax.data.hub_tokenizer import PIPELINE_FILE, HubTokenizer
from lamda_jax.data.sentencepiece_tokenizer import MODEL_FILE
from lamda_jax.data.tokenizer import DESCRIPTION_FILE
from lamda_jax.errors import InputError, first_line
from lamda_jax.interop import hf_tokenizer_import
from lamda_jax.interop.abilities import ABILITIES_FILE, with_abilities
from lamda_jax.interop.hf_config import CONFIG_FILE, GENERATION_FILE, HF_LAYOUT, config_from_hf, output_biases
from lamda_jax.interop.hf_tokenizer_import import read_object, read_tokenizer
from lamda_jax.interop.layout import Tensor, check_vocabulary, stacking_reader
from lamda_jax.interop.safetensors_files import INDEX_FILE, SINGLE_FILE, open_tensors
from lamda_jax.model.config import ModelConfig
from lamda_jax.stored import Check, StoredModel

_SMALL_FILES = [
    CONFIG_FILE,
    GENERATION_FILE,
    INDEX_FILE,
    PIPELINE_FILE,
    hf_tokenizer_import.SETTINGS_FILE,
    hf_tokenizer_import.TEMPLATE_FILE,
    hf_tokenizer_import.LEGACY_NAMES_FILE,
    DESCRIPTION_FILE,
    MODEL_FILE,
    ABILITIES_FILE,
]


def is_hub_name(model: epath.PathLike) -> bool:
    """Whether it reads as `owner/name` and is not a path here, or a misspelt one inside a folder here."""
    name = os.fspath(model)
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)) and not epath.Path(name).parent.exists()


def read_hf(model: epath.PathLike, check: Check = lambda config, tokenizer: None) -> StoredModel:
    """Opens a folder or a hub name. Weights are fetched only once `check` has passed the rest."""
    origin, on_hub = os.fspath(model), is_hub_name(model)
    folder = download(origin, _SMALL_FILES) if on_hub else storage.absolute(model)
    if not folder.is_dir():
        raise InputError(f"{origin} is not a folder, nor a hub name of the form owner/name.")
    if not (folder / CONFIG_FILE).exists():
        raise InputError(f"{origin} has no {CONFIG_FILE}, so it is not a whole Hugging Face model.")
    fields = read_object(folder / CONFIG_FILE)
    try:
        config = config_from_hf(fields)
    except InputError as error:
        raise InputError(f"{origin}/{CONFIG_FILE}: {error}") from None

    tokenizer = read_tokenizer(folder, fields)
    check_vocabulary(tokenizer, config, origin)
    if isinstance(tokenizer, HubTokenizer) and config.rotary:
        _check_same_model(tokenizer, config, origin)

    check(config, tokenizer)
    files = _weight_files(folder)
    if on_hub:
        download(origin, files, revision=folder.name)
    tensors = _open_weights(folder, files, origin)
    _drop_redundant(tensors, fields, origin)
    if config.tied_embeddings and not _tie(tensors):
        config = dataclasses.replace(config, tied_embeddings=False)
    model = StoredModel(config, tokenizer, stacking_reader(config, HF_LAYOUT, tensors, origin), origin)
    return with_abilities(model, folder)


def download(name: str, files: list[str], revision: str | None = None, repo_type: str = "model") -> epath.Path:
    """The snapshot that holds those of `files` that exist. If the cache is known to be whole, asks no one."""
    import huggingface_hub
    from huggingface_hub import errors

    def snapshot(cached: bool) -> epath.Path:
        return epath.Path(
            huggingface_hub.snapshot_download(
                name, repo_type=repo_type, revision=revision, allow_patterns=files, local_files_only=cached
            )
        )

    try:
        huggingface_hub.get_cached_repo_tree(name, repo_type=repo_type, revision=revision)
        return snapshot(cached=True)
    except (errors.CachedRepoTreeNotFoundError, errors.LocalEntryNotFoundError):
        pass
    try:
        return snapshot(cached=False)
    except errors.GatedRepoError:
        raise InputError(f"{name} is gated. Accept its licence on its hub page, then run `hf auth login`.") from None
    except (OSError, ValueError) as error:
        cause = first_line(error)
        raise InputError(f"{name} is not a folder here, and the Hugging Face Hub did not give it: {cause}") from None


def _check_same_model(tokenizer: HubTokenizer, config: ModelConfig, origin: str) -> None:
    """Publishers round an embedding up by a few hundred rows. Far more means another model's tokenizer."""
    if config.vocab_size - tokenizer.vocab_size > max(1024, config.vocab_size // 10):
        raise InputError(
            f"The tokenizer does not fit {origin}: it has only {tokenizer.vocab_size} tokens "
            f"for an embedding of {config.vocab_size} rows."
        )


def _weight_files(folder: epath.Path) -> list[str]:
    # A single file wins, as in transformers: saving over a sharded model can leave its index behind.
    if (folder / SINGLE_FILE).exists() or not (folder / INDEX_FILE).exists():
        return [SINGLE_FILE]
    where = read_object(folder / INDEX_FILE).get("weight_map")
    if not isinstance(where, dict) or not all(
        re.fullmatch(r"[^/\\]+\.safetensors", str(file)) for file in where.values()
    ):
        raise InputError(f"{folder / INDEX_FILE} must have a weight_map that names safetensors files beside it.")
    return sorted(set(where.values()))


def _open_weights(folder: epath.Path, files: list[str], origin: str) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for name in files:
        if (folder / name).exists():
            tensors |= open_tensors(folder / name)
        elif name == SINGLE_FILE:
            raise InputError(
                f"{origin} has no {SINGLE_FILE}. Pickled weights, such as pytorch_model.bin, can run code "
                "and are never opened. If you trust them, convert them with transformers' save_pretrained."
            )
        else:
            raise InputError(f"{origin} lacks {name}, which {INDEX_FILE} lists.")
    return tensors


def _drop_redundant(tensors: dict[str, Tensor], fields: dict[str, Any], origin: str) -> None:
    for name in list(tensors):
        if name.endswith("rotary_emb.inv_freq"):  # Early checkpoints hold it; the config decides it.
            del tensors[name]
    for name in output_biases(fields):
        if name in tensors and tensors.pop(name).read(()).any():
            raise InputError(f"{origin} sets attention_bias, and a bias on the output ({name}) is not implemented.")


def _tie(tensors: dict[str, Tensor]) -> bool:
    """Leaves one table for a tied model, unless it has two that differ: then transformers uses both."""
    embedding, head = HF_LAYOUT["embedding"].name, HF_LAYOUT["unembedding"].name
    if head not in tensors:
        return True
    if embedding in tensors and not np.array_equal(tensors[embedding].read(()), tensors[head].read(())):
        return False
    tensors[embedding] = tensors.pop(head)
    return True
