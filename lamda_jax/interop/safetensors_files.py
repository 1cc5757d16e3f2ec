"""Safetensors, a tensor at a time.

The safetensors library writes a file only from tensors that are all in memory, and reads only local files.
The format is a length, a JSON header and raw bytes.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
import tqdm
from etils import epath

from lamda_jax import storage
from lamda_jax.errors import InputError
from lamda_jax.interop.layout import Tensor
from lamda_jax.stored import Index

SINGLE_FILE = "model.safetensors"
INDEX_FILE = "model.safetensors.index.json"
DTYPES = {"F32": np.dtype(np.float32), "BF16": np.dtype(ml_dtypes.bfloat16), "F16": np.dtype(np.float16)}
MAX_HEADER_BYTES = 100_000_000  # The format's own limit.


def open_tensors(path: epath.Path) -> dict[str, Tensor]:
    size = path.stat().length
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = file.read(length) if length < min(size, MAX_HEADER_BYTES) else b""
    try:
        entries: dict[str, Any] = {
            name: (entry["dtype"], tuple(entry["shape"]), *(8 + length + at for at in entry["data_offsets"]))
            for name, entry in json.loads(header).items()
            if name != "__metadata__"
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is not a safetensors file. Is it a Git LFS pointer, or cut short?") from None
    tensors = {}
    for name, (dtype, shape, start, end) in entries.items():
        if dtype not in DTYPES:
            raise InputError(f"In {path}, {name} is {dtype}. Only {', '.join(DTYPES)} weights can be read.")
        if end > size or end - start != math.prod(shape) * DTYPES[dtype].itemsize:
            raise InputError(f"{path} is cut short or damaged: it does not hold all of {name}.")
        tensors[name] = _tensor(path, DTYPES[dtype], shape, start)
    return tensors


def _tensor(path: epath.Path, dtype: np.dtype, shape: tuple[int, ...], start: int) -> Tensor:
    def mapped(index: Index) -> np.ndarray:
        return np.asarray(np.memmap(path, dtype, "r", start, shape))[index]

    def ranged(index: Index) -> np.ndarray:
        first, last, stride = (index[0] if index else slice(None)).indices(shape[0])
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        with path.open("rb") as file:
            file.seek(start + first * row_bytes)
            rows = np.frombuffer(file.read((last - first) * row_bytes), dtype).reshape(-1, *shape[1:])
        return rows[(slice(None, None, stride), *index[1:])]

    return Tensor(shape, ranged if storage.is_remote(path) else mapped)


def write_tensors(folder: epath.Path, tensors: Mapping[str, Tensor], dtype: np.dtype, shard_bytes: int) -> None:
    """Writes one file, or shards and their index. A tensor over `shard_bytes` has a shard to itself."""
    code = next(code for code, known in DTYPES.items() if known == dtype)
    shards: list[dict[str, dict]] = [{}]
    end = total = 0
    for name, tensor in tensors.items():
        size = math.prod(tensor.shape) * dtype.itemsize
        if end and end + size > shard_bytes:
            shards.append({})
            end = 0
        shards[-1][name] = {"dtype": code, "shape": tensor.shape, "data_offsets": [end, end + size]}
        end, total = end + size, total + size

    files = [f"model-{number + 1:05}-of-{len(shards):05}.safetensors" for number in range(len(shards))]
    files = files if len(files) > 1 else [SINGLE_FILE]
    with tqdm.tqdm(desc="Writing weights", total=total, unit="B", unit_scale=True, disable=None) as progress:
        for file_name, shard in zip(files, shards, strict=True):
            header = json.dumps({"__metadata__": {"format": "pt"}, **shard}).encode()
            header += b" " * (-len(header) % 8)
            with (folder / file_name).open("wb") as file:
                file.write(len(header).to_bytes(8, "little") + header)
                for name in shard:
                    progress.update(file.write(_raw(tensors[name], dtype)))
    if len(files) > 1:
        where = {name: file_name for file_name, shard in zip(files, shards, strict=True) for name in shard}
        storage.write_json(folder / INDEX_FILE, {"metadata": {"total_size": total}, "weight_map": where})


def _raw(tensor: Tensor, dtype: np.dtype) -> memoryview:
    return np.ascontiguousarray(tensor.read(()), dtype).reshape(-1).view(np.uint8).data
