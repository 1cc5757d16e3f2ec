"""The settings that every kind of run has."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

from lamda_jax import hosts, storage
from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.errors import InputError
from lamda_jax.model.config import ModelConfig
from lamda_jax.model.execution import Execution
from lamda_jax.run_folder import RunFolder
from lamda_jax.training import checkpoints
from lamda_jax.training.objective import Objective
from lamda_jax.training.optimizers import Optimizer
from lamda_jax.training.step import Learner, TrainState

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    model_dir: str | None
    train_steps: int | None = None
    batch_size: int = 8
    """Rows in a step, over all hosts and microbatches."""
    sequence_length: int = 1024
    seed: int = 0
    initial_checkpoint: str | None = None
    optimizer: Optimizer = Optimizer()
    execution: Execution = Execution()
    microbatches: int = 1
    keep: checkpoints.Keep = checkpoints.Keep()
    evaluate_every: int = 1000
    log_every: int = 1
    gin_config: str | None = None
    """The text of `config.gin`, when gin configured the run."""

    def __post_init__(self) -> None:
        if not self.model_dir:
            raise InputError("The run has no folder. Give one, as in --gin.MODEL_DIR=runs/first.")
        for name in ("train_steps", "batch_size", "sequence_length", "microbatches", "evaluate_every", "log_every"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} must be 1 or more, not {value}.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"The seed must be from 0 to {2**31 - 1}, not {self.seed}.")

    @functools.cached_property
    def folder(self) -> RunFolder:
        return RunFolder.at(str(self.model_dir))

    def learner(self, config: ModelConfig, objective: Objective, train_steps: int) -> Learner:
        if self.sequence_length > (config.max_length or self.sequence_length):
            raise InputError(
                f"SEQUENCE_LENGTH={self.sequence_length} is over the model's limit of {config.max_length}."
            )
        learner = Learner(config, self.optimizer, objective, self.execution, train_steps, self.microbatches)
        learner.check(self.batch_size)
        return learner

    def fixed(self, config: ModelConfig) -> dict[str, Any]:
        """What a resume must keep, as `run.json` holds it. The mesh, schedule and steps may change."""
        return {
            "model": config.to_json(),
            "optimizer": {"name": self.optimizer.name, "trained": sorted(self.optimizer.transforms(config))},
            "batches": {"size": self.batch_size, "length": self.sequence_length, "seed": self.seed},
        }

    def open(
        self, learner: Learner, description: Mapping[str, Any], tokenizer: Tokenizer, begin: Callable[[], TrainState]
    ) -> TrainState:
        """The latest checkpoint's state; or if there is none, describes the run and calls `begin`."""

        def claim() -> list[int]:
            if self.folder.to_resume() is None:
                self.folder.start(description, tokenizer)
            if self.gin_config:
                storage.write_whole(self.folder.path / "config.gin", self.gin_config.encode())
            return self.folder.steps()

        if not (steps := hosts.on_leader(claim)):
            return begin()
        finished = steps[-1] >= learner.train_steps
        logger.info(
            f"{self.model_dir} is at step {steps[-1]}" + (" already." if finished else ", and goes on from there.")
        )
        return checkpoints.restore(self.folder, steps[-1], learner.abstract_state)
