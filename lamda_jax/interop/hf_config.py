"""transformers' config.json and tensor names, to and from ours. A LaMDA export uses Llama's where it can."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from lamda_jax.errors import InputError
from lamda_jax.interop.layout import Layout, Place
from lamda_jax.model.config import ModelConfig, Rotary

CONFIG_FILE = "config.json"
GENERATION_FILE = "generation_config.json"

_PROJECTIONS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "out": "o_proj"}
HF_LAYOUT: Layout = {
    "embedding": Place("model.embed_tokens.weight"),
    "unembedding": Place("lm_head.weight"),
    "final_norm": Place("model.norm.weight"),
    "relative_bias": Place("model.relative_bias.weight", transposed=True),
    "layers.attention_norm": Place("model.layers.{}.input_layernorm.weight"),
    "layers.mlp_norm": Place("model.layers.{}.post_attention_layernorm.weight"),
    **{
        f"layers.{ours}": Place(f"model.layers.{{}}.self_attn.{name}.weight", transposed=True)
        for ours, name in _PROJECTIONS.items()
    },
    **{f"layers.{ours}_bias": Place(f"model.layers.{{}}.self_attn.{name}.bias") for ours, name in _PROJECTIONS.items()},
    **{
        f"layers.{name}": Place(f"model.layers.{{}}.mlp.{name}_proj.weight", transposed=True)
        for name in ("gate", "up", "down")
    },
}

_SIZES = {
    "vocab_size": "vocab_size",
    "num_layers": "num_hidden_layers",
    "d_model": "hidden_size",
    "num_heads": "num_attention_heads",
    "d_ff": "intermediate_size",
}
_LAMDA_SWITCHES = ("gated", "qkv_bias", "scale_attention", "scale_logits")
_ACTIVATIONS = {"gelu_new": "gelu", "gelu_pytorch_tanh": "gelu", "relu": "relu", "swish": "silu", "silu": "silu"}
_LLAMA3_FIELDS = {
    "low_frequency_factor": "low_freq_factor",
    "high_frequency_factor": "high_freq_factor",
    "original_length": "original_max_position_embeddings",
}
# What transformers assumes where config.json is silent.
_SHARED_DEFAULTS: dict[str, Any] = {
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
    "rope_theta": 10_000.0,
}
_FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": {
        "max_position_embeddings": 32_768,
        "num_key_value_heads": 32,
        "sliding_window": 4096,
        "max_window_layers": 28,
    },
    "lamda": {"max_position_embeddings": None, "hidden_act": "gelu_pytorch_tanh", "tie_word_embeddings": True},
}
# Fields that change the result, with the one value that the decoder implements.
_FIXED = {
    "quantization_config": None,
    "mlp_bias": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
    "is_causal": True,
}


def config_from_hf(given: Mapping[str, Any]) -> ModelConfig:
    family = given.get("model_type")
    if not isinstance(family, str) or family not in _FAMILIES:
        raise InputError(f"model_type is {family!r}. The supported architectures are {', '.join(_FAMILIES)}.")
    fields = _SHARED_DEFAULTS | _FAMILIES[family] | dict(given)
    for architecture in fields.get("architectures") or ():
        if architecture != _architecture(family):
            raise InputError(f"The architecture {architecture} is not supported; {_architecture(family)} is.")
    if family != "lamda" and "AutoModelForCausalLM" in (fields.get("auto_map") or {}):
        raise InputError("auto_map names the model's own code, which may compute anything and is never run.")
    _check_fixed(fields)
    if str(fields["hidden_act"]) not in _ACTIVATIONS:
        raise InputError(f"hidden_act {fields['hidden_act']!r} is not implemented; {', '.join(_ACTIVATIONS)} are.")

    sizes = {ours: _number(fields, theirs, int) for ours, theirs in _SIZES.items()}
    heads = sizes["num_heads"]
    kv_heads = _number(fields, "num_key_value_heads", int, default=heads)
    if heads % kv_heads:
        raise InputError(f"num_key_value_heads is {kv_heads}, which does not divide {heads} heads.")
    particular: dict[str, Any]
    if family == "lamda":
        particular = {name: fields[name] for name in _LAMDA_SWITCHES if name in fields}
    else:
        biased = family == "qwen2" or (family == "llama" and bool(fields.get("attention_bias")))
        particular = {"rotary": _rotary(fields), "qkv_bias": biased, "scale_attention": True, "scale_logits": False}
    particular |= sizes | {"activation": _ACTIVATIONS[fields["hidden_act"]]}
    return ModelConfig(
        head_dim=_number(fields, "head_dim", int, default=sizes["d_model"] // heads),
        queries_per_key=heads // kv_heads,
        tied_embeddings=bool(fields["tie_word_embeddings"]),
        norm_eps=_number(fields, "rms_norm_eps"),
        max_length=_max_length(fields),
        **particular,
    )


def _architecture(family: str) -> str:
    return f"{family.capitalize()}ForCausalLM"


def _number(fields: Mapping[str, Any], name: str, kind: Any = int | float, default: Any = None) -> Any:
    value = default if fields.get(name) is None else fields[name]
    if isinstance(value, bool) or not isinstance(value, kind) or not value > 0:
        raise InputError(f"{name} must be a positive {'whole ' * (kind is int)}number, not {value!r}.")
    return value


def _check_fixed(fields: Mapping[str, Any]) -> None:
    for name, implemented in _FIXED.items():
        if fields.get(name) not in (None, implemented):
            raise InputError(f"{name} is {fields[name]!r}, which changes the result and is not implemented.")


def _rotary(fields: Mapping[str, Any]) -> Rotary:
    # transformers 4 writes rope_theta and rope_scaling; transformers 5 writes both in rope_parameters.
    rope = fields.get("rope_scaling") or fields.get("rope_parameters") or {}
    if not isinstance(rope, dict) or any(isinstance(value, dict) for value in rope.values()):
        raise InputError(f"rope_scaling or rope_parameters is {rope!r}, which is not implemented.")
    _check_fixed(rope)
    theta = float(_number(rope, "rope_theta", default=fields["rope_theta"]))
    match kind := rope.get("rope_type", rope.get("type", "default")):
        case "default" | "dynamic":  # Dynamic scaling begins past max_position_embeddings, where we stop.
            return Rotary(theta)
        case "linear":
            return Rotary(theta, _number(rope, "factor"))
        case "llama3":
            rope = {"original_max_position_embeddings": fields["max_position_embeddings"]} | rope
            return Rotary(
                theta,
                _number(rope, "factor"),
                **{ours: _number(rope, theirs) for ours, theirs in _LLAMA3_FIELDS.items()},
            )
    raise InputError(f"rope_scaling of rope_type {kind!r} is not implemented; default, linear, dynamic and llama3 are.")


def _max_length(fields: Mapping[str, Any]) -> int | None:
    """Up to its window's length, sliding attention is full attention."""
    slides = fields["model_type"] == "mistral"
    if fields["model_type"] == "qwen2" and fields.get("use_sliding_window"):
        kinds = fields.get("layer_types")
        slides = "sliding_attention" in kinds if kinds else fields["max_window_layers"] < fields["num_hidden_layers"]
    limits = ["max_position_embeddings", "sliding_window"] if slides else ["max_position_embeddings"]
    return min((_number(fields, name, int) for name in limits if fields[name] is not None), default=None)


