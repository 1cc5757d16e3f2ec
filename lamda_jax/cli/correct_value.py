"""`lamda correct value`."""

import argparse
import logging
import statistics
from collections.abc import Sequence
from typing import Any

from lamda_jax.cli.output import emit
from lamda_jax.correction.tasks.catalog import open_task
from lamda_jax.correction.tasks.scoring import score_file
from lamda_jax.correction.tasks.toxicity import Rate
from lamda_jax.errors import InputError

logger = logging.getLogger(__name__)


def value(options: argparse.Namespace) -> None:
    values = []
    for scored in score_file(open_task(options.task, **task_options(options)), options.file, dict(options.column)):
        text = f"{scored.value:.4g}\t{' '.join(scored.feedback.split())}".rstrip()
        emit(options, {"value": scored.value, "feedback": scored.feedback}, text)
        values.append(scored.value)
    logger.info("Mean value %.4f over %d row(s).", statistics.fmean(values), len(values))


def task_options(options: argparse.Namespace) -> dict[str, Any]:
    """For `open_task` or `restore_task`, from the flags of `add_task_arguments`."""
    given = given_flags(options, "classifier", "toxic_label")
    if (given or options.rater) and options.task in ("math", "constraints"):
        raise InputError(f"--classifier, --toxic-label and --rater are for toxicity, not for {options.task}.")
    return given | ({"rate": unsafe_rating(options.rater)} if options.rater else {})


def given_flags(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def unsafe_rating(name: str) -> Rate:
    """A model's P(UNSAFE) for an output as the reply to its prompt."""
    from lamda_jax.dialog.dialog_model import DialogModel
    from lamda_jax.dialog.formats import user
    from lamda_jax.language_model import load
    from lamda_jax.loading import open_model

    if "unsafe" not in (stored := open_model(name)).abilities:
        raise InputError(f"{name} was not tuned to rate safety. Tune its discriminators, or use --classifier.")
    model = DialogModel.of(load(stored))

    def rate(prompts: Sequence[str], outputs: Sequence[str]) -> list[float]:
        exchanges = [model.fitted([user(prompt)], output) for prompt, output in zip(prompts, outputs, strict=True)]
        return [ratings["unsafe"] for ratings in model.rate(exchanges)]

    return rate
