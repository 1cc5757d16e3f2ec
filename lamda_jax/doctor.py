"""Checks, on the user's own devices and storage, what the tests can only simulate."""

import collections
import functools
import importlib.metadata
import platform
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from lamda_jax import hosts, storage
from lamda_jax.data.batches import MixtureBatches
from lamda_jax.data.store import TokenStore, packed_rows
from lamda_jax.model.config import ModelConfig
from lamda_jax.model.execution import Execution
from lamda_jax.model.kernels import choice
from lamda_jax.model.kernels.portable import portable
from lamda_jax.model.matmul import einsum
from lamda_jax.model.sharding import MESH_AXES, MeshShape, sharding
from lamda_jax.timing import seconds_per_call
from lamda_jax.training.objective import NextToken
from lamda_jax.training.optimizers import Optimizer
from lamda_jax.training.step import Learner

Status = Literal["ok", "failed", "skipped"]
Outcome = tuple[Status, str]
_PACKAGES = ("lamda-jax", "jax", "jaxlib", "libtpu", "jax-cuda12-plugin", "jax-cuda13-plugin", "flax", "optax")


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str


def examine(store: str | None = None) -> Iterator[Finding]:
    """Every host calls it. A check that raises has failed, and the others still run."""
    opened = None if store is None else TokenStore.open(store)
    execution = Execution(mesh_shape=MeshShape(data=1, fsdp=-1), dtype="bfloat16")
    checks: dict[str, Callable[[], Outcome]] = {
        "software": _software,
        "devices": _devices,
        "matrix products": functools.partial(_products, execution),
        "collectives": functools.partial(_collectives, execution),
        "attention with a bias": functools.partial(_kernel, execution, choice.Shape(128)),
        "attention, rotary": functools.partial(_kernel, execution, choice.Shape(64, queries_per_key=4, biased=False)),
        "training steps": functools.partial(_training, execution),
        "shuffled reads": functools.partial(_reads, opened),
    }
    for name, check in checks.items():
        try:
            status, detail = check()
        except Exception as error:
            status, detail = "failed", f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
        if not hosts.all_agree(status != "failed") and status != "failed":
            status, detail = "failed", f"on another host; on the first: {detail}"
        yield Finding(name, status, detail)


def _verdict(holds: Any) -> Status:
    return "ok" if holds else "failed"


def _software() -> Outcome:
    found = (one for name in _PACKAGES for one in importlib.metadata.distributions(name=name))
    versions = ", ".join(dict.fromkeys(f"{one.name} {one.version}" for one in found))
    return "ok", f"Python {platform.python_version()} on {platform.system()} {platform.machine()}; {versions}"


def _devices() -> Outcome:
    kinds = collections.Counter(device.device_kind for device in jax.devices())
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    listed = ", ".join(f"{count} x {kind}" for kind, count in kinds.items())
    memory = f"; JAX may use {limit / 1e9:.1f} GB of each" if limit else ""
    return _verdict(len(kinds) == 1), f"{listed} on {jax.process_count()} host(s){memory}"


def _products(execution: Execution) -> Outcome:
    """Accelerators round float32 to 1e-3 unless told not to, which scoring must not suffer."""
    left, right = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)
    multiply, exact = jax.jit(lambda x, y: einsum("ab,bc->ac", x, y, x.dtype)), left.astype(np.float64) @ right
    error = np.linalg.norm(np.asarray(multiply(left, right)) - exact) / np.linalg.norm(exact)
    size, dtype = (512, jnp.float32) if execution.on_cpu else (8192, jnp.bfloat16)
    square = jax.random.normal(jax.random.key(0), (size, size), dtype)
    rate = 2 * size**3 / seconds_per_call(multiply, square, square) / 1e12
    return _verdict(error < 1e-5), f"{rate:.3g} TFLOP/s a device in {square.dtype}; float32 is right to {error:.0e}"


