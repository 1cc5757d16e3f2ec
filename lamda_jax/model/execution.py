"""How a decoder is computed. Nothing here changes what it computes, beyond rounding."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from lamda_jax.errors import InputError, suggestion
from lamda_jax.model.sharding import MeshShape, sharding

_CHOICES = {"dtype": ("auto", "float32", "bfloat16"), "remat": ("elementwise", "layer")}

# Lets XLA's CPU kernel library take a matmul together with the arithmetic around it, and spread a batch of
# small matmuls over the cores. Attention tiles run twice as fast.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT,LIBRARY_FUSION_TYPE_REDUCE"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    mesh_shape: MeshShape = dataclasses.field(default_factory=MeshShape)
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of matmuls and activations. `auto` is bfloat16 on accelerators and float32 on CPUs."""
    remat: Literal["elementwise", "layer"] = "elementwise"
    """What the backward pass computes again: all but the matmuls and attention, or whole layers."""
    scan_layers: bool | None = None
    """One compiled layer in a loop, so that compile time does not grow with depth. By default above 8 layers."""
    head_chunk: int = 512
    """Tokens whose logits a device holds at once."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"Unknown {name} {value!r}. {suggestion(str(value), choices)}")

    @functools.cached_property
    def mesh(self) -> Mesh:
        return self.mesh_shape.build()

    @property
    def on_cpu(self) -> bool:
        return self.mesh.devices.flat[0].platform == "cpu"

    @property
    def compute_dtype(self) -> jnp.dtype:
        return jnp.dtype(self.dtype if self.dtype != "auto" else "float32" if self.on_cpu else "bfloat16")

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        return jax.jit(function, compiler_options=_CPU_OPTIONS if self.on_cpu else None, **options)

    def constrain(self, array: jax.Array, *axes: str | None) -> jax.Array:
        return jax.lax.with_sharding_constraint(array, sharding(self.mesh, *axes))

    def shard_map(self, function: Callable[..., Any], in_specs: Any, out_specs: Any) -> Callable[..., Any]:
        """Runs `function` on each device's own shard, so that a loop inside it holds no collective."""
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )
