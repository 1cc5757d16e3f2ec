"""The one reader of users' rows, for every command."""

import dataclasses
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from etils import epath

from lamda_jax.data import catalogs, files, formats, tables
from lamda_jax.data.cells import unpacked
from lamda_jax.data.files import File
from lamda_jax.data.formats import Part, Rows
from lamda_jax.data.tokenizer import Message
from lamda_jax.errors import InputError, suggestion

FORMATS = ("json", "csv", "tsv", "parquet", "text", "lines")
LONGEST_SECTION = 1 << 20

_USUAL_COLUMNS = frozenset({"text", "messages", "prompt", "response", "tokens", "question", "answer"})
_WRAPPERS = ("data", "rows", "records", "items", "examples", "instances")
_ROLES = {
    "system": "system",
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "model", "bot"], "assistant"),
}


class Record(NamedTuple):
    fields: dict[str, Any]
    """The row's columns, under lower-case names."""
    where: str
    """The file and row, to begin an error message with."""

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")

    def require_version(self, version: int) -> None:
        """For rows in one of our own formats, which may say which version they are."""
        if (found := self.fields.get("format_version")) not in (None, "", version, str(version)):
            raise self.error(f"the row has format version {found!r}, and this release reads {version}.")

    def field(self, name: str) -> Any:
        if (key := name.lower()) not in self.fields:
            has = f" It has: {', '.join(self.fields)}." if self.fields else ""
            raise self.error(f"the row has no column {name}.{has}")
        return self.fields[key]


@dataclasses.dataclass(frozen=True)
class Reader:
    """How to read rows. `read_records` says what the options mean."""

    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    format: str | None = None
    lines: bool = False
    section: int = LONGEST_SECTION
    """A text file with more characters than this is read as several rows."""

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise InputError(f"There is no format {self.format}. {suggestion(str(self.format), FORMATS)}")

    def list_files(self, location: str) -> list[File]:
        return files.data_files(location, any_suffix=self.format is not None)

    def format_of(self, file: File) -> str:
        if not (found := self.format or files.format_of(file.path)):
            advice = f"End its name in one of {', '.join(files.SUFFIXES)}."
            if file.path.lower().endswith((".db", ".sqlite", ".sqlite3")):
                advice = "If it is the page's database, write its ratings to a file with `lamda dialog export`."
            raise InputError(f"The format of {file.path} is unknown. {advice}")
        return "lines" if found == "text" and self.lines else found

    def read(self, origin: File | str, part: Part, *, exact_rows: bool = True) -> Iterator[Record]:
        """Part of a file or a named data set. Without `exact_rows`, rows may count from the part's start."""
        if isinstance(origin, str):
            name = origin if part.total == 1 else f"{origin}, shard {part.number + 1}"
            rows = catalogs.rows(origin, part)
        else:
            name, rows = origin.path, self._rows(origin, part, exact_rows)
        for number, value in rows:
            yield self._record(value, f"{name}, row {number}")

    def _rows(self, file: File, part: Part, exact_rows: bool) -> Rows:
        known = _USUAL_COLUMNS | {name.strip().lower() for name in self.columns.values()}
        match self.format_of(file):
            case "json" if formats.is_json_lines(file.path):
                return formats.json_lines(file, part, exact_rows=exact_rows)
            case "json":
                return part.of(_unwrapped(formats.json_values(file.path), known))
            case "csv" | "tsv" as table:
                return part.of(tables.table_rows(file.path, "," if table == "csv" else "\t", known))
            case "parquet":
                return formats.parquet_rows(file.path, part)
            case "lines":
                return part.of(formats.text_lines(file.path))
            case _:
                return part.of(formats.text_sections(file.path, self.section))

    def _record(self, value: Any, where: str) -> Record:
        if isinstance(value, str):  # Text has no column names to map.
            return Record({"text": value}, where)
        if not isinstance(value, dict):
            raise InputError(f"{where}: a row is an object with named fields, not {_shown(value)}.")
        record = Record(_lowered(value, where), where)
        if self.columns:
            record.fields.update({ours.lower(): _column(record, name) for ours, name in self.columns.items()})
        return record


