"""The job that learns a corrector: its settings, what it checks, and what its folder records."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from lamda_jax import hosts
from lamda_jax.correction.corrector import Corrector
from lamda_jax.correction.embedder import SentenceEmbedder
from lamda_jax.correction.format import CORRECTING, FORMAT_VERSION, CorrectorFormat, with_corrector_marks
from lamda_jax.correction.generators.drafts import Drafts
from lamda_jax.correction.generators.endpoint import Endpoint
from lamda_jax.correction.generators.generator import Generator
from lamda_jax.correction.model_generator import ModelGenerator
from lamda_jax.correction.pairs import Pairing
from lamda_jax.correction.pool import Pool
from lamda_jax.correction.pool_log import PoolLog, as_first_named, identity
from lamda_jax.correction.pooling import Pooling, collect_drafts, require_pairs
from lamda_jax.correction.rounds import Rounds
from lamda_jax.correction.saved_embeddings import SavedEmbeddings
from lamda_jax.correction.similarity import Embedder, TokenEmbedder
from lamda_jax.correction.tasks.catalog import open_task
from lamda_jax.correction.tasks.task import Input, Task
from lamda_jax.correction.trajectories import SelfCorrection, check_settings, without_overlap
from lamda_jax.correction.tuned_generator import tune_generator
from lamda_jax.correction.validation import held_out
from lamda_jax.errors import InputError
from lamda_jax.inference.engine import Engine
from lamda_jax.language_model import LanguageModel
from lamda_jax.loading import open_model
from lamda_jax.run_folder import POOL, RunFolder
from lamda_jax.stored import StoredModel
from lamda_jax.training.objective import NextToken
from lamda_jax.training.run import exclusively
from lamda_jax.tuning import Tuning

STAGE = "correction"
_LASTING = ("pretraining", "finetuning")
_UNCHANGED_WITHOUT_VALUE = 0.3
_CACHE_TOKENS = 16384  # Small, since the trainer's state is on the same devices.
_INFERENCE_OPTIONS = ("target", "corrections", "samples", "decoding")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Correction(Tuning):
    """An epoch is one pair for each improvable output of the first pool."""

    task: str | Task | None = None
    data: str | Sequence[str] | None = None
    validation_data: str | Sequence[str] | None = None
    """By default, a tenth of the inputs."""
    validation_inputs: int = 200
    """The most that are used."""
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    generator: str | Generator | None = None
    """A `MODEL` or any other generator. It and `run.initial_checkpoint` are each other's default."""
    drafts: str | None = None
    """A file of drafts, in place of a generator."""
    as_dialog: bool | None = None
    """See `ModelGenerator`."""
    rounds: int = 4
    pooling: Pooling = Pooling()
    pairing: Pairing = Pairing()
    embedder: str | None = None
    """A sentence encoder's folder or hub name. Without one, similarity comes from tokens."""
    feedback: bool = True
    unchanged: float | None = None
    """The share of examples that teach leaving a finished output alone. By default 0.3 if inference cannot know
    the value, and so must correct right drafts too; otherwise 0, as in the paper."""
    baseline: bool = True
    """Whether a generator that is a `MODEL` is then tuned with the same budget, for evaluation to compare with."""
    cache_tokens: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.drafts and self.generator:
            raise InputError("Name GENERATOR or DRAFTS_PATH, not both.")
        if not 1 <= self.rounds <= 1000 or self.validation_inputs < 0:
            raise InputError("ROUNDS must be from 1 to 1,000, and Correction.validation_inputs 0 or more.")
        if not 0 <= (self.unchanged or 0) <= 0.9:
            raise InputError(f"Correction.unchanged must be from 0 to 0.9, not {self.unchanged}.")
        if isinstance(self.generator, str) and not self.run.initial_checkpoint:
            object.__setattr__(self, "run", dataclasses.replace(self.run, initial_checkpoint=self.generator))

    def prepare(self) -> dict[str, Any]:
        """Checks the task, the rows and the models, and samples nothing."""
        training, validation = self._inputs
        self.run.learner(self._model.config, NextToken(), 1)
        sizes = sorted(len(self._format.prompt(one.prompt, "")) for one in training)
        if (usual := sizes[len(sizes) // 2]) >= (length := self.run.sequence_length):
            raise InputError(f"Half of the inputs take {usual:,} tokens or more, and SEQUENCE_LENGTH is {length}.")
        _ = self._embedder  # One that cannot be loaded is refused now.
        drafts = len(training) * self.pooling.samples + len(validation)
        counts = {"inputs": len(training), "validation inputs": len(validation), "drafts": drafts}
        return counts | {"task": self._task.name, "generator": self._generator.describe()}

    @exclusively
    def train(self) -> RunFolder:
        self.prepare()
        hosts.on_leader(lambda: self.run.folder.require_same(self._fixed))
        log, validation = self._filled()
        rounds = self._rounds(log)
        self._learn(rounds, validation)
        if self.baseline and isinstance(self._generator, ModelGenerator):
            run = dataclasses.replace(self.run, train_steps=rounds.steps)
            tune_generator(run, self._generator, log.pool, self._task.continues)
        return self.run.folder

    def _filled(self) -> tuple[PoolLog, Pool]:
        """The first pool, and a draft for each validation input."""
        task, generator, folder = self._task, self._generator, self.run.folder.path / POOL
        if isinstance(generator, ModelGenerator):
            generator = dataclasses.replace(generator)  # Its weights leave the devices with this copy.
        log = PoolLog(folder, Pool(self._inputs[0], self.pooling.slots, self.pooling.ceiling), task, self.feedback)
        log.claim({name: self._fixed["correction"][name] for name in ("task", "generator", "feedback")})
        try:
            self.pooling.fill(log, generator, self.run.seed)
        finally:
            if self.run.folder.latest() is None:  # Otherwise there is a later round's, which must not be lost.
                log.write_snapshot()
        require_pairs(log.pool, self.pairing.by_value)
        validation = PoolLog(folder / "validation", Pool(self._inputs[1], 2), task, False)
        collect_drafts(validation, generator, 1, {**task.decoding, "seed": self.run.seed})
        return log, validation.pool

    def _rounds(self, log: PoolLog) -> Rounds:
        usual = _UNCHANGED_WITHOUT_VALUE * self._task.value_is_oracle(log.pool.inputs)
        return Rounds(
            run=self.run,
            count=self.rounds,
            epochs=self.epochs,
            log=log,
            pooling=self.pooling,
            pairing=self.pairing,
            embedder=self._embedder,
            format=self._format,
            unchanged=usual if self.unchanged is None else self.unchanged,
        )

    def _learn(self, rounds: Rounds, validation: Pool) -> None:
        run, model = dataclasses.replace(self.run, evaluate_every=rounds.steps_in_one), self._model
        abilities = (*(ability for ability in model.abilities if ability in _LASTING), CORRECTING)
        settings = {CORRECTING: self._settings}
        engine = Engine(model.config, run.execution, self.cache_tokens or _CACHE_TOKENS)
        corrector = Corrector(LanguageModel(engine, model.tokenizer, abilities, settings))
        description = {"stage": STAGE, "abilities": list(abilities), **self._fixed}
        with self._open(run, run.learner(model.config, NextToken(), rounds.steps), model, description) as trainer:
            trainer.notes = lambda step: {"settings": settings}
            rounds.learn(trainer, SelfCorrection(self._generator, corrector, self._task, seed=run.seed), validation)

    @functools.cached_property
    def _embedder(self) -> Embedder | None:
        if not self.pairing.uses_similarity:
            return None
        if not self.embedder:
            return TokenEmbedder(self._format.tokenizer)
        folder = self.run.folder.path / POOL / "embeddings"
        return SavedEmbeddings(SentenceEmbedder.load(self.embedder), self.embedder, folder)

    @functools.cached_property
    def _task(self) -> Task:
        if self.task is None:
            raise InputError(
                "There is no task. Name one with --gin.TASK=math, constraints, toxicity or module:function."
            )
        check_settings(task := open_task(self.task))
        return task

    @functools.cached_property
    def _inputs(self) -> tuple[list[Input], list[Input]]:
        """For training and for validation."""
        if not self.data:
            raise InputError("There is nothing to learn on. Name the inputs, as in --gin.DATA_PATH=problems.jsonl.")
        inputs = self._task.read(self.data, self.columns)
        if self.validation_data:
            given = self._task.read(self.validation_data, self.columns)
            validation = without_overlap(given, (one.key for one in inputs), "validation")[: self.validation_inputs]
        else:
            validation = held_out(inputs, self.validation_inputs)
        self._task.require_values([*inputs, *validation])
        keys = {one.key for one in validation}
        return [one for one in inputs if one.key not in keys], validation

    @functools.cached_property
    def _generator(self) -> Generator:
        generator = self.generator or self.run.initial_checkpoint
        if self.drafts:
            return Drafts(self.drafts, self._task, columns=self.columns if self.drafts == self.data else None)
        if not generator:
            raise InputError("There is no generator. Name one with --gin.GENERATOR=MODEL or --gin.DRAFTS_PATH=FILE.")
        if isinstance(generator, str):
            return ModelGenerator(open_model(generator), self.run.execution, self.as_dialog, self.cache_tokens)
        if isinstance(generator, Endpoint) and not generator.folder:
            return dataclasses.replace(generator, folder=str(self.run.folder.path / POOL / "replies"))
        if isinstance(generator, Drafts) and not generator.task:
            return dataclasses.replace(generator, task=self._task)
        return generator

    @functools.cached_property
    def _model(self) -> StoredModel:
        return with_corrector_marks(self._latest_model(STAGE))

    @functools.cached_property
    def _format(self) -> CorrectorFormat:
        assert self._model.tokenizer
        return CorrectorFormat(self._model.tokenizer)

    @functools.cached_property
    def _settings(self) -> dict[str, Any]:
        """What inference needs to know. It follows the weights into an export."""
        made_with: dict[str, Any] = {
            "task": self._task.describe(self._inputs[0]),
            "generator": as_first_named(self._generator.describe(), self.run.folder.path / POOL),
        }
        made_with |= {"sampling": self.pooling.sampling, "feedback": self.feedback}
        return json.loads(json.dumps({"format_version": FORMAT_VERSION, **made_with}))

    @functools.cached_property
    def _fixed(self) -> dict[str, Any]:
        """What a resume must keep."""
        task, inputs = self._settings["task"], self._inputs[0]
        options = {name: value for name, value in task["options"].items() if name not in _INFERENCE_OPTIONS}
        pool = {name: getattr(self.pooling, name) for name in ("samples", "slots", "ceiling", "references")}
        digest = hashlib.sha256("".join(map(identity, inputs)).encode()).hexdigest()[:16]
        return {
            **self.run.fixed(self._model.config),
            "data": {"inputs": len(inputs), "digest": digest},
            "began": {"from": self.run.initial_checkpoint},
            "correction": self._settings | {"task": task | {"options": options}, "pool": pool},
        }
