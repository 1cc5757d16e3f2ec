"""Reads a Hugging Face folder's tokenizer as transformers 5 reads it."""

import json
from typing import Any

from etils import epath

from lamda_jax import storage
from lamda_jax.data.hub_tokenizer import (
    NAMED_TOKENS,
    PIPELINE_FILE,
    HubTokenizer,
    added_token,
    end_ids,
    model_vocabulary,
)
from lamda_jax.data.tokenizer import DESCRIPTION_FILE, Tokenizer
from lamda_jax.errors import InputError
from lamda_jax.interop.hf_config import GENERATION_FILE

SETTINGS_FILE = "tokenizer_config.json"
TEMPLATE_FILE = "chat_template.jinja"
LEGACY_NAMES_FILE = "special_tokens_map.json"

_CLASS_TOKENS = {
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), "<|endoftext|>"),
    "Qwen2Tokenizer": dict.fromkeys(("eos_token", "unk_token", "pad_token"), "<|endoftext|>"),
}
_QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def read_object(path: epath.Path) -> dict[str, Any]:
    """A JSON file's fields, or none if there is no such file."""
    fields = storage.read_json(path) if path.exists() else {}
    if not isinstance(fields, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return fields


def read_tokenizer(folder: epath.Path, model_fields: dict[str, Any]) -> Tokenizer | None:
    """None if the folder holds weights alone."""
    if (folder / DESCRIPTION_FILE).exists():
        from lamda_jax.data.vocabulary import load_tokenizer

        return load_tokenizer(folder)
    if not (folder / PIPELINE_FILE).exists():
        if any((folder / name).exists() for name in (SETTINGS_FILE, "tokenizer.model", "vocab.json")):
            raise InputError(
                f"{folder} has no {PIPELINE_FILE}. Loading its tokenizer with transformers' AutoTokenizer "
                "and calling save_pretrained writes one."
            )
        return None
    pipeline, settings = read_object(folder / PIPELINE_FILE), read_object(folder / SETTINGS_FILE)
    if "added_tokens_decoder" not in settings:
        settings |= read_object(folder / LEGACY_NAMES_FILE)
    settings.pop("auto_map", None)  # The code that it names is neither run nor exported.
    template = settings.pop("chat_template", None)
    if (folder / TEMPLATE_FILE).exists():
        template = storage.read_text(folder / TEMPLATE_FILE)
    generation = read_object(folder / GENERATION_FILE) or {
        name: value for name, value in model_fields.items() if name.endswith("_token_id") and value is not None
    }
    try:
        if isinstance(template, list):
            template = {one["name"]: one["template"] for one in template}.get("default")
        tokenizer = HubTokenizer(
            *_resolved(pipeline, settings, generation, model_fields), template, generation, model_fields
        )
        tokenizer.encode("")
    except InputError as error:
        raise InputError(f"{folder}: {error}") from None
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise InputError(f"The tokenizer files in {folder} are damaged: {error!r}") from None
    return tokenizer


def _resolved(
    pipeline: dict[str, Any], settings: dict[str, Any], generation: dict[str, Any], model_fields: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The two files, once the pipeline says everything that transformers takes from the settings."""
    tokenizer_class = _tokenizer_class(pipeline, settings, model_fields["model_type"])
    settings = _CLASS_TOKENS.get(tokenizer_class, {}) | settings
    added = {token["content"]: token for token in pipeline.get("added_tokens", ())}
    for token, entry in settings.pop("added_tokens_decoder", {}).items():
        added[entry["content"]] = added_token(int(token), entry["content"], special=False) | entry
    ids = model_vocabulary(pipeline) | {content: token["id"] for content, token in added.items()}

    stops = end_ids(generation)
    if any(type(token) is not int for token in stops):
        raise InputError(f"eos_token_id must be a whole number or a list of them, not {generation['eos_token_id']!r}.")
    named = {name: _content(settings[name]) for name in NAMED_TOKENS if settings.get(name)}
    if "eos_token" not in named:
        if not (ends := [content for content, token in ids.items() if token in stops[:1]]):
            raise InputError(f"Neither {SETTINGS_FILE} nor the model's config names an end token.")
        named["eos_token"] = ends[0]
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    extra = [_content(token) for token in (extra.values() if isinstance(extra, dict) else extra)]
    for content in (*named.values(), *extra):
        if content not in added:
            added[content] = added_token(ids.setdefault(content, max(ids.values()) + 1), content)
    for content, token in added.items():
        token["special"] |= content in named.values() or token["id"] in stops

    pipeline = pipeline | {"added_tokens": sorted(added.values(), key=lambda token: token["id"])}
    return _rebuilt(pipeline, tokenizer_class, settings), settings | named


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _tokenizer_class(pipeline: dict[str, Any], settings: dict[str, Any], family: str) -> str:
    """The class that AutoTokenizer picks, if it is one that does not take tokenizer.json as it stands."""
    declared = (settings.get("tokenizer_class") or "").removesuffix("Fast")
    if family == "qwen2":
        return "Qwen2Tokenizer"
    byte_level = '"ByteLevel"' in json.dumps([pipeline.get("pre_tokenizer"), pipeline.get("decoder")])
    return "" if family == "mistral" or (declared == "LlamaTokenizer" and byte_level) else declared


def _rebuilt(pipeline: dict[str, Any], tokenizer_class: str, settings: dict[str, Any]) -> dict[str, Any]:
    """These classes keep a file's vocabulary and merges, and put their own steps around them."""
    if tokenizer_class not in _CLASS_TOKENS:
        return pipeline
    model = {"type": "BPE", "vocab": pipeline["model"]["vocab"], "merges": pipeline["model"]["merges"]}
    prefix = settings.get("add_prefix_space")
    steps: dict[str, Any]
    if tokenizer_class == "LlamaTokenizer":
        prefix = prefix is not False
        scheme = "never" if not prefix else "always" if settings.get("legacy") else "first"
        model |= {"fuse_unk": True, "byte_fallback": True}
        steps = {
            "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False},
            "decoder": piece_decoder(escaped=True, dummy_prefix=prefix),
        }
    else:
        to_bytes = {"type": "ByteLevel", "add_prefix_space": bool(prefix), "trim_offsets": True, "use_regex": True}
        steps = {"pre_tokenizer": to_bytes, "decoder": to_bytes}
        if tokenizer_class == "Qwen2Tokenizer":
            words = {"type": "Split", "pattern": {"Regex": _QWEN2_WORDS}, "behavior": "Isolated", "invert": False}
            steps["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [words, to_bytes | {"use_regex": False}]}
            steps["normalizer"] = {"type": "NFC"}
    return pipeline | {"model": model, "normalizer": None} | steps


def piece_decoder(*, escaped: bool, dummy_prefix: bool) -> dict[str, Any]:
    """The step that turns SentencePiece's pieces back into text."""
    steps: list[dict[str, Any]] = [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if escaped:
        steps.insert(0, {"type": "Replace", "pattern": {"String": "▁"}, "content": " "})
    if dummy_prefix:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {"type": "Sequence", "decoders": steps}
