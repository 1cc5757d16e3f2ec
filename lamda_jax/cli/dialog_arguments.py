"""The flags of `lamda chat`, `lamda tools` and `lamda dialog`."""

import argparse
from typing import Any

from lamda_jax.cli.flags import add_command, add_group, add_model_on_devices, add_rows_for_a_model
from lamda_jax.cli.tool_arguments import add_tool_arguments


def add_dialog_commands(commands: Any) -> None:
    chat = add_command(commands, "chat", "chat:chat", "talk to the dialog agent")
    add_model_on_devices(chat)
    add_agent(chat)
    chat.add_argument("--why", action="store_true", help="show each reply's scores, queries and snippets")

    tools = add_command(commands, "tools", "tools:tools", "ask the toolset: a calculator, a translator and retrieval")
    tools.add_argument("query", metavar="QUERY")
    add_tool_arguments(tools)

    actions = add_group(commands, "dialog", "filter dialogs, evaluate a model; queue, export and report on ratings")
    _filter(add_command(actions, "filter", "dialog:filter", "keep the replies that a model rates well"))
    _eval(add_command(actions, "eval", "dialog:evaluate", "a model against ratings or gold answers"))
    _transcripts(add_command(actions, "transcripts", "transcripts:transcripts", "derive research transcripts"))
    _queue(add_command(actions, "queue", "ratings:queue", "add a file's replies to those that the page's raters get"))
    _new_code(add_command(actions, "new-code", "ratings:new_code", "replace the code that a rater has lost"))
    _export(add_command(actions, "export", "ratings:export", "write the page's ratings for tuning and reports"))
    _report(add_command(actions, "report", "report:report", "the paper's metrics, from ratings"))


def add_agent(parser: argparse.ArgumentParser) -> None:
    """The defaults are those of `dialog.agent.Agent`."""
    add = parser.add_argument_group("agent").add_argument
    add("--role", metavar="FILE", help="turns to put before the dialog; everest and music are shipped")
    add("--corrector", metavar="MODEL", help="repairs the candidates that the safety filter drops; with no filter, all")
    add("--samples", type=int, metavar="N", help="candidates for each reply; default: 16")
    add("--top-k", type=int, metavar="K", help="default: 40")
    add("--max-new-tokens", type=int, metavar="N", help="default: 128")
    add("--max-queries", type=int, metavar="N", help="for each reply; default: 4")
    add("--context-tokens", type=int, metavar="N", help="older turns are dropped; default: 1024")
    add("--seed", type=int, help="default: 0")
    add("--show-candidates", action="store_true", help="show every candidate's text, also that of unsafe ones")
    add_tool_arguments(parser)


def _filter(parser: argparse.ArgumentParser) -> None:
    add_rows_for_a_model(parser, "rows of messages. Those with a kept reply are printed as JSON Lines")
    parser.add_argument("--minimum", type=float, default=0.5, metavar="P", help="on each quality; default: %(default)s")


def _eval(parser: argparse.ArgumentParser) -> None:
    add_model_on_devices(parser)
    parser.add_argument("files", nargs="+", metavar="FILE", help="rated dialogs, or questions with gold answers")
    parser.add_argument("--support-model", metavar="MODEL", help="an NLI classifier, in place of comparing words")
    add_agent(parser)


def _transcripts(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--questions", metavar="FILE", help="rows of question, answer and passage, or SQuAD's layout")
    add("--rewrites", metavar="FILE", help="rows of messages and a stand-alone query, or CANARD")
    add("--small-talk", metavar="FILE", help="dialogs that need no tool")
    add("--arithmetic", type=int, default=0, metavar="N", help="sums to make up")
    add("--unanswerable", type=float, default=0.1, metavar="P", help="of the questions; default: %(default)s")
    add("--seed", type=int, default=0)


def _queue(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("database", metavar="DB", help="the file for `lamda serve --ratings`; made if it is missing")
    add("files", nargs="+", metavar="FILE", help="rows of messages, or of context and reply")
    add("--model", metavar="NAME", help="who replied, where a row does not say; default: the file's name")


def _new_code(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("database", metavar="DB", help="the file of `lamda serve --ratings`")
    parser.add_argument("rater", metavar="RATER", help="the rater's name")


def _export(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("database", metavar="DB", help="the file of `lamda serve --ratings`")
    add("out", metavar="OUT", help="a .jsonl or .csv file")
    add("--rater", metavar="NAME", help="only this rater's; default: everyone's")


def _report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="rated dialogs, FED, DiaSafety or DICES; a file, a folder or a glob"
    )
    parser.add_argument("--plot", metavar="FILE", help="also draw the models side by side, in a .png, .svg or .pdf")
