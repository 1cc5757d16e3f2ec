"""The flags of `lamda correct`."""

import argparse
from typing import Any

from lamda_jax.cli.correct_value_arguments import add_task_arguments, add_value_arguments
from lamda_jax.cli.flags import add_command, add_gin, add_group, add_rows_for_a_model

_TRAIN_HELP = """gin_configs/runs/correct.gin is read first. Any gin name is set with --gin.NAME=VALUE, usually
TASK, DATA_PATH, MODEL_DIR, GENERATOR or DRAFTS_PATH, INITIAL_CHECKPOINT_PATH, SAMPLES, ROUNDS, TRAIN_STEPS and SEED."""


def add_correct_commands(commands: Any) -> None:
    actions = add_group(commands, "correct", "learn a corrector for any generator, apply it, measure it")
    train = add_command(actions, "train", "correct:train", "learn a corrector, or resume learning one")
    add_gin(train)
    _task(train)
    train.epilog = _TRAIN_HELP
    _inference(add_command(actions, "run", "correct:run", "draft and correct, and print each trajectory"))
    _eval(add_command(actions, "eval", "correct:evaluate", "measure a corrector beside its baselines"))
    add_value_arguments(add_command(actions, "value", "correct_value:value", "score the outputs in a file"))


def _task(parser: argparse.ArgumentParser) -> None:
    add_task_arguments(parser)
    add = parser.add_argument_group("hints", "For math: feedback from another model.").add_argument
    add("--hints", metavar="MODEL", help="a model, or with --hints-endpoint its name there")
    add("--hints-endpoint", metavar="URL", help="an OpenAI-compatible API")
    add("--hints-key-variable", metavar="NAME", help="for its key, if the drafts come from another server")

    add = parser.add_argument_group("APIs", "For the generator's endpoint and the hints' alike.").add_argument
    add("--key-variable", metavar="NAME", help="the environment variable that holds the API's key")
    add("--max-calls", type=int, metavar="N", help="to each; default: 10,000")
    add("--concurrency", type=int, metavar="N", help="default: 8")


def _inference(parser: argparse.ArgumentParser) -> None:
    add_rows_for_a_model(parser, "the inputs, as the corrector's task reads them")
    _task(parser)
    drafts = parser.add_argument_group(
        "drafts", "By default, FILE's own if it has any; else the corrector's generator's."
    )
    add = drafts.add_mutually_exclusive_group().add_argument
    add("--generator", metavar="MODEL", help="a model, or with --endpoint its name there")
    add("--drafts", metavar="FILE", help="rows of an input and its output or outputs")
    add = drafts.add_argument
    add("--as-dialog", action=argparse.BooleanOptionalAction, help="ask a model through its chat template")
    add("--endpoint", metavar="URL", help="an OpenAI-compatible API")

    add = parser.add_argument_group("correcting", "The defaults are the task's.").add_argument
    add("--corrections", type=int, metavar="T", help="at most")
    add("--target", type=float, metavar="VALUE", help="stop correcting at this value")
    add("--samples", type=int, metavar="N", help="drafts for each input; run takes 1, or all of a file's")
    add("--max-new-tokens", type=int, metavar="N")
    add("--beams", type=int, metavar="N", help="search, with 1 for greedy")
    add("--no-feedback", action="store_true")
    add("--oracle", action="store_true", help="let inference use gold answers; results are labelled so")
    add("--seed", type=int, default=0)


def _eval(parser: argparse.ArgumentParser) -> None:
    _inference(parser)
    add = parser.add_argument_group("evaluation").add_argument
    add("--seeds", type=int, default=3, metavar="N", help="runs, if decoding samples; default: %(default)s")
    add("--replica", action="append", default=[], metavar="MODEL", help="trained with another SEED; repeatable")
    add("--tuned", metavar="MODEL", help="the tuned generator; default: the one trained beside the corrector")
    add("--no-best-of-n", action="store_true")
    add("--perplexity-model", metavar="MODEL", help="default: the generator, if it is a model")
    add("--train", action="append", default=[], metavar="FILE", help="more inputs to leave out; repeatable")
    add("--plot", metavar="FILE", help="a .png, .svg or .pdf")
