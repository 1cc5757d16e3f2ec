"""Tuning any model on dialogs, or on prompts and responses."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lamda_jax import hosts, loading
from lamda_jax.data.batch import Batch
from lamda_jax.data.examples import has
from lamda_jax.data.packing import PackedExamples
from lamda_jax.data.records import Record, read_records
from lamda_jax.data.replies import reply_examples
from lamda_jax.data.tokenizer import TURN_MARKS, Tokenizer
from lamda_jax.errors import InputError
from lamda_jax.interop.control_tokens import with_control_tokens
from lamda_jax.run_folder import RunFolder
from lamda_jax.stored import StoredModel
from lamda_jax.training.loop import Trainer
from lamda_jax.training.objective import NextToken
from lamda_jax.training.run import Run
from lamda_jax.training.validation import Validation

STAGE = "finetuning"
_FEW_STEPS = 10

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finetuning:
    run: Run
    data: str | None = None
    """Rows of `messages`, or of `prompt` and `response`."""
    validation_data: str | None = None
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Our name for a column to the data's, as in `{"prompt": "question"}`."""
    as_dialog: bool = False
    """Put a prompt and its response through the chat template. Otherwise they are plain text, as in `generate`."""
    epochs: float = 1.0
    """Sets the run's length where `run.train_steps` does not."""
    t5x_vocab: str | None = None
    t5x_activation: str | None = None

    def prepare(self) -> dict[str, Any]:
        """Checks and packs the rows, and says what there is. Tuning stores no tokens."""
        records = self._records(self.data)
        packed = self._packed(records, self._model(records)[1])
        return {
            "examples": len(packed.examples),
            "rows": len(packed.rows),
            "fill": packed.fill,
            "steps": self._train_steps(packed),
        }

    def train(self) -> RunFolder:
        run, records = self.run, self._records(self.data)
        held_out = self._records(self.validation_data) if self.validation_data else []
        model, tokenizer = self._model(records + held_out)
        packed = self._packed(records, tokenizer)
        learner = run.learner(model.config, NextToken(), self._train_steps(packed))
        fixed = {**run.fixed(model.config), "data": _identity(packed), "began": {"from": run.initial_checkpoint}}
        hosts.on_leader(lambda: run.folder.require_same(fixed))  # No host looks while the leader starts the run.
        sets = {"replies": self._validation_set(held_out, tokenizer)} if held_out else {}
        self._announce(packed, learner.train_steps)
        description = {"stage": STAGE, "abilities": list(dict.fromkeys([*model.abilities, STAGE])), **fixed}
        state = run.open(
            learner, description, tokenizer, lambda: learner.state_from(loading.weights_on(run.execution.mesh, model))
        )
        with Trainer(run, learner, state, evaluate=Validation(learner, sets, run.batch_size)) as trainer:
            trainer.advance(packed, learner.train_steps)
        return run.folder

    def _records(self, location: str | None) -> list[Record]:
        if not location:
            raise InputError("There is nothing to tune on. Name the rows, as in --gin.DATA_PATH=dialogs.jsonl.")
        if not (records := list(read_records(location, columns=self.columns))):
            raise InputError(f"{location} has no rows.")
        return records

    def _model(self, records: list[Record]) -> tuple[StoredModel, Tokenizer]:
        run = self.run
        if run.folder.to_resume():  # The initial model may be gone by now, and is not needed.
            run.folder.require_same({"stage": STAGE})
            model = run.folder.model(run.folder.steps()[-1])
        elif run.initial_checkpoint:
            model = loading.open_model(run.initial_checkpoint, vocab=self.t5x_vocab, activation=self.t5x_activation)
        else:
            raise InputError("There is no model to tune. Name one with --gin.INITIAL_CHECKPOINT_PATH=MODEL.")
        if model.tokenizer is None:
            raise InputError(f"{model.origin} has no vocabulary. Name its SentencePiece model in Finetuning.t5x_vocab.")
        if not model.tokenizer.has_dialog_format and (self.as_dialog or any(has(row, "messages") for row in records)):
            model = with_control_tokens(model, TURN_MARKS)
        assert model.tokenizer
        return model, model.tokenizer

    def _packed(self, records: list[Record], tokenizer: Tokenizer) -> PackedExamples:
        run = self.run
        examples = reply_examples(records, tokenizer, run.sequence_length, self.as_dialog)
        return PackedExamples(examples, run.batch_size, run.sequence_length, run.seed)

    def _train_steps(self, packed: PackedExamples) -> int:
        if not 0 < self.epochs < math.inf:
            raise InputError(f"EPOCHS must be above 0, not {self.epochs}.")
        return self.run.train_steps or math.ceil(self.epochs * len(packed.rows) / packed.batch_size)

    def _announce(self, packed: PackedExamples, steps: int) -> None:
        logger.info(
            f"{len(packed.examples):,} example(s) fill {packed.fill:.1%} of {len(packed.rows):,} row(s). "
            f"{steps:,} step(s) make {steps * packed.batch_size / len(packed.rows):.2f} epochs."
        )
        if steps < _FEW_STEPS and not self.run.train_steps:
            logger.warning("So few steps teach little. Lower BATCH_SIZE or SEQUENCE_LENGTH, or raise EPOCHS.")

    def _validation_set(self, records: list[Record], tokenizer: Tokenizer) -> tuple[Batch, int]:
        packed = self._packed(records, tokenizer)
        replies = (tokenizer.decode(np.compress(scored, tokens).tolist()) for tokens, scored in packed.examples)
        return packed.take(range(len(packed.rows))), sum(len(reply.encode()) for reply in replies)


def _identity(packed: PackedExamples) -> dict[str, Any]:
    digest = hashlib.sha256()
    for tokens, scored in packed.examples:
        digest.update(np.array([len(tokens), *tokens, *scored], "<i4").tobytes())
    return {"examples": len(packed.examples), "digest": digest.hexdigest()[:16]}
