"""Every command, and the flags of those that belong to no one paper."""

import argparse
import importlib.metadata

from lamda_jax.cli.correct_arguments import add_correct_commands
from lamda_jax.cli.dialog_arguments import add_dialog_commands
from lamda_jax.cli.flags import add_command, add_gin, add_hosts, add_model, add_rows_for_a_model
from lamda_jax.cli.plan_arguments import add_plan_command
from lamda_jax.cli.serve_arguments import add_serve_command
from lamda_jax.cli.unlearn_arguments import add_unlearn_commands


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lamda", description="Pre-train, tune, run and export LaMDA models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("lamda-jax"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    demo = add_command(commands, "demo", "training:demo", "run every stage on a small built-in corpus")
    demo.add_argument("--out", default="runs/demo", metavar="DIR", help="default: %(default)s")

    add_gin(add_command(commands, "prepare", "training:prepare", "make a run's vocabulary and token store"))
    add_gin(add_command(commands, "train", "training:train", "train a run, or resume it; prepares what is missing"))
    add_plan_command(commands)

    generate = add_command(commands, "generate", "inference:generate", "continue prompts or dialogs")
    add_rows_for_a_model(generate, "rows of prompt, messages or tokens; or a .txt file with a prompt on each line")
    _decoding(generate)
    score = add_command(commands, "score", "inference:score", "log-probabilities of responses, texts or tokens")
    add_rows_for_a_model(score, "rows of prompt and response, messages, text or tokens")

    export = add_command(commands, "export", "export:export", "write a model in another library's format")
    add_model(export)
    export.add_argument("out", metavar="OUT", help="a new or empty folder")
    export.add_argument("--format", choices=["hf", "t5x"], default="hf", help="default: %(default)s")

    doctor = add_command(commands, "doctor", "doctor:doctor", "check the devices, the kernels and the storage")
    doctor.add_argument("--store", metavar="DIR", help="a token store to time shuffled reads from; it is only read")
    add_hosts(doctor)

    add_dialog_commands(commands)
    add_serve_command(commands)
    add_correct_commands(commands)
    add_unlearn_commands(commands)
    return parser


def _decoding(parser: argparse.ArgumentParser) -> None:
    """The defaults are those of `language_model.Decoding`."""
    add = parser.add_argument_group("decoding", "By default, one sample from the whole distribution.").add_argument
    add("--samples", type=int, metavar="N", help="outputs for each row")
    add("--temperature", type=float, metavar="T", help="0 is greedy")
    add("--top-k", type=int, metavar="K")
    add("--top-p", type=float, metavar="P")
    add("--greedy", action="store_true")
    add("--beams", type=int, metavar="N")
    add("--max-new-tokens", type=int, metavar="N", help="default: 128")
    add("--stop", action="append", metavar="TEXT", help="end an output here; repeatable")
    add(
        "--stop-token",
        dest="stop_tokens",
        type=int,
        action="append",
        metavar="ID",
        help="in place of the model's end tokens; repeatable",
    )
    add("--seed", type=int, help="default: 0")
    add("--stream", action="store_true", help="print text as it is generated, a row at a time")
