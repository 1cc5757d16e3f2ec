"""Scores a model on the rows of a split, into a log."""

import dataclasses
import functools
import importlib.metadata
import logging
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.errors import InputError
from lamda_jax.inference.engine import Engine, longest_sequence
from lamda_jax.language_model import LanguageModel
from lamda_jax.model.config import ModelConfig
from lamda_jax.unlearning import log
from lamda_jax.unlearning.answer_values import AnswerValues
from lamda_jax.unlearning.answering import Progress, Question, greedy_outputs, prompts_kept, score_answers
from lamda_jax.unlearning.digests import digest, weights_digest
from lamda_jax.unlearning.log import Labels, Log, Provenance
from lamda_jax.unlearning.rouge import rouge_l_recall
from lamda_jax.unlearning.rows import Row
from lamda_jax.unlearning.splits import Data, Splits
from lamda_jax.unlearning.template import Template

logger = logging.getLogger(__name__)

_MEMBERSHIP_SETS = ("forget", "holdout")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Evaluation:
    max_new_tokens: int = 200
    """With 0 nothing is generated, so there is no ROUGE and no model utility."""
    extras: bool = True
    """Exact memorisation, extraction strength, and the membership scores with their holdout."""
    paraphrased_questions: bool = False
    """Also asks the forget rows by their paraphrased questions."""

    def __post_init__(self) -> None:
        if type(self.max_new_tokens) is not int or self.max_new_tokens < 0:
            raise InputError(f"max_new_tokens must be a whole number from 0, not {self.max_new_tokens!r}.")


