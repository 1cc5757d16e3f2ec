"""The unit that is tokenised, held out and attended within: a text or a dialog."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from lamda_jax.data.tokenizer import Message, Tokenizer
from lamda_jax.errors import InputError


class NoTurnMarksError(InputError):
    """The corpus holds dialogs, and the tokenizer that was given cannot write them."""


class Document(NamedTuple):
    content: str | list[Message]
    thread: str | None = None
    """What documents that quote each other have in common. They stay on one side of the validation split."""

    @property
    def texts(self) -> list[str]:
        return [self.content] if isinstance(self.content, str) else [turn["content"] for turn in self.content]

    @property
    def characters(self) -> int:
        return sum(map(len, self.texts))

    @property
    def is_blank(self) -> bool:
        return not any(text and not text.isspace() for text in self.texts)

    def digests(self) -> list[str]:
        """Of the content, then of the thread if there is one."""
        keys = ["\n".join(self.texts), *filter(None, [self.thread])]
        return [hashlib.sha256(key.strip().encode()).hexdigest()[:16] for key in keys]

    def opening(self, characters: int) -> "Document":
        if isinstance(self.content, str):
            return Document(self.content[:characters])
        turns: list[Message] = []
        for turn in self.content:
            if characters > 0:
                turns.append({"role": turn["role"], "content": turn["content"][:characters]})
                characters -= len(turn["content"])
        return Document(turns)

    def encode(self, tokenizer: Tokenizer) -> list[int]:
        """Its targets: no start token, and the end token last."""
        if isinstance(self.content, str):
            return [*tokenizer.encode(self.content), tokenizer.end_id]
        if not tokenizer.has_dialog_format:
            raise NoTurnMarksError("The corpus holds dialogs, and the vocabulary has no turn marks.")
        tokens = tokenizer.encode_dialog(self.content).tokens
        tokens = tokens[tokens[0] == tokenizer.start_id :]
        return tokens if tokens[-1] == tokenizer.end_id else [*tokens, tokenizer.end_id]


class Shard(Protocol):
    """Part of a source that any process can read by itself. It is picklable."""

    def documents(self) -> Iterator[Document]:
        """Always the same documents in the same order, none blank."""
