"""An answer in OpenAI's shapes, whole or as a stream of events."""

import collections
import dataclasses
import json
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from lamda_jax.serving.parameters import Chat, Generation


class Piece(NamedTuple):
    """More of one choice. Its last piece has `finish`."""

    choice: int
    text: str
    finish: str | None = None
    fields: Mapping[str, Any] = {}
    """More of the choice's own, such as `logprobs`."""
    prompt_tokens: int = 0
    completion_tokens: int = 0


@dataclasses.dataclass
class Answer:
    model: str
    asked: Generation

    def __post_init__(self) -> None:
        self._is_chat, self._used = isinstance(self.asked, Chat), collections.Counter[str]()
        kind = "chat.completion" + ".chunk" * self.asked.stream if self._is_chat else "text_completion"
        name = f"{'chatcmpl' if self._is_chat else 'cmpl'}-{secrets.token_hex(12)}"
        self._heading = {"id": name, "object": kind, "created": int(time.time()), "model": self.model}

    def whole(self, pieces: Iterable[Piece]) -> dict[str, Any]:
        """Each choice is one piece."""
        choices = [self._choice(piece) for piece in sorted(pieces, key=lambda piece: piece.choice)]
        return self._heading | {"choices": choices, "usage": dict(self._used)}

    def events(self, pieces: Iterable[Piece]) -> Iterator[bytes]:
        with_usage = self.asked.stream_options.include_usage
        heading = self._heading | ({"usage": None} if with_usage else {})
        for piece in pieces:
            if self._is_chat:  # As from OpenAI, the chunk that ends a reply has no text. Some clients count on that.
                yield event(heading | {"choices": [self._choice(Piece(piece.choice, piece.text))]})
            yield event(heading | {"choices": [self._choice(piece) | ({"delta": {}} if self._is_chat else {})]})
        if with_usage:
            yield event(self._heading | {"choices": [], "usage": dict(self._used)})
        yield b"data: [DONE]\n\n"

    def _choice(self, piece: Piece) -> dict[str, Any]:
        read, written = piece.prompt_tokens, piece.completion_tokens
        self._used.update(prompt_tokens=read, completion_tokens=written, total_tokens=read + written)
        said = {"delta" if self.asked.stream else "message": {"role": "assistant", "content": piece.text}}
        content: dict[str, Any] = said if self._is_chat else {"text": piece.text}
        return {"index": piece.choice, **content, "logprobs": None, "finish_reason": piece.finish, **piece.fields}


def event(content: Any) -> bytes:
    """In ASCII, since some clients split lines at U+2028 and its like."""
    return f"data: {json.dumps(content, allow_nan=False)}\n\n".encode()
