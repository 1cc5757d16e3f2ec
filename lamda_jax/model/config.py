"""What a decoder computes. LaMDA, T5X's decoder and Llama are values of one config."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

from lamda_jax.errors import InputError, suggestion

ACTIVATIONS = ("gelu", "relu", "silu")  # GELU is the tanh approximation.
BIAS_BUCKETS = 32
BIAS_MAX_DISTANCE = 128


@dataclasses.dataclass(frozen=True)
class Rotary:
    """Rotary positions, over the two halves of a head.

    Frequencies are divided by `factor`: all of them, or with `original_length` only the low ones, as in Llama 3.
    """

    theta: float = 10_000.0
    factor: float = 1.0
    original_length: int | None = None
    low_frequency_factor: float = 1.0
    high_frequency_factor: float = 4.0


class Parameter(NamedTuple):
    """One description gives a parameter's shape, sharding and initial value."""

    shape: tuple[int, ...]
    axes: tuple[str, ...]
    mean: float = 0.0
    stddev: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The defaults are LaMDA's."""

    vocab_size: int
    num_layers: int
    d_model: int
    num_heads: int
    head_dim: int
    d_ff: int
    queries_per_key: int = 1
    """Query heads that share one key/value head."""
    activation: Literal["gelu", "relu", "silu"] = "gelu"
    gated: bool = True
    rotary: Rotary | None = None
    """None gives T5's relative bias, one table for all layers."""
    tied_embeddings: bool = True
    scale_logits: bool = True
    """Divide the logits by sqrt(d_model)."""
    scale_attention: bool = False
    """Divide attention scores by sqrt(head_dim). T5 folds that into the query's initial value."""
    qkv_bias: bool = False
    norm_eps: float = 1e-6
    max_length: int | None = None
    """The most positions that the model is defined on. A relative bias has no such limit."""

    def __post_init__(self) -> None:
        for name in ("vocab_size", "num_layers", "d_model", "num_heads", "head_dim", "d_ff", "queries_per_key"):
            if type(size := getattr(self, name)) is not int or size < 1:
                raise InputError(f"The model's {name} must be a positive whole number, not {size!r}.")
        if self.num_heads % self.queries_per_key:
            raise InputError(f"{self.num_heads} heads cannot share keys in groups of {self.queries_per_key}.")
        if self.activation not in ACTIVATIONS:
            raise InputError(f"Unknown activation {self.activation!r}. {suggestion(self.activation, ACTIVATIONS)}")

    @property
    def num_kv_heads(self) -> int:
        return self.num_heads // self.queries_per_key

    def parameters(self) -> dict[str, Parameter]:
        """Every parameter by name. Those under `layers.` are stacked along a first axis; matrices are (in, out)."""
        width, queries, keys = self.d_model, self.num_heads * self.head_dim, self.num_kv_heads * self.head_dim
        norm = Parameter((width,), ("norm",), mean=1.0)

        def matrix(shape: tuple[int, int], axes: tuple[str, str], scale: float = 1.0) -> Parameter:
            return Parameter(shape, axes, stddev=scale / math.sqrt(shape[0]))

        query_scale = 1.0 if self.scale_attention else self.head_dim**-0.5
        layer = {
            "attention_norm": norm,
            "query": matrix((width, queries), ("embed", "heads"), query_scale),
            "key": matrix((width, keys), ("embed", "heads")),
            "value": matrix((width, keys), ("embed", "heads")),
            "out": matrix((queries, width), ("heads", "embed")),
            "mlp_norm": norm,
            "up": matrix((width, self.d_ff), ("embed", "mlp")),
            "down": matrix((self.d_ff, width), ("mlp", "embed")),
        }
        if self.gated:  # The activation acts on `gate`, or without it on `up`.
            layer["gate"] = layer["up"]
        if self.qkv_bias:
            layer |= {f"{n}_bias": Parameter(layer[n].shape[1:], ("heads",)) for n in ("query", "key", "value")}

        # Whichever table gives the logits starts them at unit variance.
        head = Parameter((self.vocab_size, width), ("vocab", "embed"), stddev=1 if self.scale_logits else width**-0.5)
        top = {"embedding": head if self.tied_embeddings else head._replace(stddev=1.0), "final_norm": norm}
        if not self.tied_embeddings:
            top["unembedding"] = head
        if self.rotary is None:
            stddev = math.sqrt(2 / (self.num_heads + BIAS_BUCKETS))
            top["relative_bias"] = Parameter((self.num_heads, BIAS_BUCKETS), ("heads", "buckets"), stddev=stddev)
        return top | {
            f"layers.{name}": one._replace(shape=(self.num_layers, *one.shape), axes=("layers", *one.axes))
            for name, one in layer.items()
        }

    @property
    def num_parameters(self) -> int:
        return sum(math.prod(parameter.shape) for parameter in self.parameters().values())

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(**{**fields, "rotary": fields["rotary"] and Rotary(**fields["rotary"])})
