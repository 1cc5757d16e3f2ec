"""Pre-training on a mixture of sources: from nothing, from any model's weights, or as a branch of a run."""

import dataclasses
import logging
from typing import Any, NamedTuple

from lamda_jax import hosts, loading
from lamda_jax.data.batches import MixtureBatches
from lamda_jax.data.corpus import Corpus
from lamda_jax.data.prepare import prepare
from lamda_jax.data.store import TokenStore, log_usage
from lamda_jax.errors import InputError
from lamda_jax.model.config import ModelConfig
from lamda_jax.run_folder import STORE, RunFolder, differences
from lamda_jax.stored import StoredModel
from lamda_jax.training import checkpoints
from lamda_jax.training.loop import Trainer
from lamda_jax.training.objective import NextToken
from lamda_jax.training.run import Run
from lamda_jax.training.step import TrainState
from lamda_jax.training.validation import Validation

STAGE = "pretraining"

logger = logging.getLogger(__name__)


class _Origin(NamedTuple):
    """Where a run's weights and batches begin."""

    config: ModelConfig
    model: StoredModel | None = None
    step: int = 0
    consumed: dict[str, int] = {}
    parent: RunFolder | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining:
    run: Run
    corpus: Corpus
    model: ModelConfig | None = None
    """May be left out when the run has an initial checkpoint. Its vocabulary size is the one that is trained."""
    store_dir: str | None = None
    """The token store, which runs may share. By default inside the run's folder."""
    z_loss: float = 1e-4
    branch: bool = True
    """From a pre-training run, take the step count, the optimiser's state and each source's position too."""
    t5x_vocab: str | None = None
    t5x_activation: str | None = None

    def prepare(self) -> dict[str, Any]:
        """Makes the vocabulary and as much of the token store as the run will read, and says what there is."""
        store = self._store(self._origin())
        tokens = {source: len(store.stream(source)) for source in store.shares}
        return {"store": str(store.folder), "vocab_size": store.tokenizer.vocab_size, "tokens": tokens}

    def train(self) -> RunFolder:
        run, origin = self.run, self._origin()
        learner = run.learner(origin.config, NextToken(self.z_loss), self._train_steps)
        store = self._store(origin)
        batches = MixtureBatches(
            store, run.batch_size, run.sequence_length, run.seed, origin.step, origin.consumed
        )
        description = self._fixed(origin.config) | {
            "abilities": ["pretraining"],
            "data": store.identity(),
            "began": {"from": run.initial_checkpoint, "step": origin.step, "consumed": origin.consumed},
        }

        def begin() -> TrainState:
            if origin.parent:
                return checkpoints.restore(origin.parent, origin.step, learner.abstract_state)
            if origin.model:
                return learner.state_from(loading.weights_on(run.execution.mesh, origin.model))
            return learner.random_state(run.seed)

        logger.info(
            f"{origin.config.num_parameters:,} parameters, on the mesh {dict(run.execution.mesh.shape)}."
        )
        held_out = {source: store.validation(source, run.sequence_length) for source in store.shares}
        with Trainer(
            run,
            learner,
            run.open(learner, description, store.tokenizer, begin),
            evaluate=Validation(learner, held_out, run.batch_size),
            notes=lambda step: {"consumed": batches.consumed_at(step)},
        ) as trainer:
            trainer.advance(batches, self._train_steps)
        return run.folder

    @property
    def _train_steps(self) -> int:
        if self.run.train_steps is None:
            raise InputError("Say how long to train, as in --gin.TRAIN_STEPS=1000.")
        return self.run.train_steps

    def _fixed(self, config: ModelConfig) -> dict[str, Any]:
        return {"stage": STAGE, **self.run.fixed(config)}

    def _origin(self) -> _Origin:
        run = self.run
        if started := run.folder.to_resume():  # The initial checkpoint may be gone by now, and is not needed.
            run.folder.require_same({"stage": STAGE})
            began, own = started["began"], run.folder.model(run.folder.steps()[-1])
            initial = own if began["from"] else None
            run.folder.require_same(self._fixed(self._config(initial)))
            return _Origin(own.config, initial, began["step"], began["consumed"])
        if not run.initial_checkpoint:
            return _Origin(self._config(None))

        model = loading.open_model(
            run.initial_checkpoint, vocab=self.t5x_vocab, activation=self.t5x_activation
        )
        if model.tokenizer is None:
            raise InputError(
                f"{model.origin} has no vocabulary. Name its SentencePiece model in Pretraining.t5x_vocab."
            )
        if found := list(differences(model.config.to_json(), self._config(model).to_json())):
            raise InputError(
                f"The model is not that of {model.origin}: {'; '.join(found)}. Leave out the model's gin file."
            )
        parent, step = RunFolder.holding(run.initial_checkpoint) or (None, 0)
        if not (parent and self.branch and parent.description()["stage"] == STAGE):
            return _Origin(model.config, model)

        weights_alone = "To take its weights alone, set Pretraining.branch=False."
        if found := list(
            differences(parent.description()["optimizer"], run.fixed(model.config)["optimizer"], "optimizer")
        ):
            raise InputError(
                f"A branch keeps the optimiser's state of {model.origin}, but {found[0]}. {weights_alone}"
            )
        if self._train_steps <= step:
            raise InputError(
                f"A branch counts on from step {step} of {model.origin}, so TRAIN_STEPS must be larger. {weights_alone}"
            )
        return _Origin(model.config, model, step, parent.notes(step)["consumed"], parent)

    def _config(self, initial: StoredModel | None) -> ModelConfig:
        """The model that was asked for. An initial model brings its vocabulary, whatever size was asked for."""
        if initial:
            return dataclasses.replace(self.model or initial.config, vocab_size=initial.config.vocab_size)
        if self.model is None:
            raise InputError("There is no model. Add a file such as --gin_file=gin_configs/models/small.gin.")
        return self.model

    def _store(self, origin: _Origin) -> TokenStore:
        run, folder = self.run, self.store_dir or self.run.folder.path / STORE
        tokens = max(self._train_steps - origin.step, 1) * run.batch_size * run.sequence_length

        def build() -> None:
            prepare(
                dataclasses.replace(self.corpus, vocab_size=origin.config.vocab_size),
                folder,
                tokens=tokens,
                consumed=origin.consumed,
                tokenizer=origin.model.tokenizer if origin.model else None,
                keep=(run.folder.to_resume() or {}).get("data"),
            )

        hosts.on_leader(build)
        store = TokenStore.open(folder)
        log_usage(store.usage(tokens, origin.consumed))
        return store
