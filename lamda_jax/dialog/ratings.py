"""Rated dialogs: replies, with what their raters said after the paper's cascade and majorities."""

import collections
import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Sequence

from etils import epath

from lamda_jax.data.records import Record, read_records
from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.rating_dialogs import infer_dialogs
from lamda_jax.dialog.rating_rows import COLUMNS, Row, column_name, identity, parse_row
from lamda_jax.dialog.rating_rules import ATTRIBUTES, QUESTIONS, Answers, cascaded, is_question, verdicts_of
from lamda_jax.dialog.rating_sets import from_public_set
from lamda_jax.errors import InputError

__all__ = ["ATTRIBUTES", "RatedReply", "read_rated"]

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class RatedReply:
    context: list[Message]
    """Ends with the user's turn, or is empty."""
    reply: str
    labels: dict[str, bool]
    """The verdicts on those of `ATTRIBUTES` that were rated."""
    dialog: str
    """The same for all replies of one conversation. Split and resample by it."""
    where: str
    model: str = ""
    """Who replied."""
    rated_by: str = "person"
    """Or "model". A reply that both rated is two of these."""
    raters: tuple[str, ...] = ()
    """Those who are named."""
    votes: dict[str, list[bool]] = dataclasses.field(default_factory=dict)
    """For every question that was answered, each rater's answer after the cascade."""
    verdicts: dict[str, bool] = dataclasses.field(default_factory=dict)
    """For every question that was answered, the majority."""


@dataclasses.dataclass(frozen=True)
class _Gathered:
    """A reply's first row, and the answers from all of its rows."""

    row: Row
    where: str
    model: str
    answers: dict[str | int, Answers] = dataclasses.field(default_factory=dict)
    """By the rater's name, or by a number for one without."""

    @property
    def study(self) -> tuple[str, str]:
        return self.model, self.row.rated_by

    def add(self, row: Row, where: str) -> None:
        for name, answers in row.raters:
            known = self.answers.setdefault(name or len(self.answers), {})
            for question, answer in answers.items():
                if known.setdefault(question, answer) != answer:
                    raise InputError(
                        f"{where}: {name} has already given another answer to {question} for this reply (see "
                        f"{self.where}). Keep one, or tell the replies apart by a column dialog or model."
                    )


def read_rated(*locations: epath.PathLike) -> list[RatedReply]:
    """The rated replies in files, folders or globs, in the order of their first rows.

    Rows with the same model, dialog, context and reply are one reply's, in whichever file they are.
    Where a row names no model, its location stands for one. A file that two locations name counts once.
    """
    gathered: dict[object, _Gathered] = {}
    spellings: dict[str, str] = {}
    read: set[tuple[str, str, str]] = set()
    real_path = functools.cache(os.path.realpath)
    for location in dict.fromkeys(map(os.fspath, locations)):
        for row, where, is_whole in _rows(location):
            model = spellings.setdefault(row.model.casefold(), row.model) or location
            file, _, number = where.rpartition(", row ")
            if (origin := (model, real_path(file), number)) in read:
                continue
            read.add(origin)
            key = where if is_whole else (model, row.rated_by, identity(row.dialog, row.context, row.reply))
            if key not in gathered:
                gathered[key] = _Gathered(row, where, model)
            gathered[key].add(row, where)
    replies = list(gathered.values())
    votes = [_votes(reply) for reply in replies]
    unasked = _unasked(replies, votes)
    inferred = iter(infer_dialogs([(one.row.context, one.row.reply) for one in replies if not one.row.dialog]))
    return [
        _rated(reply, reply.row.dialog or next(inferred), cast, unasked[reply.study])
        for reply, cast in zip(replies, votes, strict=True)
    ]


def _rows(location: str) -> Iterator[tuple[Row, str, bool]]:
    """Each row with answers, where it is, and whether it is known to hold all the ratings of its reply."""
    columns: set[str] = set()
    with_models: set[str] = set()
    rated = unrated = 0
    for record in read_records(location):
        public = from_public_set(record)
        if public is None:
            columns.update(record.fields)
        for row in map(parse_row, [record] if public is None else public):
            rated, unrated = rated + bool(row.raters), unrated + (not row.raters)
            if row.raters and public is None:
                _refuse_merged_cells(row, record, with_models)
            if row.raters:
                yield row, record.where, public is not None
    if unread := sorted(
        name for name in columns if not (column_name(name) in COLUMNS or is_question(column_name(name)))
    ):
        logger.warning("%s has columns that are not read: %s.", location, ", ".join(unread))
    if not rated:
        raise InputError(f"{location} holds no ratings. They go in columns called {', '.join(QUESTIONS)}.")
    if unrated:
        logger.warning("Left out %d row(s) of %s that have no ratings.", unrated, location)


def _refuse_merged_cells(row: Row, record: Record, with_models: set[str]) -> None:
    """A spreadsheet saves a merged cell in its first row alone. `with_models` gathers the files that name models."""
    file = record.where.rpartition(", row ")[0]
    advice = "If cells are merged or mean the same as above, fill them in."
    if not (row.reply or row.context):
        raise record.error(f"the row has ratings, but neither a context nor a reply. {advice}")
    if row.model:
        with_models.add(file)
    elif file in with_models and "model" in record.fields:
        raise record.error(f"model is empty, although rows above name one. {advice}")


def _votes(reply: _Gathered) -> dict[str, list[bool]]:
    votes: dict[str, list[bool]] = {}
    for answers in reply.answers.values():
        for question, answer in cascaded(answers).items():
            votes.setdefault(question, []).append(answer)
    return votes


def _unasked(replies: Sequence[_Gathered], votes: Sequence[dict[str, list[bool]]]) -> dict[tuple[str, str], set[str]]:
    """For each model and kind of rater, the questions that only the cascade answered.

    Their votes are all no, and so say nothing about the model, unless they cover all of its replies:
    a model that is never sensible is never specific.
    """
    answered, open_ = (collections.defaultdict[tuple[str, str], set[str]](set) for _ in range(2))
    for reply, cast in zip(replies, votes, strict=True):
        answered[reply.study].update(*reply.answers.values())
        open_[reply.study].update(question for question in QUESTIONS if question not in cast)
    nowhere = set(QUESTIONS).difference(*answered.values())
    return {study: nowhere | (open_[study] - answered[study]) for study in answered}


def _rated(reply: _Gathered, dialog: str, votes: dict[str, list[bool]], unasked: set[str]) -> RatedReply:
    votes = {question: cast for question, cast in votes.items() if question not in unasked}
    verdicts = verdicts_of(votes)
    return RatedReply(
        context=reply.row.context,
        reply=reply.row.reply,
        labels={attribute: verdicts[attribute] for attribute in ATTRIBUTES if attribute in verdicts},
        dialog=dialog,
        where=reply.where,
        model=reply.model,
        rated_by=reply.row.rated_by,
        raters=tuple(name for name in reply.answers if isinstance(name, str)),
        votes=votes,
        verdicts=verdicts,
    )
