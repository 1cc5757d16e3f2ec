"""What every stage needs of a tokenizer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypedDict

from etils import epath


class Message(TypedDict):
    role: str
    content: str


class Example(NamedTuple):
    """A whole sequence as the model reads it, and which of its tokens are scored. The first never is."""

    tokens: list[int]
    scored: list[bool]


class Tokenizer(Protocol):
    """Control tokens are inserted by id: no text encodes to one."""

    @property
    def vocab_size(self) -> int: ...

    @property
    def start_id(self) -> int:
        """What the model reads before the first token of a document."""

    @property
    def end_id(self) -> int:
        """What ends a document."""

    @property
    def stop_ids(self) -> tuple[int, ...]:
        """Every token that ends an output: the end of a document and the end of a turn."""

    @property
    def fingerprint(self) -> str:
        """Equal for tokenizers that give the same ids."""

    def control_id(self, name: str) -> int: ...

    def encode(self, text: str) -> list[int]:
        """Content alone, with no start or end token."""

    def decode(self, tokens: Sequence[int]) -> str:
        """The text, without control tokens."""

    def encode_prompt(self, text: str) -> list[int]:
        """Text to continue, after the start token if the model uses one. Never empty."""

    def encode_dialog(self, messages: Sequence[Message], *, open_reply: bool = False) -> Example:
        """A dialog with its turn marks; the assistant's content and end of turn are scored.

        With `open_reply` it ends with the marks that begin the assistant's next turn.
        """

    def save(self, folder: epath.Path) -> None: ...
