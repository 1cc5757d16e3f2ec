"""Pre-training on a mixture of sources: from nothing, from any model's weights, or as a branch of a run."""

import dataclasses
import logging
from typing import Any, NamedTuple

from etils import epath

from lamda_jax import hosts, loading, storage
from lamda_jax.data.batches import MixtureBatches
from lamda_jax.data.corpus import Corpus
from lamda_jax.data.differences import differences
from lamda_jax.data.documents import NoTurnMarksError
from lamda_jax.data.prepare import prepare
from lamda_jax.data.store import TokenStore, log_usage
from lamda_jax.data.tokenizer import TURN_MARKS
from lamda_jax.data.vocabulary import SMALLEST
from lamda_jax.errors import InputError
from lamda_jax.interop.control_tokens import with_control_tokens
from lamda_jax.model.config import ModelConfig
from lamda_jax.run_folder import STORE, RunFolder
from lamda_jax.stored import StoredModel
from lamda_jax.training import checkpoints
from lamda_jax.training.loop import Trainer
from lamda_jax.training.objective import NextToken
from lamda_jax.training.run import Run, exclusively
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
    """Each source's position, in tokens."""
    texts: dict[str, Any] = {}
    """The identity of the text that each position is in."""
    parent: RunFolder | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretraining:
    run: Run
    corpus: Corpus
    model: ModelConfig | None = None
    """Not needed with an initial checkpoint. Its vocabulary size is the one that is trained."""
    store_dir: str | None = None
    """The token store, which runs may share. By default inside the run's folder."""
    z_loss: float = 1e-4
    branch: bool = True
    """From a pre-training run, take the step count, the optimiser's state and each source's position too."""
    t5x_vocab: str | None = None
    t5x_activation: str | None = None

    def __post_init__(self) -> None:
        if self.z_loss < 0:
            raise InputError(f"z_loss must be 0 or more, not {self.z_loss}.")
        own = self.run.folder.path
        if self._store_dir.is_relative_to(own) and self._store_dir != own / STORE:
            raise InputError(f"STORE_DIR={self.store_dir} is inside MODEL_DIR. Name a folder outside it, or none.")

    @exclusively
    def prepare(self) -> dict[str, Any]:
        """Makes the vocabulary and as much of the token store as the run will read, and describes them."""
        store, _ = self._prepared(self._origin())
        tokens = {row.source: row.tokens for row in store.usage(0)}
        return {"store": str(store.folder), "vocab_size": store.tokenizer.vocab_size, "tokens": tokens}

    @exclusively
    def train(self) -> RunFolder:
        run, origin = self.run, self._origin()
        learner = run.learner(origin.config, NextToken(self.z_loss), self._train_steps)
        store, origin = self._prepared(origin)
        if origin.config != learner.config:
            learner = run.learner(origin.config, learner.objective, learner.train_steps)
        batches = MixtureBatches(store, run.batch_size, run.sequence_length, run.seed, origin.step, origin.consumed)
        description = self._fixed(origin.config) | {
            "abilities": ["pretraining"],
            "data": store.identity(),
            "began": {"from": self._initial, "step": origin.step, "consumed": origin.consumed, "texts": origin.texts},
        }

        def begin() -> TrainState:
            if origin.parent:
                return checkpoints.restore(origin.parent, origin.step, learner.abstract_state)
            if origin.model:
                return learner.state_from(loading.weights_on(run.execution.mesh, origin.model))
            return learner.random_state(run.seed)

        logger.info(f"{origin.config.num_parameters:,} parameters, on the mesh {dict(run.execution.mesh.shape)}.")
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

    @property
    def _store_dir(self) -> epath.Path:
        return storage.absolute(self.store_dir) if self.store_dir else self.run.folder.path / STORE

    @property
    def _initial(self) -> str | None:
        """The initial checkpoint, named alike from any working folder."""
        return self.run.initial_checkpoint and storage.lasting_name(self.run.initial_checkpoint)

    def _fixed(self, config: ModelConfig) -> dict[str, Any]:
        return {"stage": STAGE, **self.run.fixed(config)}

    def _origin(self) -> _Origin:
        if started := self.run.folder.to_resume():
            return self._resumed(started)
        return (
            self._from_checkpoint(self.run.initial_checkpoint)
            if self.run.initial_checkpoint
            else _Origin(self._config(None))
        )

    def _resumed(self, started: dict[str, Any]) -> _Origin:
        """The initial checkpoint may be gone by now, and is not needed."""
        folder, given = self.run.folder, self.run.initial_checkpoint
        folder.require_same({"stage": STAGE})
        began, own = started["began"], folder.model(folder.steps()[-1])
        if given:
            folder.require_same({"began": began | {"from": given}})
        folder.require_same(self._fixed(self._config(own if began["from"] else None)))
        return _Origin(own.config, own, began["step"], began["consumed"], began.get("texts", {}))

    def _from_checkpoint(self, path: str) -> _Origin:
        model = loading.open_model(path, vocab=self.t5x_vocab, activation=self.t5x_activation)
        if found := list(differences(model.config.to_json(), self._config(model).to_json())):
            raise InputError(f"{model.origin} is another model: {'; '.join(found)}. Leave out the model's gin file.")
        if model.tokenizer is None:
            if model.config.vocab_size < SMALLEST:
                raise InputError(
                    f"{model.origin} has no vocabulary, and its {model.config.vocab_size} ids are too few to train "
                    "one. Name its SentencePiece model in Pretraining.t5x_vocab."
                )
            logger.warning(
                f"{model.origin} has no vocabulary, so one of {model.config.vocab_size:,} pieces is "
                "trained, and its ids will not mean what the model learnt. Pretraining.t5x_vocab names the "
                "model's own."
            )
        parent, _ = RunFolder.holding(path) or (None, 0)
        if not (parent and self.branch and parent.description()["stage"] == STAGE):
            return _Origin(model.config, model)

        was, step = parent.description(), model.step or 0
        weights_alone = "To take its weights alone, set Pretraining.branch=False."
        if found := list(differences(was["optimizer"], self.run.fixed(model.config)["optimizer"], "optimizer")):
            raise InputError(f"A branch keeps the optimiser's state of {model.origin}, but {found[0]}. {weights_alone}")
        if self._train_steps <= step:
            raise InputError(
                f"A branch counts on from step {step} of {model.origin}, so TRAIN_STEPS must be larger. {weights_alone}"
            )
        texts = was["began"].get("texts", {}) | was["data"]["sources"]
        return _Origin(model.config, model, step, parent.notes(step)["consumed"], texts, parent)

    def _config(self, initial: StoredModel | None) -> ModelConfig:
        """The model that was asked for. An initial model brings its own vocabulary size."""
        if initial:
            return dataclasses.replace(self.model or initial.config, vocab_size=initial.config.vocab_size)
        if self.model is None:
            raise InputError("There is no model. Add a file such as --gin_file=gin_configs/models/small.gin.")
        return self.model

    def _prepared(self, origin: _Origin) -> tuple[TokenStore, _Origin]:
        """An initial model is given turn marks if it has none and the corpus turns out to need them."""
        try:
            return self._store_for(origin)
        except NoTurnMarksError as error:
            if origin.parent or not origin.model:
                raise InputError(f"{error} A branch cannot add them: set Pretraining.branch=False.") from None
            model = with_control_tokens(origin.model, TURN_MARKS)
        logger.info(f"{model.origin} is given turn marks for the corpus's dialogs.")
        return self._store_for(origin._replace(config=model.config, model=model))

    def _store_for(self, origin: _Origin) -> tuple[TokenStore, _Origin]:
        """A branch keeps a source's position only where the source is still the text that its parent read."""
        run = self.run
        tokens = max(self._train_steps - origin.step, 1) * run.batch_size * run.sequence_length

        def build(consumed: dict[str, int]) -> TokenStore:
            return prepare(
                dataclasses.replace(self.corpus, vocab_size=origin.config.vocab_size),
                self._store_dir,
                tokens=tokens,
                consumed=consumed,
                tokenizer=origin.model.tokenizer if origin.model else None,
                keep=(run.folder.to_resume() or {}).get("data"),
            )

        if origin.parent:
            now = hosts.on_leader(lambda: build({})).identity()["sources"]
            same = {name: text for name, text in origin.texts.items() if now.get(name, text) == text}
            for name in origin.texts.keys() - same.keys():
                logger.warning(f"{name} is not the text that the parent run read, so it is read from its start.")
            origin = origin._replace(consumed={name: origin.consumed[name] for name in same}, texts=same)
        store = hosts.on_leader(lambda: build(origin.consumed))
        log_usage(store.usage(tokens, origin.consumed))
        return store, origin
