"""Rows of prompts, responses, text or dialogs, as tokens."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from typing import Any

from lamda_jax.data.cells import unpacked
from lamda_jax.data.records import Record, messages_of, text_of
from lamda_jax.data.tokenizer import Example, Message, Tokenizer, scoring_last
from lamda_jax.errors import InputError

Row = str | Mapping[str, Any] | Record


def as_records(rows: Iterable[Row], text_as: str) -> list[Record]:
    """Rows that a Python caller gave, named by their index. A string is the column `text_as`."""

    def record(row: Row, where: str) -> Record:
        if isinstance(row, Record):
            return row
        if not isinstance(row, str | Mapping):
            raise InputError(f"{where}: a row is a string or a mapping, not {type(row).__name__}.")
        return Record({text_as: row} if isinstance(row, str) else dict(row), where)

    return [record(row, f"rows[{index}]") for index, row in enumerate(rows)]


def has(record: Record, column: str) -> bool:
    """Null is no value, nor is pandas' NaN, nor a table's empty cell in the place of a list."""
    value = record.fields.get(column)
    if isinstance(value, str):
        return bool(value) or column not in ("messages", "tokens")
    return value is not None and not (isinstance(value, float) and math.isnan(value))


def _is_filled(record: Record, column: str) -> bool:
    """In a table of several kinds of row, the columns of the other kinds are empty cells."""
    return has(record, column) and not (isinstance(value := record.fields[column], str) and not value)


def prompt_tokens(record: Record, tokenizer: Tokenizer | None, vocab_size: int) -> list[int]:
    """What to continue: `messages` up to the assistant's next turn, or `prompt` (or `text`), or `tokens`."""
    column = one_of(record, ("messages", "prompt"), ("text", "tokens"))
    if column == "tokens":
        return _given_tokens(record, vocab_size)
    with _encoding(record, tokenizer) as encoder:
        if column == "messages":
            return encoder.encode_dialog(messages_of(record), open_reply=True).tokens
        return encoder.encode_prompt(text_of(record, column))


def scored_example(record: Record, tokenizer: Tokenizer | None, vocab_size: int) -> Example:
    """Scores a `response` after `prompt`; a dialog's last reply with its end of turn; all of `text` or `tokens`."""
    column = one_of(record, ("messages", "prompt", "tokens"), ("text",))
    if column in ("tokens", "text") and _is_filled(record, "response"):
        raise record.error(f"a response follows a prompt or messages, and the row has {column} instead.")
    if column == "tokens":
        tokens = _given_tokens(record, vocab_size)
        return scoring_last(tokens[:1], tokens[1:])
    with _encoding(record, tokenizer) as encoder:
        if column == "messages":
            messages = dialog_of(record)
            tokens, scored = encoder.encode_dialog(messages)
            asked = len(encoder.encode_dialog(messages[:-1], open_reply=True).tokens)
            return Example(tokens, [False] * asked + scored[asked:])
        if column == "prompt":
            return encoder.encode_pair(text_of(record, "prompt"), text_of(record, "response"))
        return encoder.encode_pair("", text_of(record))


def dialog_of(record: Record, drop_unanswered: bool = False) -> list[Message]:
    """`messages`, with `response` as one more turn if the row has one. The last turn is the assistant's."""
    messages = messages_of(record)
    if (_is_filled if messages[-1]["role"] == "assistant" else has)(record, "response"):
        messages = [*messages, Message(role="assistant", content=text_of(record, "response"))]
    while drop_unanswered and len(messages) > 1 and messages[-1]["role"] != "assistant":
        messages.pop()
    if messages[-1]["role"] != "assistant":
        raise record.error("the dialog must end with the assistant's reply, or the row must have a response.")
    return messages


def one_of(record: Record, *choices: Sequence[str]) -> str:
    """The one column that the row has, from the first of `choices` of which it has any."""
    known = [column for columns in choices for column in columns]
    given = [column for column in known if _is_filled(record, column)]
    if not given or (_is_filled(record, "response") and "messages" not in given):  # An empty text is meant.
        given = [column for column in known if has(record, column)]
    for columns in choices:
        found = [column for column in columns if column in given]
        if found == ["messages", "prompt"] and _prompt_is_in_messages(record):
            return "messages"
        if len(found) > 1:
            raise record.error(f"the row has both {found[0]} and {found[1]}. Keep the one that is meant.")
        if found:
            return found[0]
    present = ", ".join(column + " (null)" * (not has(record, column)) for column in record.fields)
    raise record.error(
        f"the row needs one of the columns {', '.join(known)}. It has: {present or 'none'}. "
        "Map other names with --column, or when tuning with COLUMNS."
    )


def _prompt_is_in_messages(record: Record) -> bool:
    """Public chat data sets often repeat a dialog's first question in a column of its own."""
    prompt = record.fields["prompt"]
    return prompt == record.fields["messages"] or any(prompt == turn["content"] for turn in messages_of(record))


def _given_tokens(record: Record, vocab_size: int) -> list[int]:
    tokens = unpacked(record.fields["tokens"])
    if isinstance(tokens, str | Mapping) or not isinstance(tokens, Iterable) or not (tokens := list(tokens)):
        raise record.error("tokens must be a list of one or more ids.")
    for token in tokens:
        if isinstance(token, bool) or not isinstance(token, Real) or token < 0 or not token < vocab_size or token % 1:
            raise record.error(f"{token!r} is not a token: this model's are whole numbers from 0 to {vocab_size - 1}.")
    return [int(token) for token in tokens]


@contextmanager
def _encoding(record: Record, tokenizer: Tokenizer | None) -> Iterator[Tokenizer]:
    if tokenizer is None:
        raise record.error("this T5X checkpoint has no vocabulary to read text with. Name one with --vocab.")
    with naming(record):
        yield tokenizer


@contextmanager
def naming(record: Record) -> Iterator[None]:
    """Puts the row in front of a tokenizer's errors."""
    try:
        yield
    except InputError as error:
        raise (error if str(error).startswith(record.where) else record.error(str(error))) from None