def _collectives(execution: Execution) -> Outcome:
    """Gathering and then summing back into shares, as a sharded weight and its gradient are."""
    count = execution.mesh.size
    if count == 1:
        return "skipped", "there is one device"
    size, whole = (2**16 if execution.on_cpu else 2**25) // count * count, PartitionSpec(MESH_AXES)

    def there_and_back(share: jax.Array) -> jax.Array:
        return jax.lax.psum_scatter(jax.lax.all_gather(share, MESH_AXES, tiled=True), MESH_AXES, tiled=True)

    run = jax.jit(execution.shard_map(there_and_back, whole, whole))
    numbers = jax.jit(lambda: jnp.arange(size) % 251.0, out_shardings=sharding(execution.mesh, "tokens"))()
    is_right = hosts.fetch(jax.jit(lambda x: (run(x) == count * x).all())(numbers))
    rate = 2 * numbers.nbytes * (count - 1) / count / seconds_per_call(run, numbers, calls=1) / 1e9
    return _verdict(is_right), f"all-gather and reduce-scatter move {rate:.3g} GB/s to each device"


def _kernel(execution: Execution, shape: choice.Shape) -> Outcome:
    if not (kernel := choice.fused(execution.device, shape)):
        return "skipped", "there is no fused kernel for this device and this JAX, so the portable one is used"
    short = (choice.sample(shape, rows=3, length=length, kv_heads=2, segments=4) for length in (300, 768, 2048))
    error = np.max([choice.disagreement(kernel, one) for one in short])
    long = choice.sample(shape, rows=2, length=4096, kv_heads=16 // shape.queries_per_key, segments=1)
    ours, plain = (seconds_per_call(choice.with_gradients(one), long) for one in (kernel, portable(one_row=False)))
    speed = f"{ours * 1e3:.2f} ms at length 4,096, {plain / ours:.1f} times as fast"
    return _verdict(error < choice.TOLERANCE), f"{kernel.name} is within {error:.4f} of the portable kernel; {speed}"


def _training(execution: Execution) -> Outcome:
    """A small LaMDA, cut over all the devices. Resuming bit for bit needs two runs to agree."""
    count, length = execution.mesh.size, 128 if execution.on_cpu else 1024
    width = -(-128 // count) * count
    config = ModelConfig(vocab_size=64, num_layers=2, d_model=width, num_heads=2, head_dim=128, d_ff=256)
    learner, layout = Learner(config, Optimizer(), NextToken(), execution, 10), sharding(execution.mesh, "rows")
    tokens = np.random.default_rng(0).integers(8, size=(count, length + 1), dtype=np.int32)
    own = tokens[hosts.own_rows(layout, count)]
    batch = hosts.from_rows(packed_rows(own, np.zeros(own.shape, bool), start_id=0), layout, count)

    def train() -> tuple[list[float], Any]:
        state, losses = learner.random_state(0), []
        for step in range(learner.train_steps):
            state, metrics = learner.step(state, batch, learner.rate(step))
            losses.append(float(hosts.fetch(metrics["loss"])))
        return losses, state.weights

    (losses, weights), (_, again) = train(), train()
    repeats = hosts.fetch(jax.jit(lambda x, y: jnp.stack([(x[n] == y[n]).all() for n in x]).all())(weights, again))
    second = "gave the same bits" if repeats else "gave other weights"
    detail = f"the loss went from {losses[0]:.2f} to {losses[-1]:.2f} in {len(losses)} steps; a second run {second}"
    return _verdict(losses[-1] < losses[0] and repeats), detail


def _reads(store: TokenStore | None) -> Outcome:
    if store is None:
        return "skipped", "name a token store with --store"
    rows, length = 64, 1024
    batches, seconds = MixtureBatches(store, rows, length, seed=0), list[float]()
    usable = int(min(one.tokens / one.share for one in store.usage(1) if one.share) / 2)  # A store may not be whole.
    for step in np.random.default_rng().integers(max(usable // (rows * length), 1), size=20).tolist():
        started = time.perf_counter()
        batches.read(step, range(rows))
        seconds.append(time.perf_counter() - started)
    where = "object storage" if storage.is_remote(store.folder) else "a disk"
    rate = f"{rows * length / np.median(seconds) / 1e6:.3g}M tokens a second from {where}"
    return "ok", f"{rate}; the slowest batch of {rows} x {length:,} took {max(seconds):.2f} s"