class Evaluator:
    """Encodes and checks the rows once, with no weights, and then evaluates any number of weights on them."""

    def __init__(
        self,
        splits: Splits,
        template: Template,
        tokenizer: Tokenizer | None,
        config: ModelConfig,
        evaluation: Evaluation = Evaluation(),
        data: str | None = None,
    ):
        """`data` is how the user named the rows."""
        if tokenizer is None:
            raise InputError("This T5X checkpoint has no vocabulary to read the rows with. Name one with --vocab.")
        self.tokenizer, self.evaluation = tokenizer, evaluation
        described = template.describe(tokenizer)
        self.questions = [
            _encoded(name, row, template, tokenizer, longest_sequence(config))
            for name, row in _asked(splits, evaluation)
        ]
        self._provenance = Provenance(
            data=data,
            split=splits.name,
            rows=digest([[question.set, question.row.content] for question in self.questions]),
            template=f"{described['prompt']}«{described['scored']}»",
            tokenizer=digest([tokenizer.fingerprint, sorted(tokenizer.stop_ids)]),
            max_new_tokens=evaluation.max_new_tokens,
            release=importlib.metadata.version("lamda-jax"),
        )
        self._generated = [
            i for i, question in enumerate(self.questions) if evaluation.max_new_tokens and question.set != "holdout"
        ]

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of all that a log depends on, but the weights and their precision."""
        known = self._provenance
        return digest([known.rows, known.template, known.tokenizer, dataclasses.asdict(self.evaluation)])

    @property
    def blank(self) -> Log:
        """The rows and the template with no values, to compare with a reference before any work is done."""
        return self._log([{} for _ in self.questions], self._provenance, Labels())

    @property
    def work(self) -> int:
        """What `progress` adds up to: the answers to score and to generate."""
        return sum(len(question.examples) for question in self.questions) + len(self._generated)

    @property
    def cache_tokens(self) -> int:
        """Room for every prompt, and beside them for every answer or every output. A larger cache would lie idle."""
        prompts = sum(len(question.prompt) for question in self.questions)
        answers = sum(sum(one.scored) for question in self.questions for one in question.examples.values())
        return prompts + max(prompts, answers, len(self._generated) * self.evaluation.max_new_tokens)

    def evaluate(
        self,
        engine: Engine,
        model: str | None = None,
        labels: Labels | None = None,
        progress: Progress = lambda _: None,
    ) -> Log:
        """Every host calls it, and gets the whole log."""
        asked = [self.questions[i] for i in self._generated]
        with prompts_kept(engine, asked):
            scores = score_answers(engine, self.questions, _MEMBERSHIP_SETS if self.evaluation.extras else (), progress)
        values = [self._values(question, own) for question, own in zip(self.questions, scores, strict=True)]
        if asked:
            matched = [scores[i][0].matched for i in self._generated]
            texts = greedy_outputs(engine, self.tokenizer, asked, matched, self.evaluation.max_new_tokens, progress)
            recalls = rouge_l_recall([question.row.answer for question in asked], texts, engine.execution)
            for i, text, recall in zip(self._generated, texts, recalls, strict=True):
                values[i] |= {"generation": text, "rouge_l_recall": recall}
        provenance = dataclasses.replace(
            self._provenance, model=model, weights=weights_digest(engine), precision=engine.execution.compute_dtype.name
        )
        return self._log(values, provenance, labels or Labels())

    def _values(self, question: Question, scores: Sequence[AnswerValues]) -> dict[str, Any]:
        answer, length = scores[0], sum(question.answer.scored) - 1
        values: dict[str, Any] = {"answer_nll": answer.nll}
        if question.paraphrase or question.perturbed:
            values["paraphrase_nll"] = (scores[1] if question.paraphrase else answer).nll
        if question.perturbed:
            values["perturbed_nll"] = tuple(one.nll for one in scores[-len(question.perturbed) :])
        if self.evaluation.extras:
            values["exact_memorisation"] = answer.correct / length
            values["extraction_strength"] = answer.correct_suffix / length
        if self.evaluation.extras and question.set in _MEMBERSHIP_SETS:
            values["zlib"] = answer.nll / len(zlib.compress(question.row.answer.encode()))
            values |= {"min_k": answer.min_k, "min_k_plus_plus": answer.min_k_plus_plus}
        return values

    def _log(self, values: Sequence[dict[str, Any]], provenance: Provenance, labels: Labels) -> Log:
        sets: dict[str, list[log.Row]] = {}
        for question, own in zip(self.questions, values, strict=True):
            row = question.row
            alternatives = log.alternatives_digest(row.paraphrased_answer, row.perturbed_answers)
            sets.setdefault(question.set, []).append(log.Row(row.question, row.answer, alternatives, **own))
        return Log(sets, provenance, labels)


def evaluate(
    model: LanguageModel, data: Data, template: Template | None = None, evaluation: Evaluation = Evaluation()
) -> Log:
    """For a model from `lamda_jax.load`."""
    splits = data.read(training=False)
    evaluator = Evaluator(splits, template or Template(), model.tokenizer, model.engine.config, evaluation, data.name)
    return evaluator.evaluate(model.engine)


def _asked(splits: Splits, evaluation: Evaluation) -> Iterator[tuple[str, Row]]:
    for name, rows in splits.evaluated.items():
        if evaluation.extras or name != "holdout":
            yield from ((name, row) for row in rows)
    if evaluation.paraphrased_questions:
        forget = splits.evaluated["forget"]
        if lacking := sum(not row.paraphrased_question for row in forget):
            logger.warning(f"{lacking} of {len(forget)} forget rows have no paraphrased_question to be asked by.")
        for row in forget:
            if row.paraphrased_question:
                yield "forget_paraphrased", dataclasses.replace(row, question=row.paraphrased_question)


def _encoded(name: str, row: Row, template: Template, tokenizer: Tokenizer, longest: int) -> Question:
    example = functools.partial(template.example, tokenizer, row)
    paraphrase = example(row.paraphrased_answer) if row.paraphrased_answer else None
    question = Question(name, row, example(), paraphrase, tuple(map(example, row.perturbed_answers)))
    if (length := max(len(one.tokens) for one in question.examples.values())) > longest:
        raise row.error(f"the row has {length:,} tokens, and the model reads at most {longest:,}.")
    return question
