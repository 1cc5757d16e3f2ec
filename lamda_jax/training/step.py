"""One optimiser step as a pure function, and the state that it carries."""

import dataclasses
import functools
import os
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from lamda_jax.errors import InputError
from lamda_jax.model.config import ModelConfig
from lamda_jax.model.decoder import Decoder, Weights, initial_weights
from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import shard_count, sharding, weight_shardings
from lamda_jax.training.objective import Objective, Terms
from lamda_jax.training.optimizers import Optimizer

# Without the first two, a GPU picks kernels by timing them and adds in any order, so no two runs agree.
# With them and without the third, XLA adds up an embedding's gradient in a loop, a token at a time.
REPEATABLE_ON_GPU = (
    "xla_gpu_deterministic_ops",
    "xla_gpu_exclude_nondeterministic_ops",
    "xla_gpu_enable_scatter_determinism_expander",
)


class TrainState(NamedTuple):
    step: Int[Array, ""]
    weights: Weights
    optimizer: dict[str, optax.OptState]
    objective: Any


@dataclasses.dataclass(frozen=True)
class Learner:
    """A model, an optimiser and an objective: all of a run but its batches and its folder."""

    config: ModelConfig
    optimizer: Optimizer
    objective: Objective
    execution: Execution
    train_steps: int
    """Where the schedule ends."""
    microbatches: int = 1

    def check(self, batch_size: int) -> None:
        """Refuses what cannot run, before anything is read or compiled."""
        weight_shardings(self.config, self.execution.mesh)
        self.optimizer.transforms(self.config)
        devices = shard_count(self.execution.mesh, "rows")
        if batch_size % (devices * self.microbatches):
            raise InputError(
                f"BATCH_SIZE={batch_size} cannot be divided among {devices} devices (the mesh's data x fsdp) "
                f"and {self.microbatches} microbatches. Use a multiple of {devices * self.microbatches}."
            )

    @functools.cached_property
    def abstract_state(self) -> TrainState:
        """Shapes and shardings. An optimiser's array is cut like its parameter, unless it is smaller."""
        shapes = jax.eval_shape(lambda: self._start(initial_weights(self.config, jax.random.key(0))))
        layouts, whole = weight_shardings(self.config, self.execution.mesh), sharding(self.execution.mesh)

        def place(path: tuple[Any, ...], leaf: Any) -> jax.ShapeDtypeStruct:
            name = path[1].key if path[0].name in ("weights", "optimizer") else ""
            like_parameter = name and leaf.shape == shapes.weights[name].shape
            return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=layouts[name] if like_parameter else whole)

        return jax.tree.map_with_path(place, shapes)

    @property
    def shardings(self) -> TrainState:
        return jax.tree.map(lambda leaf: leaf.sharding, self.abstract_state)

    def random_state(self, seed: int) -> TrainState:
        create = jax.jit(lambda key: self._start(initial_weights(self.config, key)), out_shardings=self.shardings)
        return create(jax.random.key(seed))

    def state_from(self, weights: Weights) -> TrainState:
        """A state at step 0, which takes over the memory of `weights`."""
        return jax.jit(self._start, out_shardings=self.shardings, donate_argnums=0)(weights)

    def rate(self, step: int) -> np.float32:
        return np.float32(self.optimizer.schedule.rate(step, self.train_steps))

    @functools.cached_property
    def step(self) -> Any:
        """`step(state, batch, rate, reference weights or None) -> state, metrics`. It reuses the state's memory.

        The rate is an argument, so runs that differ in their schedule or their length share one compiled program.
        """
        outputs = self.shardings, sharding(self.execution.mesh)
        user_has_chosen = any(name in os.getenv("XLA_FLAGS", "") for name in REPEATABLE_ON_GPU)
        options = REPEATABLE_ON_GPU if self.execution.device.platform == "gpu" and not user_has_chosen else ()
        return jax.jit(
            self._step, out_shardings=outputs, donate_argnums=0, compiler_options=dict.fromkeys(options, True)
        )

    def decoder(self, weights: Weights) -> Decoder:
        return Decoder(self.config, weights, self.execution)

    def _start(self, weights: Weights) -> TrainState:
        optimizer = {name: one.init(weights[name]) for name, one in self.optimizer.transforms(self.config).items()}
        objective = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), self.objective.initial_state())
        return TrainState(jnp.zeros((), jnp.int32), weights, optimizer, objective)

    def _step(
        self, state: TrainState, batch: Any, rate: Float[Array, ""], reference: Weights | None = None
    ) -> tuple[TrainState, Terms]:
        gradients, means = self.gradients(state, batch, reference)
        norm = optax.tree.norm(gradients)
        if (limit := self.optimizer.clip_norm) is not None:
            gradients = optax.tree.scale(limit / jnp.maximum(norm, limit), gradients)

        weights, optimizer = dict(state.weights), {}
        for name, transform in self.optimizer.transforms(self.config).items():
            update, optimizer[name] = transform.update(gradients[name], state.optimizer[name], weights[name])
            weights[name] += rate * update

        loss: Any = sum(weight * means[term] for term, weight in self.objective.coefficients(state.objective).items())
        metrics = means | {"loss": loss, "gradient_norm": norm, "learning_rate": rate}
        objective = self.objective.next_state(state.objective, means)
        return TrainState(state.step + 1, weights, optimizer, objective), metrics

    def gradients(self, state: TrainState, batch: Any, reference: Weights | None = None) -> tuple[Weights, Terms]:
        """The whole batch's gradient for the trained parameters, and each term's mean."""
        objective, trained = self.objective, {name: state.weights[name] for name in state.optimizer}
        coefficients = objective.coefficients(state.objective)
        counts = {term: jnp.where(count == 0, 1, count) for term, count in objective.denominators(batch).items()}

        def of_microbatch(rows: Any) -> tuple[dict[str, Weights], Terms]:
            def losses(trained: Weights) -> tuple[dict[str, Any], Terms]:
                frozen = self.decoder(reference) if reference else None
                sums = objective.sums(self.decoder(state.weights | trained), rows, state.objective, frozen)
                means = {term: total / counts[term] for term, total in sums.items()}
                weighted: dict[str, Any] = {term: weight * means[term] for term, weight in coefficients.items()}
                return weighted if objective.combines_gradients else {"loss": sum(weighted.values())}, means

            values, pull_back, means = jax.vjp(losses, trained, has_aux=True)
            return {term: pull_back({t: jnp.float32(t == term) for t in values})[0] for term in values}, means

        if self.microbatches == 1:
            by_term, means = of_microbatch(batch)
        else:
            parts = jax.tree.map(self._split, batch)
            zeros = optax.tree.zeros_like(jax.eval_shape(of_microbatch, jax.tree.map(lambda x: x[0], parts)))
            (by_term, means), _ = jax.lax.scan(
                lambda sums, rows: (optax.tree.add(sums, of_microbatch(rows)), None), zeros, parts
            )
        if objective.combines_gradients:
            return objective.combine(by_term, state.objective), means
        return by_term["loss"], means

    def _split(self, rows: Array) -> Array:
        """Every microbatch takes some of each device's rows, so that no row moves."""
        return self.execution.constrain(
            rows.reshape(-1, self.microbatches, *rows.shape[1:]).swapaxes(0, 1), None, "rows"
        )
