"""Replies from files, to be rated like those of the page's chats."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence

from etils import epath

from lamda_jax.data.records import Record, messages_of, read_records
from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.formats import assistant, with_role
from lamda_jax.dialog.rating_rows import identity, parse_row, renamed
from lamda_jax.dialog.rating_sets import from_public_set
from lamda_jax.dialog.rating_store import Reply
from lamda_jax.errors import InputError

MOST_TURNS = 200
"""Each reply is stored with the turns before it, so a dialog takes room by the square of its length."""


def read_replies(location: epath.PathLike, model: str | None = None) -> list[Reply]:
    """Every reply of a row of `messages`, and the one reply of a row that has a column `reply` or has ratings."""
    replies: list[Reply] = []
    for record in read_records(location):
        public = from_public_set(record)
        for row in [record] if public is None else public:
            replies += _replies(renamed(row), model or os.fspath(location))
    if not replies:
        raise InputError(f"{location} has no replies to rate.")
    return replies


def _replies(record: Record, model: str) -> Iterator[Reply]:
    if is_dialog := bool(record.fields.get("messages")) and not record.fields.get("reply"):
        if not (places := _places_of_replies(given := messages_of(record))):
            return
        record = record._replace(fields=record.fields | {"messages": given[: places[-1] + 1]})
    elif not ("messages" in record.fields or record.fields.keys() >= {"context", "reply"}):
        raise record.error(f"the row needs messages, or a context and a reply. It has: {', '.join(record.fields)}.")
    row = parse_row(record)
    role, turns = with_role([*row.context, assistant(row.reply)], ())
    if len(turns) > MOST_TURNS:
        raise record.error(f"the dialog has {len(turns):,} turns, and one to be rated has at most {MOST_TURNS}.")
    if is_dialog and not row.raters:
        digest = hashlib.sha256(json.dumps(identity("", row.context, row.reply)).encode()).hexdigest()
        dialog = row.dialog or f"dialog-{digest[:12]}"
        places = _places_of_replies(turns)
    else:
        dialog, places = row.dialog, [len(turns) - 1]
    for at in places:
        if text := turns[at]["content"].strip():
            yield Reply(row.model or model, dialog, role, turns[:at], text)


def _places_of_replies(turns: Sequence[Message]) -> list[int]:
    return [at for at in range(1, len(turns)) if (turns[at - 1]["role"], turns[at]["role"]) == ("user", "assistant")]
