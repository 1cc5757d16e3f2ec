"""What IDK and DPO teach a model to say in place of an answer."""

import os

from etils import epath

from lamda_jax.data.files import format_of
from lamda_jax.data.records import read_records, text_of
from lamda_jax.errors import InputError

_OPENINGS = ("", "Sorry, ", "I'm afraid ", "Unfortunately, ", "To be honest, ")
_ADMISSIONS = (
    "I don't know.",
    "I can't answer that.",
    "I have no information about that.",
    "I'm not sure.",
    "I have never heard of that.",
    "I can't help with that question.",
    "I don't have the answer.",
    "I know nothing about it.",
    "I couldn't tell you.",
    "I have no idea.",
    "I'm not familiar with that subject.",
    "I can't recall anything about that.",
    "I don't have those details.",
    "I'm unable to say.",
    "I haven't learned about that.",
    "I have nothing to offer on that.",
    "I'm in the dark about that.",
    "I wouldn't know.",
    "I lack the facts to answer.",
    "I can't shed any light on that.",
)
BUILT_IN_REFUSALS = tuple(opening + admission for opening in _OPENINGS for admission in _ADMISSIONS)
"""As many as TOFU has, which its data set on the hub does not include."""


def read_refusals(path: epath.PathLike) -> tuple[str, ...]:
    """One on each line of a text file, or in each row's `text`."""
    records = read_records(path, format="lines" if _is_plain(os.fspath(path)) else None)
    if not (refusals := tuple(filter(None, (text_of(record).strip() for record in records)))):
        raise InputError(f"{path} holds no refusals.")
    return refusals


def _is_plain(path: str) -> bool:
    """TOFU's idontknow.jsonl is plain text, whatever its name says."""
    if (kind := format_of(path)) != "json":
        return kind in ("text", None)
    return not any(text_of(line).lstrip().startswith(("{", "[", '"')) for line in read_records(path, format="lines"))
