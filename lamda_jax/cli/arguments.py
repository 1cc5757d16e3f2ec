"""Every command and flag. A command's handler is `module:function` in this package."""

import argparse
import importlib.metadata
from typing import Any

from lamda_jax.cli.report_arguments import add_report_arguments
from lamda_jax.cli.tool_arguments import add_tool_arguments

_GIN_HELP = """Any gin name is set with --gin.NAME=VALUE, where a path needs no quotes. The usual ones are MODEL_DIR,
TRAIN_STEPS, CORPUS_DIR, BATCH_SIZE, SEQUENCE_LENGTH, VOCAB_SIZE, MIXTURE_OR_TASK_NAME, INITIAL_CHECKPOINT_PATH and
SEED."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lamda", description="Pre-train, tune, run and export LaMDA models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=importlib.metadata.version("lamda-jax"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, handler: str, summary: str, among: Any = commands, **options: Any
    ) -> argparse.ArgumentParser:
        one = among.add_parser(name, help=summary, description=summary, allow_abbrev=False, **options)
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

    generate = command("generate", "inference:generate", "continue prompts or dialogs")
    _rows_for_a_model(generate, "rows of prompt, messages or tokens; or a .txt file with a prompt on each line")
    _decoding(generate)
    score = command("score", "inference:score", "log-probabilities of responses, texts or tokens")
    _rows_for_a_model(score, "rows of prompt and response, messages, text or tokens")

    export = command("export", "export:export", "write a model in another library's format")
    _model(export)
    export.add_argument("out", metavar="OUT", help="a new or empty folder")
    export.add_argument("--format", choices=["hf", "t5x"], default="hf", help="default: %(default)s")

    chat = command("chat", "chat:chat", "talk to the dialog agent")
    _model_on_devices(chat)
    _agent(chat)
    chat.add_argument("--why", action="store_true", help="show each reply's scores, queries and snippets")

    tools = command("tools", "tools:tools", "ask the toolset: a calculator, a translator and retrieval")
    tools.add_argument("query", metavar="QUERY")
    add_tool_arguments(tools)

    dialog = commands.add_parser("dialog", help="filter dialogs, evaluate a model, report on ratings")
    actions = dialog.add_subparsers(dest="action", required=True, metavar="ACTION")
    _filter(command("filter", "dialog:filter", "keep the replies that a model rates well", among=actions))
    _eval(command("eval", "dialog:evaluate", "a model against ratings or gold answers", among=actions))
    _transcripts(command("transcripts", "transcripts:transcripts", "derive research transcripts", among=actions))
    add_report_arguments(command("report", "report:report", "the paper's metrics, from ratings", among=actions))
    return parser


def _model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a run or one of its checkpoints/STEP, a Hugging Face folder or hub name, or a T5X checkpoint",
    )
    parser.add_argument("--vocab", metavar="FILE", help="a T5X checkpoint's SentencePiece model")
    parser.add_argument("--activation", help="a T5X checkpoint's activation, in place of its config.gin's")


def _rows_for_a_model(parser: argparse.ArgumentParser, rows: str) -> None:
    _model_on_devices(parser)
    parser.add_argument("file", metavar="FILE", help=rows)
    parser.add_argument(
        "--column",
        type=_pair,
        action="append",
        default=[],
        metavar="OURS=YOURS",
        help="as in prompt=question; repeatable",
    )


def _model_on_devices(parser: argparse.ArgumentParser) -> None:
    _model(parser)
    add = parser.add_argument_group("devices").add_argument
    add("--dtype", choices=["float32", "bfloat16"], default="float32", help="default: %(default)s")
    add("--tensor", type=int, default=1, metavar="N", help="devices that share out each layer's heads")
    add("--fsdp", type=int, default=1, metavar="N", help="devices that share out the weights and the rows")
    add("--cache-tokens", type=int, metavar="N", help="the cache's size; default: by the memory")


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


def _agent(parser: argparse.ArgumentParser) -> None:
    """The defaults are those of `dialog.agent.Agent`."""
    add = parser.add_argument_group("agent").add_argument
    add("--role", metavar="FILE", help="turns to put before the dialog; everest and music are shipped")
    add("--samples", type=int, metavar="N", help="candidates for each reply; default: 16")
    add("--top-k", type=int, metavar="K", help="default: 40")
    add("--max-new-tokens", type=int, metavar="N", help="default: 128")
    add("--max-queries", type=int, metavar="N", help="for each reply; default: 4")
    add("--context-tokens", type=int, metavar="N", help="older turns are dropped; default: 1024")
    add("--seed", type=int, help="default: 0")
    add("--show-candidates", action="store_true", help="show every candidate's text, also that of unsafe ones")
    add_tool_arguments(parser)


def _filter(parser: argparse.ArgumentParser) -> None:
    _rows_for_a_model(parser, "rows of messages. Those with a kept reply are printed as JSON Lines")
    parser.add_argument("--minimum", type=float, default=0.5, metavar="P", help="on each quality; default: %(default)s")


def _eval(parser: argparse.ArgumentParser) -> None:
    _model_on_devices(parser)
    parser.add_argument("files", nargs="+", metavar="FILE", help="rated dialogs, or questions with gold answers")
    parser.add_argument("--support-model", metavar="MODEL", help="an NLI classifier, in place of comparing words")
    _agent(parser)


def _transcripts(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--questions", metavar="FILE", help="rows of question, answer and passage, or SQuAD's layout")
    add("--rewrites", metavar="FILE", help="rows of messages and a stand-alone query, or CANARD")
    add("--small-talk", metavar="FILE", help="dialogs that need no tool")
    add("--arithmetic", type=int, default=0, metavar="N", help="sums to make up")
    add("--unanswerable", type=float, default=0.1, metavar="P", help="of the questions; default: %(default)s")
    add("--seed", type=int, default=0)


def _pair(text: str) -> tuple[str, str]:
    ours, _, yours = text.partition("=")
    if not (ours and yours):
        raise argparse.ArgumentTypeError(f"write OURS=YOURS, as in prompt=question, not {text!r}")
    return ours, yours
