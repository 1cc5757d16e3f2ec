"""`lamda chat`."""

import argparse
import logging
import re
import sys
from collections.abc import Iterator

from lamda_jax import hosts
from lamda_jax.cli.dialog import agent_from
from lamda_jax.cli.output import emit
from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.agent import Agent, Turn
from lamda_jax.dialog.formats import assistant, user
from lamda_jax.dialog.ranking import CONTROL_CHARACTERS
from lamda_jax.errors import InputError

logger = logging.getLogger(__name__)

COMMANDS = {
    "/why": "show the last reply's scores, queries and snippets",
    "/undo": "take back the last exchange",
    "/history": "show the dialog",
    "/reset": "begin a new dialog",
    "/help": "list these",
    "/quit": "leave, as Ctrl-D does",
}


def chat(options: argparse.Namespace) -> None:
    agent = agent_from(options)
    logger.info(agent.describe() + " /help lists the commands." * sys.stdin.isatty())
    conversation, lines, is_typed = _Conversation(agent, options), _lines(), hosts.on_leader(sys.stdin.isatty)
    while (line := hosts.on_leader(lambda: next(lines, "/quit"))) != "/quit":
        try:
            conversation.take(line)
        except (InputError, KeyboardInterrupt) as error:
            if not is_typed:
                raise
            logger.info(f"Not sent: {error}" if str(error) else "Stopped.")


class _Conversation:
    def __init__(self, agent: Agent, options: argparse.Namespace):
        self.agent, self.options, self.exchanges = agent, options, list[tuple[str, Turn]]()

    @property
    def messages(self) -> list[Message]:
        return [one for said, turn in self.exchanges for one in (user(said), assistant(turn.text))]

    def take(self, line: str) -> None:
        match line:
            case "/why":
                self._explain()
            case "/undo":
                del self.exchanges[-1:]
            case "/reset":
                self.exchanges.clear()
            case "/history":
                _show(f"{one['role']}: {one['content']}" for one in self.messages)
            case _ if re.fullmatch(r"/[a-z]+", line):
                _show(f"{name:9} {meaning}" for name, meaning in COMMANDS.items())
            case _:
                self._reply(line)

    def _reply(self, line: str) -> None:
        turn = self.agent.reply([*self.messages, user(line)])
        self.exchanges.append((line, turn))
        text = f"{turn.text} [{turn.source}]" if turn.source else turn.text
        emit(self.options, turn.to_json(self.options.show_candidates), text)
        if (self.options.why or self.options.show_candidates) and not self.options.json:
            self._explain()

    def _explain(self) -> None:
        _show(
            _explanation(self.exchanges[-1][1], self.options.show_candidates) if self.exchanges else ["No reply yet."]
        )


def _explanation(turn: Turn, show_dropped: bool) -> Iterator[str]:
    view = turn.to_json(show_dropped)
    yield f"  mode: {turn.mode}"
    for query, snippet in turn.steps:
        yield f"  query: {query}"
        yield f"    {snippet.text}" + f" [{snippet.source}]" * bool(snippet.source) if snippet else "    (no result)"
    if turn.candidates:
        names = ["score", *turn.candidates[0].ratings]
        yield "  " + "  ".join(f"{name:>6}" for name in names) + "  (the model's own)"
        for one in view["candidates"]:
            values = {"score": one["score"], **one["ratings"]}
            numbers = "  ".join(f"{values[name]:{max(len(name), 6)}.2f}" for name in names)
            marks = "".join(f"({name}) " for name in ("corrected", "dropped") if one[name])
            yield f"  {numbers}  {marks}{' '.join((one['text'] or '').split())}"
    for step in view["corrections"]:
        yield "  corrected: " + " -> ".join(" ".join((step[name] or "(hidden)").split()) for name in ("draft", "text"))


def _show(lines: Iterator[str] | list[str]) -> None:
    logger.info(CONTROL_CHARACTERS.sub("", "\n".join(lines)))


def _lines() -> Iterator[str]:
    """What is typed, with editing and history, or else each line of the input. Nothing is saved."""
    if not sys.stdin.isatty():
        texts = (line.decode("utf-8-sig", "replace").strip() for line in sys.stdin.buffer)
        yield from filter(None, texts)
        return
    from prompt_toolkit import PromptSession
    from prompt_toolkit.output import create_output

    prompt: PromptSession[str] = PromptSession("> ", output=create_output(always_prefer_tty=True))
    while True:
        try:
            if line := prompt.prompt().strip():
                yield line
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
