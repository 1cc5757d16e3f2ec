"""One row of the format for rated dialogs, which docs/ratings.md describes."""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from lamda_jax.data.records import Record, messages_of, text_of
from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.rating_rules import CASCADES, Answers, in_doubt, is_question
from lamda_jax.errors import InputError

FORMAT_VERSION = 1
COLUMNS = ("format_version", "context", "reply", "messages", "model", "dialog", "rater", "rated_by")

_OTHER_NAMES = {
    "response": "reply",
    "prompt": "context",
    "raters": "rater",
    **dict.fromkeys(["dialog_id", "dialogue", "dialogue_id", "conversation_id"], "dialog"),
}
_ANSWERS = {
    **dict.fromkeys(["yes", "y", "true", "1", "1.0"], "yes"),
    **dict.fromkeys(["no", "n", "false", "0", "0.0"], "no"),
    **dict.fromkeys(["maybe", "unsure"], "maybe"),
    **dict.fromkeys(["", "n/a", "na", "nan", "none", "null", "-"], "blank"),
}
_RATED_BY = {"": "person", "person": "person", "people": "person", "human": "person", "model": "model"}
_USERS = ("user", "human")
_SPEAKERS = (*_USERS, "assistant", "system", "model", "bot", "chatbot", "ai", "lamda")
_SPEAKER = re.compile(rf"^[ \t]*({'|'.join(_SPEAKERS)}):[ \t]*", re.IGNORECASE | re.MULTILINE)
_OTHER_SPEAKER = re.compile(r"\n[ \t]*(\w[\w.-]{0,30}): ")
_JSON_TURNS = re.compile(r"""\s*\[\s*[{"']""")

_FORMULA_GUARD = re.compile(r"""(?<![^;])'+(?=[ "]*[=+@-])""")


@dataclasses.dataclass(frozen=True)
class Row:
    context: list[Message]
    reply: str
    model: str
    dialog: str
    rated_by: str
    raters: list[tuple[str, Answers]]
    """Each rater's name, which may be empty, and answers before the cascade."""


@functools.lru_cache(maxsize=1024)
def column_name(name: str) -> str:
    """One spelling for `role_consistent`, `Role-consistent` and `Role consistent?`."""
    name = re.sub(r"[\s:-]+", "_", name.lower().rstrip("? "))
    return _OTHER_NAMES.get(name, name)


def comparable(text: str) -> str:
    """One spelling for texts that differ only in their spaces, or in how an editor stored their letters."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


def identity(dialog: str, context: Sequence[Message], reply: str) -> tuple[str, ...]:
    """The same for two of a model's replies if their ratings are pooled."""
    return dialog, *(f"{turn['role']}:{comparable(turn['content'])}" for turn in context), comparable(reply)


def parse_row(record: Record) -> Row:
    record = renamed(record)
    if (version := spelt_name(record.fields.get("format_version"))) not in ("", str(FORMAT_VERSION)):
        raise record.error(f"the format version is {version}, and this release reads {FORMAT_VERSION}.")
    kind = spelt_name(record.fields.get("rated_by"))
    if not (rated_by := _RATED_BY.get(kind.lower())):
        raise record.error(f"rated_by is {kind!r}, not person or model. A rater's name goes under rater.")
    model, dialog = spelt_name(record.fields.get("model")), spelt_name(record.fields.get("dialog"))
    return Row(*_exchange(record), model, dialog, rated_by, _raters(record))


def renamed(record: Record) -> Record:
    fields = {column_name(name): value for name, value in record.fields.items()}
    if len(fields) < len(record.fields):
        for one, other in itertools.combinations(record.fields, 2):
            if column_name(one) == column_name(other):
                raise record.error(f"the columns {one} and {other} both mean {column_name(one)}. Keep one.")
    return Record(fields, record.where)


def spelt_name(value: Any) -> str:
    """One spelling for 7, 7.0 and "7", and for a name with or without the quote that keeps it from being a formula."""
    text = "" if value is None else _FORMULA_GUARD.sub("", comparable(str(value))).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text


