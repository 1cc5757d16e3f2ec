"""One training run, in a folder that is named after all that decides its weights. So reuse is never a mistake."""

import dataclasses
import functools
import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from lamda_jax import hosts, storage
from lamda_jax.data.tokenizer import Example
from lamda_jax.errors import Diverged, InputError
from lamda_jax.model.decoder import Weights
from lamda_jax.model.sharding import shard_count
from lamda_jax.run_folder import RunFolder
from lamda_jax.stored import Index, StoredModel
from lamda_jax.training.loop import Trainer
from lamda_jax.training.optimizers import Optimizer, Schedule
from lamda_jax.training.run import Run
from lamda_jax.training.step import Learner
from lamda_jax.tuning import open_run
from lamda_jax.unlearning.batches import Curriculum, FoldedBatches, steps_for
from lamda_jax.unlearning.digests import canonical, digest
from lamda_jax.unlearning.folding import Layout
from lamda_jax.unlearning.method_choice import name_of, settings_of
from lamda_jax.unlearning.objective import Memorising, UnlearningObjective
from lamda_jax.unlearning.reference import Reference

MODELS = "models"
PUBLISHED_OPTIMIZER = Optimizer(
    name="adamw", weight_decay=0.01, clip_norm=1.0, schedule=Schedule(peak=1e-5, decay="linear")
)
_DIVERGED = "diverged.json"
_FORMAT_VERSION = 1
_LASTING = ("pretraining", "finetuning", "unlearning")

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A stored model, known by its weights and not by its name."""

    stored: StoredModel

    @functools.cached_property
    def digest(self) -> str:
        def read() -> str:
            hashed = hashlib.sha256()
            for name, parameter in sorted(self.stored.config.parameters().items()):
                layers: list[Index] = [(slice(i, i + 1),) for i in range(self.stored.config.num_layers)]
                for index in layers if parameter.axes[0] == "layers" else [()]:
                    hashed.update(np.ascontiguousarray(self.stored.read(name, index), np.float32).data)
            return digest([hashed.hexdigest(), self.stored.config.to_json()])

        return hosts.on_leader(read)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Teaching:
    """How the full and the retain model are tuned. It is apart from unlearning's settings, which a sweep varies."""

    epochs: float = 5.0
    rate: float = 1e-5
    batch_size: int = 32
    warmup_epochs: float = 1.0
    decay: Literal["constant", "linear", "cosine"] = "linear"
    optimizer: Literal["adamw", "adafactor"] = "adamw"
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive("Teaching", epochs=self.epochs, rate=self.rate, batch_size=self.batch_size)
        require_not_negative("Teaching", warmup_epochs=self.warmup_epochs)

    def run_on(self, rows: int, shared: Run) -> Run:
        """`shared` gives the folder and the devices."""
        warmup = steps_for(self.warmup_epochs, rows, self.batch_size)
        schedule = Schedule(peak=self.rate, warmup_steps=warmup, decay=self.decay)
        optimizer = dataclasses.replace(PUBLISHED_OPTIMIZER, name=self.optimizer, schedule=schedule)
        steps = steps_for(self.epochs, rows, self.batch_size)
        return dataclasses.replace(
            shared, train_steps=steps, batch_size=self.batch_size, seed=self.seed, optimizer=optimizer
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Stage:
    name: str
    origin: Model
    run: Run
    """Its `model_dir` is the whole job's."""
    curriculum: Curriculum
    objective: UnlearningObjective | Memorising
    least_layout: Callable[[], Layout | None] = lambda: None
    """Stages that pad their rows alike share a compiled step."""

    @classmethod
    def teaching(cls, name: str, origin: Model, run: Run, examples: Sequence[Example]) -> "Stage":
        assert run.train_steps
        return cls(name, origin, run, Curriculum(examples, run.batch_size, run.train_steps, run.seed), Memorising())

    @functools.cached_property
    def made_from(self) -> dict[str, Any]:
        """The mesh and the microbatches are left out, since they change no result."""
        objective, tokenizer = self.objective, self.origin.stored.tokenizer
        method = {name_of(objective): settings_of(objective)} if isinstance(objective, UnlearningObjective) else None
        return {
            "weights": self.origin.digest,
            "tokenizer": tokenizer and tokenizer.fingerprint,
            "steps": self.curriculum.digest,
            "seed": self.run.seed,
            "method": method,
            "optimizer": canonical(dataclasses.asdict(self.run.optimizer)),
            "precision": self.run.execution.compute_dtype.name,
        }

    @property
    def rows(self) -> int:
        """In a step: one for each device and microbatch."""
        return shard_count(self.run.execution.mesh, "rows") * self.run.microbatches

    @functools.cached_property
    def folder(self) -> RunFolder:
        return RunFolder(self.run.folder.path / MODELS / f"{self.name}-{digest(self.made_from)[:12]}")

    @functools.cached_property
    def model(self) -> Model:
        """Once it is trained."""
        return Model(self.folder.model(self.curriculum.steps))

    def train(
        self,
        reference: Reference | None = None,
        evaluate: Callable[[int, Weights], Mapping[str, float]] = lambda step, weights: {},
    ) -> int | None:
        """Starts, resumes or finds it finished. Returns the step at which it was seen to diverge, if it was."""
        folder, marker = self.folder, self.folder.path / _DIVERGED
        if ended := hosts.on_leader(lambda: marker.exists() and storage.read_versioned(marker, _FORMAT_VERSION)):
            logger.warning(f"{folder.path.name} diverged earlier: {ended['cause']}")
            return ended["step"]
        if self.curriculum.steps in hosts.on_leader(folder.steps):
            logger.info(f"{folder.path.name} is finished, and is reused.")
            hosts.on_leader(self._drop_optimiser_state)  # A signal may have come first.
            return None
        logger.info(f"Training {folder.path.name} for {self.curriculum.steps:,} step(s).")
        trainer, batches = self._trainer(reference)
        trainer.evaluate = evaluate
        try:
            with trainer:
                trainer.advance(batches, self.curriculum.steps)
        except Diverged as error:
            logger.warning(f"{folder.path.name} diverged: {error}")
            record = {"format_version": _FORMAT_VERSION, "step": trainer.step, "cause": str(error)}
            hosts.on_leader(lambda: storage.write_json(marker, record))
            return trainer.step
        finally:  # The trainer refers to itself, and the next stage cannot wait for the garbage collector.
            del trainer.state, trainer.reference
        hosts.on_leader(self._drop_optimiser_state)
        return None

    def parts(self, reference: Reference | None) -> tuple[Learner, FoldedBatches, Weights | None]:
        """What a step takes, beside its state."""
        run, objective, constants, table = self.run, self.objective, None, None
        learner = run.learner(self.origin.stored.config, objective, self.curriculum.steps)
        if isinstance(objective, UnlearningObjective):
            reference = reference or Reference(self.origin.stored, run.execution)
            constants, table = reference.contribution(objective, self.curriculum)
        reads_last = isinstance(objective, UnlearningObjective) and objective.block is not None
        return learner, FoldedBatches(self.curriculum, self.rows, reads_last, constants, self.least_layout()), table

    def _trainer(self, reference: Reference | None) -> tuple[Trainer, FoldedBatches]:
        run, model = dataclasses.replace(self.run, model_dir=str(self.folder.path)), self.origin.stored
        learner, batches, table = self.parts(reference)
        stage = "unlearning" if isinstance(self.objective, UnlearningObjective) else "finetuning"
        description = run.fixed(model.config) | {
            "stage": stage,
            "abilities": list(dict.fromkeys([*(one for one in model.abilities if one in _LASTING), stage])),
            "began": {"from": model.origin},
            "made_from": self.made_from,
        }
        return Trainer(run, learner, open_run(run, learner, model, description), table), batches

    def _drop_optimiser_state(self) -> None:
        """It is twice the size of the weights, and nothing can resume from it: more steps would be another stage."""
        for step in self.folder.steps():
            if (state := self.folder.checkpoints / str(step) / "state").exists():
                state.rmtree()


def require_positive(owner: str, **values: float) -> None:
    for name, value in values.items():
        if not 0 < value < np.inf:
            raise InputError(f"{owner}.{name} must be above 0, not {value}.")


def require_not_negative(owner: str, **values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < np.inf:
            raise InputError(f"{owner}.{name} must be 0 or more, not {value}.")
