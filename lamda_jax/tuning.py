"""What every job that tunes an existing model on packed examples shares."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lamda_jax import hosts, loading
from lamda_jax.data.packing import Packable, PackedExamples
from lamda_jax.errors import InputError
from lamda_jax.stored import StoredModel
from lamda_jax.training.loop import Trainer
from lamda_jax.training.objective import Objective
from lamda_jax.training.optimizers import Optimizer, Schedule
from lamda_jax.training.run import Run
from lamda_jax.training.step import Learner, TrainState

DEFAULT_OPTIMIZER = Optimizer(name="adamw", clip_norm=1.0, schedule=Schedule(peak=5e-5, decay="linear"))
_FEW_STEPS = 10

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tuning:
    run: Run
    epochs: float = 1.0
    """Sets the run's length where `run.train_steps` does not."""
    t5x_vocab: str | None = None
    t5x_activation: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.epochs < math.inf:
            raise InputError(f"EPOCHS must be above 0, not {self.epochs}.")
        if self.run.optimizer is Run.optimizer:  # None was chosen, and pre-training's would wreck a model.
            object.__setattr__(self, "run", dataclasses.replace(self.run, optimizer=DEFAULT_OPTIMIZER))

    def _initial_model(self) -> StoredModel:
        if not self.run.initial_checkpoint:
            raise InputError("There is no model to tune. Name one with --gin.INITIAL_CHECKPOINT_PATH=MODEL.")
        model = loading.open_model(self.run.initial_checkpoint, vocab=self.t5x_vocab, activation=self.t5x_activation)
        if model.tokenizer is None:
            raise InputError(
                f"{model.origin} has no vocabulary. Name its SentencePiece model in {type(self).__name__}.t5x_vocab."
            )
        return model

    def _latest_model(self, stage: str) -> StoredModel:
        """The run's own if it has saved one: the initial model may be gone by then, and is not needed."""
        folder = self.run.folder
        if not folder.to_resume():
            return self._initial_model()
        folder.require_same({"stage": stage})
        return folder.model(folder.steps()[-1])

    def _pack(self, examples: Sequence[Packable]) -> PackedExamples:
        return PackedExamples(examples, self.run.batch_size, self.run.sequence_length, self.run.seed)

    def _train_steps(self, packed: PackedExamples) -> int:
        return self.run.train_steps or math.ceil(self.epochs * len(packed.rows) / packed.batch_size)

    def _summary(self, packed: PackedExamples) -> dict[str, Any]:
        steps = self._train_steps(packed)
        return {"examples": len(packed.examples), "rows": len(packed.rows), "fill": packed.fill, "steps": steps}

    def _trainer(
        self, stage: str, abilities: Iterable[str], model: StoredModel, packed: PackedExamples, objective: Objective
    ) -> Trainer:
        """Starts the run or resumes it."""
        run, steps = self.run, self._train_steps(packed)
        learner = run.learner(model.config, objective, steps)
        fixed = {**run.fixed(model.config), "data": _identity(packed), "began": {"from": run.initial_checkpoint}}
        hosts.on_leader(lambda: run.folder.require_same(fixed))  # No host looks while the leader starts the run.
        logger.info(
            f"{len(packed.examples):,} example(s) fill {packed.fill:.1%} of {len(packed.rows):,} row(s). "
            f"{steps:,} step(s) make {steps * packed.batch_size / len(packed.rows):.2f} epochs."
        )
        return self._open(run, learner, model, {"stage": stage, "abilities": list(dict.fromkeys(abilities)), **fixed})

    def _open(self, run: Run, learner: Learner, model: StoredModel, description: Mapping[str, Any]) -> Trainer:
        if learner.train_steps < _FEW_STEPS and not run.train_steps:
            logger.warning("So few steps teach little. Lower BATCH_SIZE or SEQUENCE_LENGTH, or raise EPOCHS.")
        return Trainer(run, learner, open_run(run, learner, model, description))


def open_run(run: Run, learner: Learner, model: StoredModel, description: Mapping[str, Any]) -> TrainState:
    """The run's latest state, or its first, from the model's weights."""
    assert model.tokenizer
    return run.open(
        learner, description, model.tokenizer, lambda: learner.state_from(loading.weights_on(run.execution.mesh, model))
    )


def _identity(packed: PackedExamples) -> dict[str, Any]:
    digest = hashlib.sha256()
    for one in packed.examples:
        digest.update(np.array([len(one.tokens), *one.tokens, *one.targets, *one.scored], "<i4").tobytes())
    return {"examples": len(packed.examples), "digest": digest.hexdigest()[:16]}
