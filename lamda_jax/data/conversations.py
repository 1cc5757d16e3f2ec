"""Dialogs from forum comments and from IRC logs."""

import contextlib
import re
import sqlite3
from collections.abc import Iterable, Iterator

from lamda_jax.data.records import Record, text_of
from lamda_jax.data.tokenizer import Message
from lamda_jax.errors import InputError

LONGEST_IRC_DIALOG = 64
IRC_PAUSE_MINUTES = 10

_REMOVED = ("", "[deleted]", "[removed]")
_IRC_MESSAGE = re.compile(
    r"(?:\[?(?:[\d-]{10}[T ])?(?P<hour>\d\d?):(?P<minute>\d\d)[\d:.Z+-]*\]?\s*)?"
    r"<[ @+%~&]?(?P<nick>[^\s<>]+)>(?P<text>.*)"
)


def _alternating(turns: Iterable[str]) -> list[Message]:
    return [{"role": "assistant" if i % 2 else "user", "content": turn} for i, turn in enumerate(turns)]


def forum_dialogs(comments: Iterable[Record]) -> Iterator[tuple[str, list[Message]]]:
    """Each dialog with the comment that opened its thread. Comments may come in any order.

    A dialog follows first replies down from a comment. Any other reply begins a new dialog after its parent,
    so every comment follows what it answers and is a reply exactly once.
    """
    with contextlib.closing(sqlite3.connect("", check_same_thread=False)) as table:  # On disk, if it grows.
        table.execute("create table comments (id text primary key, parent text, text text, origin text, seen)")
        record, has_parents = None, False
        for record in comments:
            _add_comment(table, record)
            has_parents |= "parent_id" in record.fields  # A comment that opens a thread may leave it out.
        if record and not has_parents:
            record.field("parent_id")  # Raises, naming the columns that there are.
        table.execute("create index replies on comments (parent)")
        roots = (
            "select id, text from comments c where not exists "
            "(select 1 from comments p where p.id = c.parent and p.id != c.id) order by rowid"
        )
        for root, opening in table.execute(roots):
            yield from ((opening, _alternating(turns)) for turns in _thread(table, root, opening))
        if lost := table.execute("select origin from comments where seen is null").fetchone():
            raise InputError(f"{lost[0]}: following parent_id from this comment leads in a circle.")


def _add_comment(table: sqlite3.Connection, record: Record) -> None:
    own, parent, text = (_comment_id(record.field("id")), _comment_id(record.fields.get("parent_id")), text_of(record))
    if own is None:
        raise record.error("the comment has no id.")
    if text.strip() in _REMOVED:
        return
    row = (own, parent, text, record.where)
    if not table.execute("insert or ignore into comments values (?, ?, ?, ?, null)", row).rowcount:
        earlier = table.execute("select text, origin from comments where id = ?", (own,)).fetchone()
        if earlier[0] != text:
            raise record.error(f"the id {own} also belongs to another comment, in {earlier[1]}.")


def _comment_id(value: object) -> str | None:
    """One spelling for 7, 7.0 and "7", and for Reddit's "abc" and "t1_abc"."""
    text = "" if value is None else str(value).strip()
    return re.sub(r"^t1_|(?<=\d)\.0$", "", text) or None


def _thread(table: sqlite3.Connection, root: str, opening: str) -> Iterator[list[str]]:
    branches = [(root, [opening])]
    while branches:
        comment, turns = branches.pop()
        table.execute("update comments set seen = 1 where id = ?", (comment,))
        query = "select id, text from comments where parent = ? and id != parent order by rowid"
        if not (replies := table.execute(query, (comment,)).fetchall()):
            yield turns
            continue
        branches += [(reply, [turns[-1], text]) for reply, text in reversed(replies[1:])]
        turns.append(replies[0][1])
        branches.append((replies[0][0], turns))


def is_irc_log(texts: Iterable[str]) -> bool:
    """Whether a third of the first lines are timed messages. Much of a log can be joins and parts."""
    lines = [line.strip() for text in texts for line in text[:2000].split("\n") if line.strip()]
    timed = sum(bool((message := _IRC_MESSAGE.match(line)) and message["hour"]) for line in lines)
    return 3 * timed > len(lines)


def irc_dialogs(log: str) -> Iterator[list[Message]]:
    """A turn is one nick's run of lines, and a pause ends a dialog. Joins and actions are dropped."""
    turns: list[list[str]] = []
    speaker = then = None
    for line in log.split("\n"):
        if not (message := _IRC_MESSAGE.match(line.strip())) or not (text := message["text"].strip()):
            continue
        now = 60 * int(message["hour"]) + int(message["minute"]) if message["hour"] else None
        paused = now is not None and then is not None and (now - then) % (24 * 60) > IRC_PAUSE_MINUTES
        if paused or (message["nick"] != speaker and len(turns) == LONGEST_IRC_DIALOG):
            yield _alternating(map("\n".join, turns))
            turns = []
        if not turns or message["nick"] != speaker:
            turns.append([])
        turns[-1].append(text)
        speaker, then = message["nick"], now
    if turns:
        yield _alternating(map("\n".join, turns))
