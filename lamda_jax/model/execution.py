"""How a decoder is computed. Nothing here changes what it computes, beyond rounding."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from lamda_jax import storage
from lamda_jax.errors import InputError, suggestion
from lamda_jax.model.sharding import MeshShape, sharding

_LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"
_CHOICES = {
    "dtype": ("auto", "float32", "bfloat16"),
    "remat": ("elementwise", "layer"),
    "attention": ("auto", "portable"),
}


def keep_compilations() -> None:
    """Turns on JAX's persistent cache, in the user's cache folder, unless they have set it up themselves."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(RuntimeError):  # A container's user may have no home.
            jax.config.update("jax_compilation_cache_dir", str(storage.cache_folder("compiled")))
        if _LEAST_SECONDS.upper() not in os.environ:
            jax.config.update(_LEAST_SECONDS, 0.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    mesh_shape: MeshShape = MeshShape()
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of matmuls and activations. `auto` is bfloat16 on accelerators and float32 on CPUs."""
    remat: Literal["elementwise", "layer"] = "elementwise"
    """What the backward pass computes again: all but the matmuls and attention, or whole layers."""
    scan_layers: bool = True
    """One compiled layer in a loop, so that compile time does not grow with depth."""
    head_chunk: int | None = None
    """Tokens whose logits a device holds at once. By default 512 on a CPU, and 0.5 GB of them on an accelerator."""
    attention: Literal["auto", "portable"] = "auto"
    """`auto` takes a fused kernel where one suits the device, the type and the size of a head."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise InputError(f"Unknown {name} {value!r}. {suggestion(str(value), choices)}")
        if self.head_chunk is not None and self.head_chunk < 1:
            raise InputError(f"head_chunk must be 1 or more, not {self.head_chunk}.")

    @functools.cached_property
    def mesh(self) -> Mesh:
        return self.mesh_shape.build()

    @property
    def device(self) -> Any:
        return self.mesh.devices.flat[0]

    @property
    def on_cpu(self) -> bool:
        return self.device.platform == "cpu"

    @property
    def compute_dtype(self) -> jnp.dtype:
        return jnp.dtype(self.dtype if self.dtype != "auto" else "float32" if self.on_cpu else "bfloat16")

    def constrain(self, array: jax.Array, *axes: str | None) -> jax.Array:
        return jax.lax.with_sharding_constraint(array, sharding(self.mesh, *axes))

    def shard_map(self, function: Callable[..., Any], in_specs: Any, out_specs: Any) -> Callable[..., Any]:
        """Runs `function` on each device's own shard, so that a loop inside it holds no collective."""
        return jax.shard_map(function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)
