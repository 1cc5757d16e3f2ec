"""Stored ratings as rows of the format for rated dialogs, a row for each rater and reply."""

import codecs
import json
from collections.abc import Iterable, Sequence
from typing import Any

from etils import epath

from lamda_jax import storage
from lamda_jax.dialog.formats import assistant
from lamda_jax.dialog.rating_form import FORM, SKIP
from lamda_jax.dialog.rating_rows import FORMAT_VERSION
from lamda_jax.dialog.rating_store import Rating, RatingStore
from lamda_jax.errors import InputError
from lamda_jax.reporting import as_csv

FORMATS = ("jsonl", "csv")
_CSV_COLUMNS = ("format_version", "model", "dialog", "rater", "rated_by", *FORM, "messages")

Row = dict[str, Any]


def export_ratings(database: epath.PathLike, out: epath.PathLike, rater: str | None = None) -> list[Row]:
    """Writes the rows to a .jsonl or .csv file. One that exists is replaced only if it loses no line."""
    path = storage.absolute(out)
    if (format := path.suffix[1:].lower()) not in FORMATS:
        raise InputError(f"{out}: an export's name ends in .jsonl or .csv.")
    with RatingStore(database, create=False) as store:
        if not (rows := rows_of(store.ratings(rater))):
            raise InputError(f"{database} holds no ratings{f' by {rater}' if rater else ''} yet.")
    content = encoded(rows, format)
    if path.exists() and (path.is_dir() or not set(path.read_bytes().splitlines()) <= set(content.splitlines())):
        raise InputError(f"{out} exists and holds something that this export does not. Choose another name.")
    storage.write_whole(path, content)
    return rows


def rows_of(ratings: Iterable[Rating]) -> list[Row]:
    return [
        {
            "format_version": FORMAT_VERSION,
            "model": reply.model,
            "dialog": reply.dialog,
            "rater": rater.name,
            "rated_by": rater.rated_by,
            **answered,
            "messages": [*reply.role, *reply.context, assistant(reply.text)],
        }
        for rater, _, reply, answers in ratings
        if (answered := {name: answers[name] for name in FORM if answers.get(name, SKIP) != SKIP})
    ]


def encoded(rows: Sequence[Row], format: str) -> bytes:
    if format == "jsonl":
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()
    cells = ([_cell(row.get(column, "")) for column in _CSV_COLUMNS] for row in rows)
    return (
        codecs.BOM_UTF8 + as_csv([_CSV_COLUMNS, *cells]).encode()
    )  # Without the mark, Excel assumes another encoding.


def _cell(value: Any) -> Any:
    """Turns are JSON with escapes for all that a spreadsheet could split at or lose, so they read back exactly."""
    if not isinstance(value, list):
        return value
    text = json.dumps(value, ensure_ascii=False).replace(";", r"\u003b")
    return "".join(letter if letter.isprintable() else json.dumps(letter)[1:-1] for letter in text)
