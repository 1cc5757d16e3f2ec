"""Every command and flag. A command's handler is `module:function` in this package."""

import argparse
import importlib.metadata
from typing import Any

_GIN_HELP = """Any gin name is set with --gin.NAME=VALUE, where a path needs no quotes. The usual ones are MODEL_DIR,
TRAIN_STEPS, CORPUS_DIR, BATCH_SIZE, SEQUENCE_LENGTH, VOCAB_SIZE, MIXTURE_OR_TASK_NAME, INITIAL_CHECKPOINT_PATH and
SEED."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lamda", description="Pre-train, tune, run and export LaMDA models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("lamda-jax"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, handler: str, summary: str, **options: Any) -> argparse.ArgumentParser:
        one = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False, **options)
        one.set_defaults(handler=handler)
        one.add_argument("--json", action="store_true", help="print results as JSON, a line for each")
        one.add_argument(
            "--import",
            dest="imports",
            action="append",
            default=[],
            metavar="FILE_OR_MODULE",
            help="load your own code first",
        )
        return one

    demo = command("demo", "training:demo", "run every stage on a small built-in corpus")
    demo.add_argument("--out", default="runs/demo", metavar="DIR", help="default: %(default)s")

    for name, summary in (
        ("prepare", "make a run's vocabulary and token store"),
        ("train", "train a run, or resume it; prepares what is missing"),
    ):
        one = command(name, f"training:{name}", summary, epilog=_GIN_HELP)
        one.add_argument(
            "--gin_file",
            "--gin-file",
            action="append",
            default=[],
            metavar="FILE",
            help="repeatable; shipped files, such as gin_configs/models/small.gin, resolve from any folder",
        )

    export = command("export", "export:export", "write a model in another library's format")
    _model(export)
    export.add_argument("out", metavar="OUT", help="a new or empty folder")
    export.add_argument("--format", choices=["hf", "t5x"], default="hf", help="default: %(default)s")
    return parser


def _model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a run or one of its checkpoints/STEP, a Hugging Face folder or hub name, or a T5X checkpoint",
    )
    parser.add_argument("--vocab", metavar="FILE", help="a T5X checkpoint's SentencePiece model")
    parser.add_argument("--activation", help="a T5X checkpoint's activation, in place of its config.gin's")