def config_to_hf(config: ModelConfig, came_from: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """config.json. If `came_from` describes the same network, its family and other fields are kept."""
    fields = {theirs: getattr(config, ours) for ours, theirs in _SIZES.items()} | {
        "num_key_value_heads": config.num_kv_heads,
        "head_dim": config.head_dim,
        "hidden_act": {ours: theirs for theirs, ours in _ACTIVATIONS.items()}[config.activation],
        "rms_norm_eps": config.norm_eps,
        "tie_word_embeddings": config.tied_embeddings,
    }
    limit = {"max_position_embeddings": config.max_length} if config.max_length else {}
    if config.rotary is None:
        code = {
            "AutoConfig": "configuration_lamda.LamdaConfig",
            "AutoModel": "modeling_lamda.LamdaModel",
            "AutoModelForCausalLM": "modeling_lamda.LamdaForCausalLM",
        }
        switches = {name: getattr(config, name) for name in _LAMDA_SWITCHES}
        return _identity("lamda") | {"auto_map": code} | fields | switches | limit
    if not config.gated:
        raise InputError("No stock transformers model has rotary positions and an MLP without a gate.")

    # Both major versions read the older spelling, and version 4 would ignore the newer.
    fields |= {"rope_theta": config.rotary.theta, "rope_scaling": _rope_scaling(config.rotary)}
    tables = {"vocab_size": config.vocab_size, "tied_embeddings": config.tied_embeddings}
    if came_from and dataclasses.replace(config_from_hf(came_from), **tables) == config:  # type: ignore[arg-type]
        stale = ("rope_parameters", "transformers_version", "_name_or_path", "auto_map")
        scaling = came_from.get("rope_scaling") or came_from.get("rope_parameters") or {}
        if "dynamic" in scaling.values():
            fields["rope_scaling"] = scaling
        kept = {name: value for name, value in came_from.items() if name not in stale}
        return kept | _identity(came_from["model_type"]) | fields
    return _identity("llama") | fields | {"attention_bias": config.qkv_bias, "max_position_embeddings": 131_072} | limit


def _identity(family: str) -> dict[str, Any]:
    return {"model_type": family, "architectures": [_architecture(family)]}


def _rope_scaling(rotary: Rotary) -> dict[str, Any] | None:
    if rotary.original_length is not None:
        bands = {theirs: getattr(rotary, ours) for ours, theirs in _LLAMA3_FIELDS.items()}
        return {"rope_type": "llama3", "factor": float(rotary.factor), **bands}
    return None if rotary.factor == 1 else {"rope_type": "linear", "factor": float(rotary.factor)}


def output_biases(fields: Mapping[str, Any]) -> list[str]:
    """Llama's `attention_bias` also gives the output projection a bias. Ours has none, which is zero."""
    biased = fields["model_type"] == "llama" and fields.get("attention_bias")
    return [HF_LAYOUT["layers.out_bias"].name.format(layer) for layer in range(fields["num_hidden_layers"]) if biased]
