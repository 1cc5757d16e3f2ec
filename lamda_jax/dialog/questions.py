"""Questions with gold answers and passages, as rows or in SQuAD's layout."""

import contextlib
import dataclasses
import json
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from etils import epath

from lamda_jax.data.examples import has, one_of
from lamda_jax.data.records import Record, messages_of, read_records, text_of
from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.tools.terms import IDEOGRAPHS, RUN_ON_LETTERS, SYLLABLES
from lamda_jax.errors import InputError

COLUMNS = ("answer", "answers", "needs_tool", "paragraphs")
"""A row with one of these is a question, and not a rated reply."""
_YES_OR_NO = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_NUMBER = r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?!\w)"
_UNSPACED = re.compile(f"[{IDEOGRAPHS}{SYLLABLES}{RUN_ON_LETTERS}]")


@dataclasses.dataclass(frozen=True)
class Question:
    messages: list[Message]
    answers: list[str]
    """Any of them is right."""
    where: str
    source: str | None = None
    passage: str | None = None
    needs_tool: bool | None = None

    def is_answered_by(self, reply: str) -> bool:
        """Whether the reply holds an answer's words in order."""
        said = f" {' '.join(words(reply))} "
        return any(f" {' '.join(answer)} " in said for answer in map(words, self.answers) if answer)


def words(text: str) -> list[str]:
    """As SQuAD compares answers, but a number keeps its sign and its point. Without spaces, a letter is a word."""
    spaced = _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFC", text).casefold())
    pieces = (piece.replace(",", "") for piece in re.findall(rf"{_NUMBER}|[^\W_]+", spaced))
    found = (piece.rstrip("0").rstrip(".") if "." in piece else piece for piece in pieces)  # 12.0 is 12.
    return [word for word in found if word not in ("a", "an", "the")]


def read_questions(location: epath.PathLike) -> list[Question]:
    questions, columns = [], set[str]()
    for record in read_records(location):
        columns.update(record.fields)
        questions += [_question(row) for row in (_squad_rows(record) if has(record, "paragraphs") else [record])]
    if not questions:
        raise InputError(f"{location} has no questions.")
    if columns.isdisjoint(COLUMNS):
        raise InputError(
            f"{location} has no column answer, answers or needs_tool. It has: {', '.join(sorted(columns))}."
        )
    return questions


def _squad_rows(article: Record) -> Iterator[Record]:
    """A passage's source is its article's title and its number there."""
    try:
        for number, paragraph in enumerate(article.fields["paragraphs"], 1):
            shared = {"passage": paragraph["context"], "source": f"{article.field('title')}#{number}"}
            for row in paragraph["qas"]:
                yield Record(shared | {"question": row["question"], "answers": row["answers"]}, article.where)
    except (KeyError, TypeError):
        raise article.error("paragraphs must each have a context, and qas with a question and answers.") from None


def _question(record: Record) -> Question:
    column = one_of(record, ("messages",), ("question",), ("prompt",))
    messages = messages_of(record) if column == "messages" else [Message(role="user", content=text_of(record, column))]
    if messages[-1]["role"] != "user":
        raise record.error("the dialog must end with the user's turn.")
    if not messages[-1]["content"].strip():
        raise record.error("the question is empty.")
    source, passage = (
        next((text_of(record, name) for name in names if record.fields.get(name)), None)
        for names in (("source", "url", "title"), ("passage", "context"))
    )
    spelt = str(record.fields["needs_tool"]).strip().lower() if has(record, "needs_tool") else ""
    if spelt and spelt not in _YES_OR_NO:
        raise record.error(f"needs_tool must be yes or no, not {spelt!r}.")
    gold = record.fields.get("answers" if has(record, "answers") else "answer")
    if isinstance(gold, str) and gold.startswith(("[", "{")):  # A table's cell.
        with contextlib.suppress(ValueError, RecursionError):
            gold = json.loads(gold)
    return Question(messages, _answers(gold, record), record.where, source, passage, _YES_OR_NO.get(spelt))


def _answers(value: Any, record: Record) -> list[str]:
    match value:
        case None | "":
            return []
        case str() | int() | float():
            return [str(value)]
        case list():
            return [answer for item in value for answer in _answers(item, record)]
        case {"text": text}:
            return _answers(text, record)
    raise record.error("an answer is text, a number, or a list of those.")
