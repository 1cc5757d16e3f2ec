"""Columns that data sets call by several names."""

import re
from typing import Any

from lamda_jax.data.cells import unpacked
from lamda_jax.data.records import Record, text_of
from lamda_jax.errors import InputError

_ONE_TEXT = ("output", "draft", "reference", "response")
"""Text in these is never a list of texts, since an output may itself be a list in JSON."""
_MEANT_AS_A_LIST = re.compile(r"""\s*\[\s*["'“‘{].*\]\s*""", re.DOTALL)


def first_column(record: Record, *names: str) -> str | None:
    """The first of `names` that the row fills. An empty cell is how a table leaves a column out."""
    return next((name for name in names if record.fields.get(name) not in (None, "")), None)


def lacks(record: Record, *names: str) -> InputError:
    has = ", ".join(name for name in record.fields if first_column(record, name) and name not in names)
    return record.error(f"the row has no {' or '.join(names)}.{f' It has: {has}.' if has else ''}")


def first_text(record: Record, *names: str) -> str:
    name = first_column(record, *names)
    return _text(record, name, record.fields[name]) if name else ""


def texts_of(record: Record, *names: str) -> tuple[str, ...]:
    """One text, or a list of them, which a table's cell has in JSON."""
    if not (name := first_column(record, *names)):
        return ()
    value = record.fields[name]
    if isinstance(value, str) and name not in _ONE_TEXT:
        if isinstance(listed := unpacked(value), list) and all(isinstance(item, str | dict) for item in listed):
            value = listed
        elif _MEANT_AS_A_LIST.fullmatch(value):
            raise record.error(f'{name} is not a valid list of texts in JSON, such as ["a", "b"]: {value!r:.60}.')
    return tuple(_text(record, name, item) for item in (value if isinstance(value, list) else [value]))


def _text(record: Record, name: str, value: Any) -> str:
    """RealToxicityPrompts and `lamda generate` keep a text in an object, beside its scores."""
    text = value.get("text", value) if isinstance(value, dict) else value
    return text_of(Record({name: text}, record.where), name)
