"""Research transcripts: what was asked of the tools for one reply, and what came back."""

import dataclasses
from typing import Any, Self

from lamda_jax.data.cells import unpacked
from lamda_jax.data.examples import has
from lamda_jax.data.records import Record, messages_of, text_of
from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.tools import Snippet, Step

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Transcript:
    messages: list[Message]
    """Ends with the user's turn."""
    steps: list[Step] = dataclasses.field(default_factory=list)
    """With none, no tool is needed and the draft stands."""
    reply: str | None = None
    """Without one, only the queries are taught."""
    source: str | None = None
    draft: str | None = None
    """Without one, the model that is being tuned writes it."""

    @classmethod
    def of(cls, record: Record) -> Self:
        record.require_version(FORMAT_VERSION)
        if (messages := messages_of(record))[-1]["role"] != "user":
            raise record.error("a transcript's messages must end with the user's turn.")
        rows = unpacked(record.field("steps"))
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise record.error("steps must be a list of objects with a query, and any snippet and source.")
        steps = [_step(Record({k.lower(): v for k, v in row.items()}, record.where)) for row in rows]
        reply, source, draft = (_optional(record, name) for name in ("reply", "source", "draft"))
        if source and not (reply and source in (snippet and snippet.source for _, snippet in steps)):
            raise record.error(f"the source {source!r} needs a reply, and a step that returned it.")
        return cls(messages, steps, reply, source, draft) if steps else cls(messages, draft=reply or draft)

    def to_json(self) -> dict[str, Any]:
        steps = [
            {"query": query, "snippet": snippet and snippet.text, "source": snippet and snippet.source}
            for query, snippet in self.steps
        ]
        return {"format_version": FORMAT_VERSION, **vars(self), "steps": steps}


def _step(record: Record) -> Step:
    snippet = _optional(record, "snippet")
    return Step(text_of(record, "query"), Snippet(snippet, _optional(record, "source")) if snippet else None)


def _optional(record: Record, name: str) -> str | None:
    return text_of(record, name) or None if has(record, name) else None
