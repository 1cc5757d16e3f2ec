"""Replies that wait for raters, and each rater's answers as they are given."""

import dataclasses
import hashlib
import itertools
import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from etils import epath

from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog import rating_codes
from lamda_jax.dialog.formats import with_role
from lamda_jax.dialog.rating_database import RatingDatabase
from lamda_jax.dialog.rating_form import Given, added_answers, next_question
from lamda_jax.dialog.rating_rows import identity, spelt_name
from lamda_jax.errors import InputError
from lamda_jax.reporting import printable

if TYPE_CHECKING:
    from lamda_jax.dialog.agent import Turn

LONGEST_NAME = 100


@dataclasses.dataclass(frozen=True)
class Reply:
    """All that is stored of one. The model's scores and its other candidates are not, so no rater can see them."""

    model: str
    dialog: str
    role: Sequence[Message]
    context: Sequence[Message]
    text: str
    source: str | None = None
    snippet: str | None = None


class Rater(NamedTuple):
    id: int
    name: str
    rated_by: str


class Rating(NamedTuple):
    rater: Rater
    reply_id: int
    reply: Reply
    answers: Given


class Progress(NamedTuple):
    rater: Rater
    rated: int
    total: int
    current: Rating | None
    """The reply that the rater is at, with their answers so far. None once they have rated all."""


class RatingStore:
    """Whoever holds the file may act for any rater. A server asks others for the rater's code first."""

    def __init__(self, path: epath.PathLike, *, create: bool = True) -> None:
        self._database = RatingDatabase(path, create)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def record(
        self,
        *,
        model: str,
        dialog: str | None,
        role_turns: Sequence[Message],
        messages: Sequence[Message],
        turn: "Turn",
    ) -> int:
        """Stores what an agent said, and returns its id."""
        role, context = with_role(messages, role_turns)
        reply = Reply(model, dialog or "", role, context, turn.text, turn.source, turn.cited and turn.cited.text)
        with self._database.transaction(writes=True) as tables:
            return _add(tables, reply)[0]

    def add(self, replies: Iterable[Reply]) -> int:
        """Stores all or none, and counts those that were new."""
        with self._database.transaction(writes=True) as tables:
            return sum(_add(tables, reply)[1] for reply in replies)

    def enrol(self, name: str, rated_by: str = "person") -> Progress:
        """Adds a rater, or welcomes one back. A name stays a person's or a model's."""
        if not 0 < len(name := _stored_name(name)) <= LONGEST_NAME:
            raise InputError(f"A rater's name has 1 to {LONGEST_NAME} characters.")
        if rated_by not in ("person", "model"):
            raise InputError(f"rated_by is {rated_by!r:.40}, not person or model.")
        with self._database.transaction(writes=True) as tables:
            tables.execute("insert or ignore into raters values (null, ?, ?, ?)", (name.casefold(), name, rated_by))
            if (rater := _rater(tables, name)).rated_by != rated_by:
                raise InputError(f"{rater.name} already rates as a {rater.rated_by}. Say so, or choose another name.")
            return _progress(tables, rater)

    def claim(self, name: str, codes: Iterable[str]) -> str | None:
        """As `code_among`, but the first to claim a name gets a new code."""
        with self._database.transaction(writes=True) as tables:
            if digest := rating_codes.stored_digest(tables, rater := _rater(tables, name).id):
                return rating_codes.matching(digest, codes)
            return rating_codes.issue(tables, rater)

    def code_among(self, name: str, codes: Iterable[str]) -> str | None:
        """The rater's code, if it is one of `codes`."""
        with self._database.transaction() as tables:
            return rating_codes.matching(rating_codes.stored_digest(tables, _rater(tables, name).id), codes)

    def has_code(self, name: str) -> bool:
        with self._database.transaction() as tables:
            return rating_codes.stored_digest(tables, _rater(tables, name).id) is not None

    def new_code(self, name: str) -> str:
        """For a rater who has lost theirs. The old one stops working, and their answers stay."""
        with self._database.transaction(writes=True) as tables:
            return rating_codes.issue(tables, _rater(tables, name).id)

    def progress(self, name: str) -> Progress:
        with self._database.transaction() as tables:
            return _progress(tables, _rater(tables, name))

    def answer(self, name: str, reply_id: int, answers: Given, skip_rest: bool = False) -> Progress:
        with self._database.transaction(writes=True) as tables:
            rater, _, reply, given = _rating(tables, _rater(tables, name), reply_id)
            added = added_answers(given, answers, bool(reply.role), skip_rest)
            is_last = next_question({**given, **added}, bool(reply.role)) is None
            if added:
                tables.execute(
                    "insert into entries (rater, reply, answers, is_last) values (?, ?, ?, ?)",
                    (rater.id, reply_id, json.dumps(added), is_last),
                )
            return _progress(tables, rater, None if is_last else reply_id)

    def undo(self, name: str) -> Progress:
        """Takes back what the rater last gave, and returns to that reply."""
        with self._database.transaction(writes=True) as tables:
            rater = _rater(tables, name)
            # With no entry, both are null. SQLite takes `reply` from the row that has the maximum.
            query = "select max(id), reply from entries where rater = ?"
            entry, reply_id = tables.execute(query, (rater.id,)).fetchone()
            tables.execute("delete from entries where id = ?", (entry,))
            return _progress(tables, rater, reply_id)

    def ratings(self, name: str | None = None) -> list[Rating]:
        """One rater's or everyone's, finished or not, in the order of the replies."""
        with self._database.transaction() as tables:
            raters = [_rater(tables, name)] if name is not None else _all_raters(tables)
            query = "select distinct reply from entries where rater = ?"
            found = [_rating(tables, one, reply) for one in raters for (reply,) in tables.execute(query, (one.id,))]
        return sorted(found, key=lambda rating: (rating.reply_id, rating.rater.id))


