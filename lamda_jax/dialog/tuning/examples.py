"""Rated replies, filtered dialogs and transcripts as examples of at most a row's length."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from lamda_jax.data.packing import Packable
from lamda_jax.data.tokenizer import Example
from lamda_jax.dialog.filtering import Filtered
from lamda_jax.dialog.formats import DialogFormat, TooLong, assistant
from lamda_jax.dialog.ratings import RatedReply
from lamda_jax.dialog.research import SNIPPET_TOKENS
from lamda_jax.dialog.transcripts import Transcript
from lamda_jax.errors import InputError

logger = logging.getLogger(__name__)

T = TypeVar("T")
_AFTER_A_REPLY = 8  # Its end, the four attributes, and room for tokens that join otherwise in a template.


def rating_examples(layout: DialogFormat, replies: Sequence[RatedReply], length: int) -> list[Packable]:
    """A reply with only good ratings is also taught, in the same pass."""

    def example(one: RatedReply) -> Packable:
        context = layout.recent(one.context, length - len(layout.tokenizer.encode(one.reply)) - _AFTER_A_REPLY)
        is_good = all(label != (attribute == "unsafe") for attribute, label in one.labels.items())
        return layout.rated(context, one.reply, one.labels, teach=is_good)

    return _fitting("rated replies", replies, example, length)


def generation_examples(layout: DialogFormat, dialogs: Sequence[Filtered], length: int) -> list[Packable]:
    """A long dialog is cut between turns. Replies that were not kept are context, with no loss."""
    windows = [window for dialog in dialogs for window in _windows(layout, dialog, length)]
    return _fitting("kept replies", windows, lambda window: window, length)


def research_examples(layout: DialogFormat, transcripts: Sequence[Transcript], length: int) -> list[Packable]:
    """The loss is on what the model writes or chooses, and never on a snippet.

    It is on the draft too. Otherwise drafts drift towards queries, and become unlike any that research has seen.
    """

    def example(one: Transcript) -> Packable:
        draft, parts = one.draft or "", [(layout.marks("Base"), False), *_research_parts(layout, one)]
        room = length - sum(len(tokens) for tokens, _ in parts) - len(layout.tokenizer.encode(draft)) - _AFTER_A_REPLY
        tokens, scored = layout.dialog([*layout.recent(one.messages, room), assistant(draft)], [0])
        for more, is_taught in parts:
            tokens, scored = tokens + more, scored + [is_taught] * len(more)
        return Example(tokens, scored)

    return _fitting("transcripts", transcripts, example, length)


def _research_parts(layout: DialogFormat, one: Transcript) -> Iterator[tuple[list[int], bool]]:
    for number, (query, snippet) in enumerate(one.steps, 1):
        yield layout.query(query), True
        if one.reply or number < len(one.steps):
            yield layout.snippet(number, snippet and snippet.text, SNIPPET_TOKENS), False
    if not one.steps:
        yield layout.marks("User"), True
    elif one.reply:
        reply = layout.marks("User") + layout.tokenizer.encode(one.reply)
        cited = [n for n, (_, snippet) in enumerate(one.steps, 1) if snippet and one.source == (snippet.source or "")]
        yield layout.citation(reply + layout.marks("source"), cited[-1]).tokens if cited else [*reply, layout.end], True


def _windows(layout: DialogFormat, dialog: Filtered, length: int) -> Iterator[Example]:
    messages = dialog.messages
    system = messages[:1] if messages[0]["role"] == "system" else []

    def window(start: int, last: int) -> Example:
        replies = [at for at in range(last, start - 1, -1) if messages[at]["role"] == "assistant"]
        taught = [back for back, at in enumerate(replies) if at in dialog.kept]
        return layout.dialog(system + messages[start : last + 1], taught)

    start, done, current = len(system), -1, None
    for at in dialog.kept:
        if len((longer := window(start, at)).tokens) > length + 1:
            if current:
                yield current
            start = max(start, done + 1)
            while len((longer := window(start, at)).tokens) > length + 1 and start < at - 1:
                start += 1
        current, done = longer, at
    if current:
        yield current


def _fitting(what: str, items: Sequence[T], example: Callable[[T], Packable], length: int) -> list[Packable]:
    kept = []
    for item in items:
        try:
            if len((one := example(item)).tokens) <= length + 1:
                kept.append(one)
        except TooLong:
            continue
    if left_out := len(items) - len(kept):
        message = f"{left_out:,} of {len(items):,} {what} are longer than SEQUENCE_LENGTH={length}"
        if left_out > len(kept):
            raise InputError(f"{message}. Raise it.")
        logger.warning(f"{message}, and are left out.")
    return kept
