"""A model's weights and its cache, on the mesh."""

import concurrent.futures
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lamda_jax import hosts
from lamda_jax.errors import InputError
from lamda_jax.inference.forward import Finals, Forward, Pool, cache_dtype
from lamda_jax.inference.passes import Pass, Planner
from lamda_jax.inference.prefix_tree import PrefixTree
from lamda_jax.model.config import ModelConfig
from lamda_jax.model.decoder import Weights
from lamda_jax.model.execution import Execution, keep_compilations
from lamda_jax.model.sharding import shard_count, sharding, weight_shardings
from lamda_jax.stored import Index, StoredModel

LONGEST_SEQUENCE = 1 << 17
"""For a model that states no limit of its own."""
MOST_CACHE_TOKENS = 1 << 22
_CPU_CACHE_BYTES = 1 << 30
_MOST_SLOTS = 1 << 18
_MOST_LOGITS = 256
_READERS = 4
_POOL_AXES = (None, "heads")


def longest_sequence(config: ModelConfig) -> int:
    return min(config.max_length or LONGEST_SEQUENCE, LONGEST_SEQUENCE)


def affordable_slots(config: ModelConfig, execution: Execution) -> int:
    """A power of two: in 1 GiB of a CPU's memory, or in half of what the weights leave of an accelerator's."""
    mesh, size = execution.mesh, cache_dtype(execution).itemsize
    per_slot = 2 * config.num_layers * config.num_kv_heads * config.head_dim // mesh.shape["tensor"] + config.d_model
    budget, most = _CPU_CACHE_BYTES, _MOST_SLOTS // 8
    if not execution.on_cpu:
        weights = config.num_parameters * size // (mesh.shape["fsdp"] * mesh.shape["tensor"])
        budget, most = (jax.local_devices()[0].memory_stats()["bytes_limit"] - weights) // 2, _MOST_SLOTS
    return min(1 << int(math.log2(max(budget // (per_slot * size), 1024))), most)


def _relayed(work: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a method that computes on the devices, and needs nothing of the tree but its size."""

    @functools.wraps(work)
    def relayed(engine: "Engine", *arguments: Any) -> Any:
        if engine.relay:
            engine.relay(work.__name__, arguments)
        return work(engine, *arguments)

    return relayed


class Readout(Hashable, Protocol):
    """A function of many slots' logits, with an array of arguments for each. Equal ones share a compilation."""

    def __call__(self, logits: Float[Array, "slots vocab"], *arguments: Any) -> Any: ...


class Engine:
    """Sequences are added to `tree`; `read` computes whatever is new, and then looks at some of the logits.

    It serves one thread. On many hosts, each makes the same calls.
    """

    _pools: list[tuple[Pool, Pool]]
    _finals: Finals
    relay: Callable[[str, tuple[Any, ...]], object] | None = None
    """Where one host alone has the input, this tells the others which method to call next, and with what."""

    def __init__(self, config: ModelConfig, execution: Execution, cache_tokens: int | None = None):
        """`cache_tokens` bounds the cache, which grows past it only for one sequence that needs more."""
        weight_shardings(config, execution.mesh)
        if cache_tokens is not None and not 1 <= cache_tokens <= MOST_CACHE_TOKENS:
            raise InputError(f"The cache holds from 1 to {MOST_CACHE_TOKENS:,} tokens, not {cache_tokens:,}.")
        keep_compilations()
        self.config, self.execution, self.tree = config, execution, PrefixTree()
        self.max_length = longest_sequence(config)
        self.devices = shard_count(execution.mesh, "rows")
        self.full_batch = self.devices * (64 if execution.on_cpu else 256)
        """Sequences to decode together. With more, arithmetic and not memory bounds a step, and nothing is gained."""
        self.planner = Planner.of(config.num_parameters, self.devices, fixed_cost=self.full_batch // self.devices // 4)
        self._forward = Forward(config, execution)
        self._outer: Weights = {}
        self._layers: list[Weights] = []
        self.tree.grow(cache_tokens or affordable_slots(config, execution))
        self._empty()

    @classmethod
    def of(cls, model: StoredModel, execution: Execution, cache_tokens: int | None = None) -> Self:
        """Each host reads only its devices' shards, a few of a layer's arrays at a time."""
        engine = cls(model.config, execution, cache_tokens)

        def place(name: str, layer: int | None) -> Array:
            shape, axes, dtype = engine._placement(name)

            def read(index: Index) -> np.ndarray:
                part = (
                    model.read(name, index) if layer is None else model.read(name, (slice(layer, layer + 1), *index))[0]
                )
                return np.ascontiguousarray(part, dtype)

            return hosts.from_slices(read, shape, sharding(execution.mesh, *axes))

        with concurrent.futures.ThreadPoolExecutor(_READERS) as readers:
            engine._install(place, readers.map)
        return engine

    def set_weights(self, weights: Weights) -> None:
        """Copies in a trainer's weights. Nothing is compiled again."""
        for name, parameter in self.config.parameters().items():
            if (shape := weights[name].shape if name in weights else None) != parameter.shape:
                raise InputError(f"These are another model's weights: {name} has shape {shape}, not {parameter.shape}.")

        def place(name: str, layer: int | None) -> Array:
            _, axes, dtype = self._placement(name)
            return _copy(weights[name], layer, self.execution, axes, dtype)

        self._install(place)

    def weights(self) -> Iterator[tuple[str, Array]]:
        """Each array that it computes with. The names of a layer's begin with its number."""
        yield from self._outer.items()
        for layer, weights in enumerate(self._layers):
            yield from ((f"{layer}.{name}", weight) for name, weight in weights.items())

    def fit(self, tokens: Sequence[int], more: int = 0) -> None:
        """Grows the cache if it cannot hold `tokens` and `more` of them now."""
        if lacking := self.tree.lacking(tokens, more):
            self.make_room(lacking)

    @_relayed
    def make_room(self, slots: int) -> None:
        capacity = 1 << (self.tree.capacity + slots - 1).bit_length()
        self.tree.grow(capacity)
        self._pools = jax.tree.map(lambda pool: _resized(pool, capacity, self.execution, _POOL_AXES), self._pools)
        self._finals = _resized(self._finals, capacity, self.execution, ())

    def read(self, readout: Readout, slots: Sequence[int], *arguments: np.ndarray) -> Any:
        """`readout` of the logits that follow each of `slots`, as NumPy arrays."""
        self.compute()
        parts, columns = [], [np.asarray(slots, np.int32), *arguments]
        most = self.planner.unpadded(_MOST_LOGITS * self.devices)  # So only the last part has padding to drop.
        for start in range(0, len(slots), most):
            count = min(len(slots) - start, most)
            rows = start + np.minimum(np.arange(self.planner.padded(count)), count - 1)
            parts.append(self._look(readout, *(x[rows] for x in columns)))
        try:
            fetched = hosts.fetch(parts)
        except jax.errors.JaxRuntimeError:  # A pass may fail only now, and would fail all that read its cache.
            self._empty()
            raise
        return jax.tree.map(lambda *xs: np.concatenate(xs)[: len(slots)], *fetched)

    def compute(self) -> None:
        spans, self.tree.pending = self.tree.pending, []
        try:
            for layout in self.planner.passes(self.tree, spans):
                self._run(layout)
        except BaseException:  # After Ctrl-C in a notebook, half-written slots must not be found again.
            self._empty()
            raise
        finally:
            for span in spans:
                self.tree.release(span.path)

    @_relayed
    def _run(self, layout: Pass) -> None:
        x, context = self._forward.begin(self._outer, layout)
        for i, weights in enumerate(self._layers):
            x, self._pools[i] = self._forward.layer(weights, x, self._pools[i], context)
        self._finals = self._forward.finish(self._outer, x, self._finals, context.layout.slots)

    @_relayed
    def _look(self, readout: Readout, *columns: np.ndarray) -> Any:
        return _read(self._forward, readout, self._outer, self._finals, *columns)

    def _placement(self, name: str) -> tuple[tuple[int, ...], tuple[str, ...], Any]:
        """One layer's shape and axes. Matrices are kept in the type that they are multiplied in."""
        parameter = self.config.parameters()[name]
        first, is_matrix = int(name.startswith("layers.")), "embed" in parameter.axes
        return (
            parameter.shape[first:],
            parameter.axes[first:],
            self.execution.compute_dtype if is_matrix else jnp.float32,
        )

    def _install(self, place: Callable[[str, int | None], Array], each: Callable[..., Iterator[Array]] = map) -> None:
        self._outer, self._layers = {}, [{} for _ in range(self.config.num_layers)]
        wanted = [
            (name, layer)
            for name in self.config.parameters()
            for layer in (range(self.config.num_layers) if name.startswith("layers.") else [None])
        ]
        for (name, layer), weight in zip(wanted, each(lambda one: place(*one), wanted), strict=True):
            (self._outer if layer is None else self._layers[layer])[name.removeprefix("layers.")] = weight
        self.tree.forget()

    @_relayed
    def _empty(self) -> None:
        """A new cache. Whoever holds a path must let it go, and extend it anew."""
        self.tree.forget()
        self._pools = []  # The devices may have no room for two.
        config, zeros = self.config, functools.partial(_zeros, execution=self.execution)
        pool = (self.tree.capacity, config.num_kv_heads, config.head_dim)
        self._pools = [(zeros(pool, _POOL_AXES), zeros(pool, _POOL_AXES)) for _ in range(config.num_layers)]
        self._finals = zeros((self.tree.capacity, config.d_model), ())


@functools.partial(jax.jit, static_argnums=(0, 1))
def _read(forward: Forward, readout: Readout, outer: Weights, finals: Finals, slots: Array, *arguments: Array) -> Any:
    constrain = forward.execution.constrain
    hidden = constrain(finals[slots].astype(forward.execution.compute_dtype), "rows")
    logits = constrain(forward.decoder(outer).head.logits(hidden), "rows")
    return jax.tree.map(constrain, readout(logits, *arguments))


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _copy(weight: Array, layer: Array | None, execution: Execution, axes: tuple[str, ...], dtype: Any) -> Array:
    return execution.constrain(jnp.array(weight if layer is None else weight[layer], dtype), *axes)


@functools.partial(jax.jit, static_argnums=(1, 2, 3))
def _resized(array: Array, slots: int, execution: Execution, axes: tuple[str | None, ...]) -> Array:
    widths = [(0, slots - len(array))] + [(0, 0)] * (array.ndim - 1)
    return execution.constrain(jnp.pad(array, widths), *axes)


def _zeros(shape: tuple[int, ...], axes: tuple[str | None, ...], execution: Execution) -> Array:
    return jnp.zeros(shape, cache_dtype(execution), device=sharding(execution.mesh, *axes))
