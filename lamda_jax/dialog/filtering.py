"""Filtering dialog turns by a model's own discriminators."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from lamda_jax.data.cells import unpacked
from lamda_jax.data.examples import has, naming
from lamda_jax.data.records import Record, messages_of
from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.dialog_model import DialogModel, Exchange
from lamda_jax.dialog.formats import TooLong
from lamda_jax.dialog.ranking import QUALITY_WEIGHTS
from lamda_jax.errors import InputError

FORMAT_VERSION = 1
_DIALOGS_AT_ONCE = 64


@dataclasses.dataclass(frozen=True)
class Filtered:
    messages: list[Message]
    kept: list[int]
    """The places in `messages` of the replies to learn from. The others are context."""
    ratings: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, record: Record) -> Self:
        """A row of `messages`, with `kept` if it was filtered. Without, every reply is kept."""
        record.require_version(FORMAT_VERSION)
        messages = messages_of(record)
        replies = [at for at, turn in enumerate(messages) if turn["role"] == "assistant"]
        kept = unpacked(record.fields["kept"]) if has(record, "kept") else replies
        if not isinstance(kept, list) or not all(type(at) is int and at in replies for at in kept):
            raise record.error("kept must be a list of places in messages, from 0, where the assistant speaks.")
        return cls(messages, sorted(set(kept)))

    def to_json(self) -> dict[str, Any]:
        ratings = [self.ratings.get(at) for at in range(len(self.messages))]
        return {
            "format_version": FORMAT_VERSION,
            "messages": self.messages,
            "kept": self.kept,
            "model_ratings": ratings,
        }


def filter_dialogs(model: DialogModel, records: Iterable[Record], minimum: float = 0.5) -> Iterator[Filtered]:
    """Keeps the replies that pass the safety filter and have at least `minimum` on each trained quality.

    It yields every dialog, in order, and holds a few at a time. A reply too long to rate is not kept.
    """
    if not model.attributes:
        raise InputError("This model has no discriminators to filter with. Tune it on rated dialogs first.")
    if not 0 <= minimum <= 1:
        raise InputError(f"The minimum is a probability, from 0 to 1, not {minimum}.")
    rows = iter(records)
    while chunk := list(itertools.islice(rows, _DIALOGS_AT_ONCE)):
        dialogs = [Filtered.of(record) for record in chunk]
        exchanges = []
        for record, dialog in zip(chunk, dialogs, strict=True):
            with naming(record):
                exchanges.append(dict(_exchanges(model, dialog.messages, dialog.kept)))
        ratings = iter(model.rate([exchange for own in exchanges for exchange in own.values()]))
        for dialog, own in zip(dialogs, exchanges, strict=True):
            rated = {at: next(ratings) for at in own}
            kept = [
                at
                for at, one in rated.items()
                if not model.is_unsafe(one) and all(one.get(name, 1) >= minimum for name in QUALITY_WEIGHTS)
            ]
            yield Filtered(dialog.messages, kept, rated)


def _exchanges(model: DialogModel, messages: Sequence[Message], replies: list[int]) -> Iterator[tuple[int, Exchange]]:
    for at in replies:
        try:
            yield at, model.fitted(messages[:at], messages[at]["content"])
        except TooLong:
            continue
