"""What the runs of a sweep share: the rows, the full and the retain model, and how all are evaluated."""

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any, Literal

from lamda_jax import loading
from lamda_jax.data.tokenizer import Example, Tokenizer
from lamda_jax.errors import Diverged, InputError
from lamda_jax.inference.engine import MOST_CACHE_TOKENS, Engine
from lamda_jax.training.run import Run
from lamda_jax.unlearning.batches import FoldedBatches
from lamda_jax.unlearning.digests import canonical, weights_digest
from lamda_jax.unlearning.durability import GROUP, Durability
from lamda_jax.unlearning.evaluation import Evaluation, Evaluator
from lamda_jax.unlearning.folding import Layout
from lamda_jax.unlearning.judge import LOGS, Judge
from lamda_jax.unlearning.log import Labels, Log
from lamda_jax.unlearning.log_files import read_any_log
from lamda_jax.unlearning.matching import check_comparable
from lamda_jax.unlearning.objective import Memorising
from lamda_jax.unlearning.rows import Row
from lamda_jax.unlearning.splits import Data
from lamda_jax.unlearning.stages import Model, Stage, Teaching
from lamda_jax.unlearning.summary import check_truth_ratio
from lamda_jax.unlearning.template import Template

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Benchmark:
    data: Data
    template: Template = Template()
    evaluation: Evaluation = Evaluation(paraphrased_questions=True)
    teaching: Teaching = Teaching()
    durability: Durability = Durability()
    full_model: str | None = None
    """A model that knows all the rows already, in place of tuning one."""
    retain_model: str | None = None
    full_log: str | None = None
    """Its evaluation, ours or a peer's, in place of evaluating it."""
    retain_log: str | None = None
    """With this, no retain model is needed."""
    truth_ratio: Literal["geometric", "arithmetic"] = "geometric"
    cache_tokens: int = 16384
    """Small, since the trainer's state is on the same devices."""
    t5x_vocab: str | None = None
    t5x_activation: str | None = None

    def __post_init__(self) -> None:
        if self.full_log and not self.full_model:
            raise InputError("FULL_LOG_PATH is the log of some full model. Name that model in FULL_MODEL_PATH.")
        if self.retain_log and self.retain_model:
            raise InputError("Name the retain model or its log, not both.")
        check_truth_ratio(self.truth_ratio)
        if not 1 <= self.cache_tokens <= MOST_CACHE_TOKENS:
            raise InputError(f"cache_tokens must be from 1 to {MOST_CACHE_TOKENS:,}, not {self.cache_tokens:,}.")


