"""The device mesh, and the one table that maps logical axes onto it."""

import dataclasses
import math

import jax
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from lamda_jax.errors import InputError
from lamda_jax.model.config import ModelConfig

MESH_AXES = ("data", "fsdp", "tensor")

RULES: dict[str, str | tuple[str, ...] | None] = {
    "rows": ("data", "fsdp"),
    "tokens": MESH_AXES,
    "embed": "fsdp",
    "heads": "tensor",
    "mlp": "tensor",
    "vocab": "tensor",
    "layers": None,
    "norm": None,
    "buckets": None,
}


@dataclasses.dataclass(frozen=True)
class MeshShape:
    """Devices along each axis. One axis may be -1, which takes those that are left."""

    data: int = -1
    fsdp: int = 1
    tensor: int = 1

    def build(self) -> Mesh:
        sizes, count = [self.data, self.fsdp, self.tensor], jax.device_count()
        if any(type(size) is not int or size == 0 or size < -1 for size in sizes) or sizes.count(-1) > 1:
            raise InputError(f"{self} needs a positive size on each axis, or -1 on one of them.")
        named = abs(math.prod(sizes))
        sizes = [count // named if size == -1 else size for size in sizes]
        if math.prod(sizes) != count:
            raise InputError(f"{self} does not match the {count} devices that JAX found.")
        return Mesh(mesh_utils.create_device_mesh(sizes, allow_split_physical_axes=True), MESH_AXES)


def spec(*axes: str | None) -> PartitionSpec:
    return PartitionSpec(*(axis and RULES[axis] for axis in axes))


def sharding(mesh: Mesh, *axes: str | None) -> NamedSharding:
    return NamedSharding(mesh, spec(*axes))


def shard_count(mesh: Mesh, axis: str) -> int:
    """The number of pieces that a logical axis is cut into."""
    rule = RULES[axis] or ()
    return math.prod(mesh.shape[name] for name in ((rule,) if isinstance(rule, str) else rule))


def weight_shardings(config: ModelConfig, mesh: Mesh) -> dict[str, NamedSharding]:
    for axis, size, what in (
        ("embed", config.d_model, "d_model"),
        ("heads", config.num_kv_heads, "number of key/value heads"),
        ("mlp", config.d_ff, "d_ff"),
        ("vocab", config.vocab_size, "vocabulary size"),
    ):
        if size % (pieces := shard_count(mesh, axis)):
            raise InputError(f"The mesh's {RULES[axis]} axis of {pieces} does not divide the model's {what}, {size}.")
    return {name: sharding(mesh, *parameter.axes) for name, parameter in config.parameters().items()}