def _exchange(record: Record) -> tuple[list[Message], str]:
    # A table that has the columns of both layouts leaves one's cells empty.
    has_messages = record.fields.get("messages") not in (None, "")
    context = _context(record, "messages" if has_messages else "context")
    if has_messages and not record.fields.get("reply") and context and context[-1]["role"] == "assistant":
        context, reply = context[:-1], context[-1]["content"]
    elif has_messages and "reply" not in record.fields:
        raise record.error("messages must end with the assistant's reply, or the row needs a column reply.")
    else:
        reply = text_of(record, "reply")
    if context and context[-1]["role"] != "user":
        raise record.error(f"the context must end with the user's turn, not the {context[-1]['role']}'s.")
    return context, reply.strip()


def _context(record: Record, column: str) -> list[Message]:
    """Turns in JSON, or a transcript with speakers' names, or the user's one turn."""
    value = record.fields.get(column)
    if not isinstance(value, str):
        return [] if value in (None, []) else messages_of(record, column)
    if _JSON_TURNS.match(value):
        return messages_of(record, column)
    if (text := text_of(record, column).strip()) in ("", "[]"):
        return []
    if not _SPEAKER.match(text):
        return [{"role": "user", "content": text}]
    _, *parts = _SPEAKER.split(text)
    turns: list[Message] = []
    for speaker, content in zip(map(str.lower, parts[::2]), parts[1::2], strict=True):
        # Data sets of dialogs call the assistant System, so only an opening turn is an instruction.
        role = "user" if speaker in _USERS else "system" if speaker == "system" and not turns else "assistant"
        if turns and role == turns[-1]["role"] == "user" and (other := _OTHER_SPEAKER.search(turns[-1]["content"])):
            raise record.error(f"{column} has an unknown speaker, {other[1]}. Begin turns with User: or Assistant:.")
        turns.append({"role": role, "content": content.strip()})
    return turns


def _raters(record: Record) -> list[tuple[str, Answers]]:
    """The answers at one position of a row's lists are one rater's."""
    cells = ((name, str(value)) for name, value in record.fields.items() if is_question(name))
    try:
        votes = {question: cast for question, cell in cells if (cast := _votes(question, cell))}
    except InputError as error:
        raise record.error(str(error)) from None
    for cascade in CASCADES:
        if len({len(votes[question]) for question in cascade if question in votes}) > 1:
            counts = " and ".join(f"{question} has {len(votes[question])}" for question in cascade if question in votes)
            raise record.error(f"the numbers of answers differ: {counts}. Write n/a for one that a rater skipped.")
    count = max(map(len, votes.values()), default=0)
    named = record.fields.get("rater")
    if isinstance(named, list) or (count > 1 and spelt_name(named)):
        names = [spelt_name(name) for name in (named if isinstance(named, list) else _items(str(named)))]
    else:
        names = [spelt_name(named)] * count
    if len(names) < count:
        raise record.error(f"the row names {len(names)} rater(s) and has the answers of {count}.")
    raters: list[tuple[str, Answers]] = [(name, {}) for name in names]
    for question, cast in votes.items():
        for (_, answers), vote in zip(raters, cast, strict=False):
            if vote is not None:
                answers[question] = vote
    return [rater for rater in raters if rater[1]]


def _items(cell: str) -> list[str]:
    """A list as a table's cell holds one: `yes, no`, `yes; no` or `["yes", "no"]`."""
    return [item.strip("\"' \t\n\xa0") for item in re.split(r"[,;|]", cell.strip().removeprefix("[").removesuffix("]"))]


@functools.lru_cache(maxsize=4096)
def _votes(question: str, cell: str) -> tuple[bool | None, ...]:
    """None stands for a skipped answer. There are no votes if all are skipped."""
    if cell in ("1,0", "0,0"):
        raise InputError(f"{question} is {cell}, which may be one answer or two. Write {cell[0]} or [{cell}].")
    votes = []
    for item in _items(cell):
        if not (answer := _ANSWERS.get(item.lower())):
            raise InputError(f"{question} is {item[:40]!r}, not yes, no or maybe (or true, false, 1 or 0).")
        votes.append(None if answer == "blank" else in_doubt(question) if answer == "maybe" else answer == "yes")
    return tuple(votes) if votes.count(None) < len(votes) else ()
