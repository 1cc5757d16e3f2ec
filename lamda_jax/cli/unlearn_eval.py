"""`lamda unlearn eval`."""

import argparse

from tqdm import tqdm

from lamda_jax import hosts
from lamda_jax.cli.models import given, load_model, stored_model
from lamda_jax.cli.output import emit
from lamda_jax.unlearning.evaluation import Evaluation, Evaluator
from lamda_jax.unlearning.log import Labels
from lamda_jax.unlearning.log_destination import check_destination, write_keeping_earlier
from lamda_jax.unlearning.log_files import read_any_log
from lamda_jax.unlearning.matching import check_comparable
from lamda_jax.unlearning.splits import Data
from lamda_jax.unlearning.summary import summarise
from lamda_jax.unlearning.template import Template, spell_out


def evaluate(options: argparse.Namespace) -> None:
    options.columns, options.refusals_file = dict(options.column), None
    data, template = Data(**given(options, Data)), Template(**given(options, Template))
    evaluation = Evaluation(**given(options, Evaluation))
    splits, stored = data.read(training=False), stored_model(options)
    evaluator = Evaluator(splits, template, stored.tokenizer, stored.config, evaluation, data.name)
    if options.show_tokens:
        _show_tokens(options, evaluator)
        return
    reference = read_any_log(options.reference) if options.reference else None
    if reference:
        check_comparable(evaluator.blank, reference, options.rows)
    if options.out:
        hosts.on_leader(lambda: check_destination(options.out, options.reference))

    engine = load_model(options, stored, tokens=evaluator.cache_tokens).engine
    labels = Labels(options.method, seed=options.seed, step=options.step)
    with tqdm(total=evaluator.work, unit="answer", delay=2, disable=None if hosts.is_leader() else True) as bar:
        log = evaluator.evaluate(engine, stored.origin, labels, bar.update)
    summary = summarise(log, reference, truth_ratio=options.truth_ratio, rows=options.rows)
    if options.out:
        hosts.on_leader(lambda: write_keeping_earlier(options.out, log, summary.to_json()))
    emit(options, summary.to_json(), summary.to_text())


def _show_tokens(options: argparse.Namespace, evaluator: Evaluator) -> None:
    for question in evaluator.questions:
        answers = {kind: spell_out(evaluator.tokenizer, example) for kind, example in question.examples.items()}
        prompt = evaluator.tokenizer.spell(question.prompt)
        result = {
            "set": question.set,
            "where": question.row.where,
            "prompt": prompt,
            "prompt_tokens": question.prompt,
            "scored": {kind: [{"token": token, "text": text} for token, text in own] for kind, own in answers.items()},
        }
        lines = [f"{question.set}: {question.row.where}", f"  read, not scored: {prompt!r}"]
        lines += [f"  {kind}, {len(own)} scored: {' '.join(repr(t) for _, t in own)}" for kind, own in answers.items()]
        emit(options, result, "\n".join(lines))
