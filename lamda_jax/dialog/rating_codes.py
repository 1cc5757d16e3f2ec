"""The secret code that ties a rater's name to whoever took it first. The database holds only its digest."""

import hashlib
import re
import secrets
import sqlite3
from collections.abc import Iterable

_TABLE = "create table if not exists codes (rater integer primary key references raters, digest blob not null)"
"""Made at its first use, so a file without it opens unchanged. Releases that do not know it pass over it."""


def issue(tables: sqlite3.Connection, rater: int) -> str:
    """A new code, in place of any other. Its 64 random bits need no slow hash and no limit on tries."""
    code = secrets.token_bytes(8).hex("-", 2)
    tables.execute(_TABLE)
    tables.execute("insert or replace into codes values (?, ?)", (rater, _digest(code)))
    return code


def stored_digest(tables: sqlite3.Connection, rater: int) -> bytes | None:
    tables.execute(_TABLE)
    row = tables.execute("select digest from codes where rater = ?", (rater,)).fetchone()
    return row and row[0]


def matching(digest: bytes | None, codes: Iterable[str]) -> str | None:
    """The one of `codes` that has this digest, spelt as it was issued."""
    return next((code for code in map(_spelt, codes) if _digest(code) == digest), None)


def _spelt(code: str) -> str:
    """People copy it in any letter case, with or without its hyphens."""
    return "-".join(re.findall(".{1,4}", re.sub("[^0-9a-z]", "", code.lower())))


def _digest(code: str) -> bytes:
    return hashlib.sha256(code.encode()).digest()
