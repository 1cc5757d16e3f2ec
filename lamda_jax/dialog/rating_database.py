"""The SQLite file that holds replies and their ratings: its format, and transactions that outlast a kill."""

import contextlib
import sqlite3
import struct
import threading
from collections.abc import Iterator
from pathlib import Path

from etils import epath

from lamda_jax import storage
from lamda_jax.errors import InputError, RunError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"LaMD")
_HEADER = struct.Struct(">16s44xi4xi")
"""SQLite's magic string, user_version and application_id."""
_LOCK_SECONDS = 30

_SCHEMA = f"""
begin immediate;
pragma application_id = {_APPLICATION_ID};
pragma user_version = {FORMAT_VERSION};
create table if not exists replies (
    id integer primary key,
    digest blob not null unique,
    model text not null,
    dialog text not null,
    role text not null,     -- JSON: the turns that stand before the dialog
    context text not null,  -- JSON: the dialog's turns before the reply
    text text not null,
    source text,            -- what the reply cites, and what that said
    snippet text,
    added_at text not null default current_timestamp
);
create table if not exists raters (
    id integer primary key,
    folded_name text not null unique,
    name text not null,
    rated_by text not null  -- person or model
);
create table if not exists entries (  -- answers that came together, and are undone together
    id integer primary key,
    rater integer not null references raters,
    reply integer not null references replies,
    answers text not null,  -- JSON: each question's yes, no, maybe or n/a
    is_last integer not null,  -- no question about the reply was left
    given_at text not null default current_timestamp
);
create index if not exists entries_by_rater on entries (rater, reply, is_last);
commit;
"""


class RatingDatabase:
    """Threads may share one, and processes a file."""

    def __init__(self, location: epath.PathLike, create: bool) -> None:
        if storage.is_remote(location):
            raise InputError(f"{location}: the ratings database must be on a local disk, since SQLite needs locks.")
        self.path, self._lock = Path(storage.absolute(location)), threading.Lock()
        try:
            if create and not self.path.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.touch(mode=0o600)  # It holds people's conversations.
            self._require_ours(may_be_empty=create)
            self._connection = sqlite3.connect(self.path, _LOCK_SECONDS, isolation_level=None, check_same_thread=False)
            # A write-ahead log would be faster, but after a kill a copy of the one file would lack ratings.
            self._connection.execute("pragma synchronous = extra")
            if not self._connection.execute("pragma user_version").fetchone()[0]:
                self._connection.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise InputError(f"{location} cannot be opened as a ratings database: {cause}.") from None

    def _require_ours(self, may_be_empty: bool) -> None:
        """By its header, since SQLite may write to a database just by opening it."""
        with self.path.open("rb") as file:
            if not (header := file.read(_HEADER.size)) and may_be_empty:
                return
        magic, version, application = _HEADER.unpack(header.ljust(_HEADER.size))
        if (magic, application) != (b"SQLite format 3\0", _APPLICATION_ID):
            raise InputError(f"{self.path} is not a ratings database of lamda-jax. It was left as it is.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version} and this release reads {FORMAT_VERSION}. Upgrade lamda-jax."
            )

    @contextlib.contextmanager
    def transaction(self, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """When the block ends, all that it wrote is on the disk. After an error, none is."""
        try:
            with self._lock, self._connection:
                self._connection.execute("begin immediate" if writes else "begin")
                yield self._connection
        except sqlite3.Error as error:
            raise RunError(f"{self.path} cannot be {'written' if writes else 'read'}: {error}.") from None

    def close(self) -> None:
        with self._lock:
            self._connection.close()
