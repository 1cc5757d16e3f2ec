"""T5X's files: a Zarr array for each large tensor, and a msgpack tree that holds the small ones.

With Orbax, its default, T5X puts the same arrays under `state/`, inside one OCDBT store.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes  # noqa: F401  Gives NumPy the name "bfloat16".
import msgpack
import numpy as np
import tensorstore
from etils import epath

from lamda_jax import storage
from lamda_jax.errors import InputError
from lamda_jax.interop.layout import Layout, Place, Tensor
from lamda_jax.stored import Index

TREE_FILE = "checkpoint"
_ARRAY = 1  # Flax's msgpack extension type.


def t5x_layout(gated: bool, activated: int = 0) -> Layout:
    """The names in T5X's decoder-only network. Of a gated pair, `wi_{activated}` has the activation."""
    top = {
        "embedding": "token_embedder.embedding",
        "final_norm": "decoder_norm.scale",
        "relative_bias": "relpos_bias.rel_embedding",
    }
    layer = {
        "attention_norm": "pre_self_attention_layer_norm.scale",
        **{name: f"self_attention.{name}.kernel" for name in ("query", "key", "value", "out")},
        "mlp_norm": "pre_mlp_layer_norm.scale",
        "gate": f"mlp.wi_{activated}.kernel",
        "up": f"mlp.wi_{1 - activated}.kernel" if gated else "mlp.wi.kernel",
        "down": "mlp.wo.kernel",
    }
    return (
        {ours: Place(f"target.decoder.{theirs}") for ours, theirs in top.items()}
        | {f"layers.{ours}": Place(f"target.decoder.layers_{{}}.{theirs}") for ours, theirs in layer.items()}
        | {"unembedding": Place("target.decoder.logits_dense.kernel", transposed=True)}
    )


def step_of(checkpoint: epath.Path) -> int | None:
    named = re.fullmatch(r"checkpoint_(\d+)", checkpoint.name)
    return int(named[1]) if named else None


def find_checkpoint(path: epath.Path) -> epath.Path | None:
    """The checkpoint that `path` is, or the latest one in it."""
    if not path.is_dir():
        return path.parent if path.name == TREE_FILE and path.exists() else None
    if (path / TREE_FILE).exists() and not (path / TREE_FILE).is_dir():
        return path
    if step_of(path) is not None:
        return path
    steps = {step: child for child in path.iterdir() if (step := step_of(child)) is not None}
    return steps[max(steps)] if steps else None


def open_parameters(checkpoint: epath.Path) -> dict[str, Tensor]:
    """The tensors under `target`, by dotted name. Paths written inside the checkpoint are not followed."""
    root = checkpoint / "state" if (checkpoint / "state").is_dir() else checkpoint
    if (root / "manifest.ocdbt").exists():
        store = {"driver": "ocdbt", "base": storage.kvstore(root)}
        try:
            keys = tensorstore.KvStore.open(store).result().list().result()
        except ValueError as error:
            raise _damaged(root, error) from None
        names = {key.decode().partition("/")[0] for key in keys}
        stores = {name: store | {"path": f"{name}/"} for name in names}
    else:
        stores = {child.name: storage.kvstore(child) for child in root.iterdir()}
    # All are opened at once, since on object storage each takes a round trip.
    opening = {
        name: tensorstore.open({"driver": "zarr", "kvstore": store, "fill_missing_data_reads": False}, read=True)
        for name, store in stores.items()
        if name.startswith("target.")
    }
    return _inline(root / TREE_FILE) | {name: _tensor(array, root / name) for name, array in opening.items()}


def _damaged(path: epath.Path, error: Exception) -> InputError:
    return InputError(f"{path} is incomplete or damaged: {storage.tensorstore_cause(error)}")


def _tensor(opening: tensorstore.Future, path: epath.Path) -> Tensor:
    if error := opening.exception():
        raise _damaged(path, error)
    array = opening.result()

    def read(index: Index) -> np.ndarray:
        # TensorStore refuses bounds that NumPy would clip.
        bounded = tuple(slice(*part.indices(size)) for part, size in zip(index, array.shape, strict=False))
        try:
            return _floats(array[bounded].read().result())
        except ValueError as error:
            raise _damaged(path, error) from None

    return Tensor(tuple(array.shape), read)


def _floats(value: np.ndarray) -> np.ndarray:
    """Early T5X stored bfloat16 as uint16."""
    return value.view("bfloat16") if value.dtype == np.uint16 else value


def _inline(path: epath.Path) -> dict[str, Tensor]:
    if not path.exists():
        return {}
    try:
        tree = msgpack.unpackb(path.read_bytes(), strict_map_key=False)
        target = tree.get("optimizer", tree)["target"]
        return {name: Tensor(array.shape, array.__getitem__) for name, array in _arrays(target, "target")}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged, or is not the msgpack file of a T5X checkpoint.") from None


def _arrays(tree: Any, name: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(tree, dict):
        for key, branch in tree.items():
            yield from _arrays(branch, f"{name}.{key}")
    elif isinstance(tree, msgpack.ExtType) and tree.code == _ARRAY:
        shape, dtype, content = msgpack.unpackb(tree.data)
        yield name, _floats(np.frombuffer(content, dtype).reshape(shape))


def write_array(checkpoint: epath.Path, name: str, value: np.ndarray) -> dict[str, Any]:
    """Writes a float32 array, and returns what stands for it in the tree."""
    rows = max(1, 2**24 * len(value) // value.size)  # Chunks of about 64 MB, as T5X's are.
    metadata = {
        "shape": list(value.shape),
        "chunks": [min(rows, len(value)), *value.shape[1:]],
        "compressor": {"id": "gzip", "level": 0},  # T5X expects gzip, and weights hardly compress.
    }
    spec = {"driver": "zarr", "dtype": "float32", "metadata": metadata}
    try:
        array = tensorstore.open(spec | {"kvstore": storage.kvstore(checkpoint / name)}, create=True).result()
        array.write(value.astype(np.float32, copy=False)).result()
    except ValueError as error:  # TensorStore's name for every failure.
        raise OSError(storage.tensorstore_cause(error)) from error
    return spec | {"kvstore": {"driver": "file", "path": f"{name}/"}}


def write_tree(checkpoint: epath.Path, leaves: Mapping[str, np.ndarray | dict[str, Any]]) -> None:
    tree: dict[str, Any] = {}
    for name, leaf in leaves.items():
        *parents, last = name.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[last] = leaf

    def packed(array: np.ndarray) -> msgpack.ExtType:
        return msgpack.ExtType(_ARRAY, msgpack.packb((array.shape, array.dtype.name, array.tobytes())))

    storage.write_whole(checkpoint / TREE_FILE, msgpack.packb({"version": 3, "optimizer": tree}, default=packed))