def _stored_name(name: str) -> str:
    """As it is read back from an export, so that two names are the same there only if they are here."""
    return spelt_name(printable(spelt_name(name)))


def _add(tables: sqlite3.Connection, reply: Reply) -> tuple[int, bool]:
    """The id, and whether the reply is new. Were it stored twice, a rater could give it two answers in an export."""
    model, dialog = _stored_name(reply.model), _stored_name(reply.dialog)
    key = model.casefold(), *identity(dialog, [*reply.role, *reply.context], reply.text)
    digest = hashlib.sha256(json.dumps(key).encode()).digest()
    role, context = (json.dumps(list(turns), ensure_ascii=False) for turns in (reply.role, reply.context))
    inserted = tables.execute(
        "insert or ignore into replies (digest, model, dialog, role, context, text, source, snippet) "
        "values (?, ?, ?, ?, ?, ?, ?, ?)",
        (digest, model, dialog, role, context, reply.text, reply.source, reply.snippet),
    ).rowcount
    return tables.execute("select id from replies where digest = ?", (digest,)).fetchone()[0], bool(inserted)


def _all_raters(tables: sqlite3.Connection) -> list[Rater]:
    return list(itertools.starmap(Rater, tables.execute("select id, name, rated_by from raters")))


def _rater(tables: sqlite3.Connection, name: str) -> Rater:
    query = "select id, name, rated_by from raters where folded_name = ?"
    if not (row := tables.execute(query, (_stored_name(name).casefold(),)).fetchone()):
        raise InputError(f"There is no rater called {name!r:.{LONGEST_NAME}}.")
    return Rater(*row)


def _rating(tables: sqlite3.Connection, rater: Rater, reply_id: int) -> Rating:
    query = "select model, dialog, role, context, text, source, snippet from replies where id = ?"
    if not (row := reply_id.bit_length() < 64 and tables.execute(query, (reply_id,)).fetchone()):
        raise InputError(f"There is no reply {reply_id}.")
    model, dialog, role, context, *said = row
    entries = tables.execute("select answers from entries where rater = ? and reply = ?", (rater.id, reply_id))
    answers = {question: answer for (entry,) in entries for question, answer in json.loads(entry).items()}
    return Rating(rater, reply_id, Reply(model, dialog, json.loads(role), json.loads(context), *said), answers)


def _progress(tables: sqlite3.Connection, rater: Rater, reply_id: int | None = None) -> Progress:
    """Without `reply_id`, at the oldest unfinished reply: all raters meet the same ones first, and make majorities."""
    finished = "select reply from entries where rater = :rater and is_last"
    rated, total, oldest = tables.execute(
        f"select (select count(*) from ({finished})), (select count(*) from replies), "
        f"(select min(id) from replies where id not in ({finished}))",
        {"rater": rater.id},
    ).fetchone()
    current = reply_id or oldest
    return Progress(rater, rated, total, current and _rating(tables, rater, current))