def read_records(
    location: epath.PathLike,
    *,
    columns: Mapping[str, str] | None = None,
    lines: bool = False,
    format: str | None = None,
) -> Iterator[Record]:
    """The rows of a file, a folder, a glob, or a data set named `hf://...` or `tfds://...`.

    Args:
        columns: Our name for a column to the file's, as in `{"text": "body"}`. `a.b` reaches into an object.
        lines: Read each line of a text file that is not blank as a row. Otherwise the file is one row.
        format: One of `FORMATS`, for files whose names do not say it.
    """
    reader, location = Reader(columns or {}, format, lines), os.fspath(location)
    for origin in [location] if catalogs.is_named(location) else reader.list_files(location):
        yield from reader.read(origin, Part())


def _unwrapped(rows: Rows, known: frozenset[str]) -> Rows:
    """A file that is one object around one list of rows, as in `{"data": [...]}`, stands for that list."""
    head = list(itertools.islice(rows, 2))
    if len(head) == 1 and isinstance(only := head[0][1], dict) and known.isdisjoint(map(str.lower, only)):
        lists = [item for name, item in only.items() if name.lower() in _WRAPPERS and isinstance(item, list)]
        if len(lists) == 1:
            head = list(enumerate(lists[0], 1))
    yield from itertools.chain(head, rows)


def _lowered(row: dict[str, Any], where: str) -> dict[str, Any]:
    lowered = {name.strip().lower(): value for name, value in row.items()}
    if len(lowered) < len(row):
        raise InputError(f"{where}: two of the columns {', '.join(row)} differ only in letter case or spaces.")
    return lowered


def _column(record: Record, name: str) -> Any:
    name = name.strip()
    outer, dot, inner = name.partition(".")
    if dot and name.lower() not in record.fields and isinstance(nested := record.field(outer), dict):
        return _column(Record(_lowered(nested, record.where), record.where), inner)
    return record.field(name)


def _shown(value: Any) -> str:
    text = json.dumps(value, default=str)
    return text if len(text) <= 40 else f"{text[:37]}..."


def _checked_text(value: Any, record: Record, name: str) -> str:
    if not isinstance(value, str):
        raise record.error(f"{name} must be text, not {_shown(value)}.")
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise record.error(f"{name} holds {value[error.start]!a}, which is not a character.") from None
    return value


def text_of(record: Record, field: str = "text") -> str:
    return _checked_text(record.field(field), record, field)


def messages_of(record: Record, field: str = "messages") -> list[Message]:
    """Turns with `role` and `content`, or ShareGPT's `from` and `value`, or strings from the user first."""
    if isinstance(turns := unpacked(record.field(field)), str):
        raise record.error(f"{field} must be a list of turns in JSON, not {_shown(turns)}.")
    if isinstance(turns, dict) and all(isinstance(column, list) for column in turns.values()):
        turns = [dict(zip(turns, row, strict=True)) for row in itertools.zip_longest(*turns.values())]  # TFDS
    if not isinstance(turns, list) or not turns:
        raise record.error(f"{field} must be a list of one or more turns, not {_shown(turns)}.")
    return [_message(turn, index, record) for index, turn in enumerate(turns)]


def _message(turn: Any, index: int, record: Record) -> Message:
    match turn:
        case {"role": "user" | "assistant", "content": str(content)} if len(turn) == 2 and content.isascii():
            return turn  # Nearly every turn of a corpus.
        case str():
            turn = {"role": "assistant" if index % 2 else "user", "content": turn}
        case dict():
            turn = _lowered(turn, record.where)
        case _:
            raise record.error(f"turn {index + 1} must have a role and content, not be {_shown(turn)}.")
    role, content = turn.get("role", turn.get("from")), turn.get("content", turn.get("value"))
    if not (known := _ROLES.get(str(role).strip().lower())):
        raise record.error(f"the role of turn {index + 1} is {_shown(role)}, not system, user or assistant.")
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "".join(piece["text"] for piece in content)
    return {"role": known, "content": _checked_text(content, record, f"the content of turn {index + 1}")}