class Baselines:
    """Making one checks all the input, and reads no weight. The models and their logs are made when first asked for."""

    def __init__(self, benchmark: Benchmark, run: Run):
        self.benchmark, self.run, self.splits = benchmark, run, benchmark.data.read()
        self._scoring = dataclasses.replace(run.execution, dtype="float32")
        self.failures: list[str] = []
        """What diverged, for the report."""
        names = {"initial": run.initial_checkpoint, "full": benchmark.full_model, "retain": benchmark.retain_model}
        self._given = {role: self._open(name) for role, name in names.items() if name}
        if not (first := self._given.get("full") or self._given.get("initial")):
            raise InputError(
                "There is no model. Name one to teach the rows to with --gin.INITIAL_CHECKPOINT_PATH=MODEL, "
                "or one that knows them with --gin.FULL_MODEL_PATH=MODEL."
            )
        self.config, self.tokenizer = first.stored.config, _tokenizer(first)
        self._tunes_retain = "initial" in self._given and not (benchmark.retain_model or benchmark.retain_log)
        self.forget, self.retain = ([*map(self.example, rows)] for rows in (self.splits.forget, self.splits.retain))
        other = self._given.get("initial" if self._tunes_retain else "retain")
        if other and not self._reads_alike(_tokenizer(other)):
            raise InputError(f"{other.stored.origin} and {first.stored.origin} turn the rows into different tokens.")
        self.evaluator = Evaluator(
            self.splits, benchmark.template, self.tokenizer, self.config, benchmark.evaluation, benchmark.data.name
        )
        logs = {"full": benchmark.full_log, "retain": benchmark.retain_log}
        self._given_logs = {role: self._read_log(role, path) for role, path in logs.items() if path}
        if len(self._given_logs) == 2:  # A peer's prompt can be checked only against that peer's.
            check_comparable(self._given_logs["full"], self._given_logs["retain"], benchmark.data.rows)
        if self._tunes_retain or "full" not in self._given or benchmark.durability.relearning_epochs:
            benchmark.teaching.run_on(len(self.retain), run).learner(self.config, Memorising(), 1)

    def example(self, row: Row, answer: str | None = None) -> Example:
        example = self.benchmark.template.example(self.tokenizer, row, answer)
        if (length := len(example.tokens)) > self.run.sequence_length:
            raise row.error(f"the row has {length:,} tokens, and SEQUENCE_LENGTH is {self.run.sequence_length:,}.")
        return example

    @functools.cached_property
    def full_model(self) -> Model:
        return self._given.get("full") or self._taught(self._tuning["full"])

    @functools.cached_property
    def retain_model(self) -> Model | None:
        return self._taught(self._tuning["retain"]) if self._tunes_retain else self._given.get("retain")

    @functools.cached_property
    def judge(self) -> Judge:
        """It compares with the retain model's log, if there is one."""
        benchmark, name = self.benchmark, f"{self.splits.name}-{self.evaluator.fingerprint[:12]}"
        judge = Judge(
            self.evaluator,
            self.run.folder.path / LOGS / name,
            self._scoring,
            benchmark.cache_tokens,
            benchmark.truth_ratio,
            benchmark.data.rows,
        )
        retain = self.retain_model and judge.of_model(self.retain_model, Labels("retain"))
        return dataclasses.replace(judge, reference=retain or self._given_logs.get("retain"))

    @functools.cached_property
    def full_log(self) -> Log:
        return self._given_logs.get("full") or self.judge.of_model(self.full_model, Labels("full"))

    def check_full_log(self) -> None:
        """Our logs record their weights. A peer's must be taken on trust."""
        if (log := self._given_logs.get("full")) and log.provenance.weights:
            stored = self.full_model.stored
            if log.provenance.weights != weights_digest(Engine.of(stored, self._scoring, cache_tokens=1)):
                raise InputError(f"{log.source} was not made by the weights of {stored.origin} in float32.")

    def stress(self, model: Model, labels: Labels) -> list[Log]:
        """The model's logs after relearning and after each rounding, but for those that diverge."""
        durability, logs = self.benchmark.durability, []

        def add(condition: str, settings: dict[str, Any], log: Callable[[Labels], Log]) -> None:
            try:
                logs.append(log(dataclasses.replace(labels, condition=condition, condition_settings=settings)))
            except Diverged:
                self.failures.append(f"DIVERGED: {model.stored.origin}, {condition}, which has no evaluation.")
                logger.warning(self.failures[-1])

        if durability.relearning_epochs:
            teaching = durability.relearning(self.benchmark.teaching)
            settings = canonical({"rows": durability.relearn_on, **vars(teaching)})
            add("relearned", settings, functools.partial(self._relearned, model, teaching))
        for bits in dict.fromkeys(durability.bits):
            add(f"{bits}-bit", {"group": GROUP}, functools.partial(self.judge.of_model, model, bits=bits))
        return logs

    def _relearned(self, model: Model, teaching: Teaching, labels: Labels) -> Log:
        run, examples = teaching.run_on(len(self.forget), self.run), getattr(self, self.benchmark.durability.relearn_on)
        stage = Stage.teaching(f"{labels.method}-relearned", model, run, examples)
        return self.judge.of_model(self._taught(stage), labels)

    def _reads_alike(self, other: Tokenizer) -> bool:
        """A published model's tokenizer often differs from its base model's in what no row shows, such as padding."""
        if other.fingerprint == self.tokenizer.fingerprint:
            return True
        pairs = zip(self.splits.full, self.retain + self.forget, strict=True)
        return all(self.benchmark.template.example(other, row) == example for row, example in pairs)

    def _open(self, name: str) -> Model:
        return Model(loading.open_model(name, vocab=self.benchmark.t5x_vocab, activation=self.benchmark.t5x_activation))

    def _read_log(self, role: str, path: str) -> Log:
        log = read_any_log(path)
        check_comparable(self.evaluator.blank, log, self.benchmark.data.rows)
        return dataclasses.replace(log, labels=Labels(role))

    @functools.cached_property
    def _tuning(self) -> dict[str, Stage]:
        """The stages of the models that were not given."""
        rows = {} if "full" in self._given else {"full": self.retain + self.forget}
        rows |= {"retain": self.retain} if self._tunes_retain else {}
        return {
            name: Stage.teaching(name, self._given["initial"], self.benchmark.teaching.run_on(len(own), self.run), own)
            for name, own in rows.items()
        }

    @functools.cached_property
    def _teaching_layout(self) -> Layout | None:
        """Their rows are nearly the same, so one shape holds both with little more padding."""
        layout = None
        for stage in self._tuning.values():
            layout = FoldedBatches(stage.curriculum, stage.rows, least=layout).layout
        return layout

    def _taught(self, stage: Stage) -> Model:
        stage = dataclasses.replace(stage, least_layout=lambda: self._teaching_layout)
        if (step := stage.train()) is not None:
            raise Diverged(f"Tuning the {stage.name} model diverged by step {step}. Lower TUNING_RATE.")
        return stage.model


def _tokenizer(model: Model) -> Tokenizer:
    if model.stored.tokenizer is None:
        raise InputError(
            f"{model.stored.origin} has no vocabulary. Name its SentencePiece model in Benchmark.t5x_vocab."
        )
    return model.stored.tokenizer
