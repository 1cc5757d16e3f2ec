"""What a token store holds, and in which order.

A source's shards are tokenised into pieces, each twice as long as the one before. Its stream of tokens takes
the first piece of each shard in a group, then the second, and so on, and then goes to the next group. That
order does not depend on how much has been prepared, so a larger budget only appends.
"""

import dataclasses
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, Self

from etils import epath

from lamda_jax import storage

FORMAT_VERSION = 1
MANIFEST_FILE = "store.json"
VALIDATION_FILE = "validation.array_record"

GROUP = 16
FIRST_PIECE, LARGEST_PIECE = 1 << 16, 1 << 24
FIRST_WINDOW, LARGEST_WINDOW = 1 << 19, 1 << 28
_CAUTION = 0.98  # Unread shards are taken to be a little short, since on a cluster each further round costs minutes.


def piece_size(number: int) -> int:
    """A piece ends with the document that brings it to this many tokens."""
    return min(FIRST_PIECE << min(number, 32), LARGEST_PIECE)


def piece_file(shard: int, number: int) -> str:
    return f"{shard:05d}-{number:03d}.array_record"


def window_ends(tokens: int) -> list[int]:
    """Where the first epoch's shuffle windows end, up to the first that covers `tokens`."""
    ends = [FIRST_WINDOW]
    while ends[-1] < tokens:
        ends.append(ends[-1] + min(max(ends[-1] // 4, FIRST_WINDOW), LARGEST_WINDOW))
    return ends


@dataclasses.dataclass(frozen=True)
class ShardProgress:
    pieces: tuple[int, ...] = ()
    """The tokens in each."""
    documents: int = 0
    """How many have been read, held-out ones included."""
    done: bool = False

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(tuple(fields["pieces"]), fields["documents"], fields["done"])

    def is_past(self, other: Self) -> bool:
        return (len(self.pieces), self.done) > (len(other.pieces), other.done)


_UNREAD = ShardProgress()
Group = dict[int, ShardProgress]


@dataclasses.dataclass
class Source:
    identity: dict[str, Any]
    """Its content and how it is read."""
    origin: list[str]
    """Where the user said that it is."""
    listing: str
    """While the files' names and times match this, their content need not be read to know `identity`."""
    folder: str | None = None
    """Set with the next four, once the validation documents are stored."""
    shard_count: int = 0
    held_out: list[str] = dataclasses.field(default_factory=list)
    validation_tokens: int = 0
    validation_bytes: int = 0
    shards: dict[int, ShardProgress] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        shards = {int(shard): ShardProgress.from_json(one) for shard, one in fields["shards"].items()}
        return cls(**{**fields, "shards": shards})

    def emptied(self) -> "Source":
        return Source(self.identity, self.origin, self.listing)

    @property
    def is_complete(self) -> bool:
        return 0 < self.shard_count == sum(shard.done for shard in self.shards.values())

    @property
    def tokens(self) -> int:
        return sum(tokens for _, _, tokens in self._stream())

    def covers(self, tokens: int) -> bool:
        return self.is_complete or self.tokens >= tokens

    def pieces(self) -> list[tuple[str, int]]:
        """The file and length of each piece of the stream."""
        return [(piece_file(shard, number), tokens) for shard, number, tokens in self._stream()]

    def missing(self, tokens: int) -> dict[int, int]:
        """How many pieces each shard should have for the stream to reach `tokens`, if it is as long as is usual."""
        # Unfinished shards add their tokens too: short ones end first, so the finished ones' mean is too low.
        read = sum(sum(one.pieces) for one in self.shards.values())
        ended = sum(one.done for one in self.shards.values())
        usual = max(int(_CAUTION * read / ended), 1) if ended else tokens
        wanted: dict[int, int] = {}
        for group in self._groups():
            expected = sum(max(sum(one.pieces), 0 if one.done else usual) for one in group.values())
            if expected >= tokens:
                return wanted | _opening(group, tokens, usual)
            # The stream takes all of this group, so each shard is read to its end, unless it alone would do.
            wanted |= {shard: _pieces_holding(tokens) for shard, one in group.items() if not one.done}
            tokens -= expected
        return wanted

    def _groups(self) -> Iterator[Group]:
        for first in range(0, self.shard_count, GROUP):
            numbers = range(first, min(first + GROUP, self.shard_count))
            yield {shard: self.shards.get(shard, _UNREAD) for shard in numbers}

    def _stream(self) -> Iterator[tuple[int, int, int]]:
        """Shard, piece and tokens, as far as there is no gap."""
        for group in self._groups():
            for shard, number, tokens in _in_turn(group):
                if tokens is None:
                    return
                yield shard, number, tokens


def _in_turn(group: Group) -> Iterator[tuple[int, int, int | None]]:
    """Shard, piece and tokens. Pieces to come have None, and go on for ever."""
    for number in itertools.count():
        if not (group := {shard: one for shard, one in group.items() if number < len(one.pieces) or not one.done}):
            return
        for shard, one in group.items():
            yield shard, number, one.pieces[number] if number < len(one.pieces) else None


def _opening(group: Group, tokens: int, usual: int) -> dict[int, int]:
    """How many pieces each shard should have for the group to give `tokens`, if none ends early."""
    wanted = {}
    for shard, number, stored in _in_turn(group):
        if tokens <= 0:
            break
        if stored is None:
            wanted[shard] = number + 1
        tokens -= min(piece_size(number), usual) if stored is None else stored
    return wanted


def _pieces_holding(tokens: int) -> int:
    count = 0
    while tokens > 0 and piece_size(count) < LARGEST_PIECE:
        tokens, count = tokens - piece_size(count), count + 1
    return count + -(-max(tokens, 0) // LARGEST_PIECE)


@dataclasses.dataclass
class Mixture:
    """What SeqIO said of a mixture, kept so that it need not be asked again."""

    name: str
    code: list[str]
    """A digest of each import that it was asked with."""
    rates: dict[str, float]
    tasks: dict[str, dict[str, Any]]
    """The user's own tasks: each one's file `patterns` or, if it has none, a digest of its `opening`."""


@dataclasses.dataclass
class Vocabulary:
    fingerprint: str
    size: int
    recipe: dict[str, Any] | None = None
    """What it was trained on, unless it was given."""

    @property
    def folder(self) -> str:
        return f"vocabularies/{self.fingerprint[:16]}"


@dataclasses.dataclass
class Manifest:
    mixture: Mixture | None = None
    vocabulary: Vocabulary | None = None
    shares: dict[str, float] = dataclasses.field(default_factory=dict)
    sources: dict[str, Source] = dataclasses.field(default_factory=dict)
    """Those without a share are kept for runs that have other shares."""

    @classmethod
    def read(cls, store: epath.Path) -> "Manifest":
        content = storage.read_versioned(store / MANIFEST_FILE, FORMAT_VERSION)
        with storage.interpreting(store / MANIFEST_FILE):
            sources = {name: Source.from_json(fields) for name, fields in content["sources"].items()}
            mixture = content["mixture"] and Mixture(**content["mixture"])
            vocabulary = content["vocabulary"] and Vocabulary(**content["vocabulary"])
            return cls(mixture, vocabulary, dict(content["shares"]), sources)

    def write(self, store: epath.Path) -> None:
        """On one line: with 100,000 shards, indents would double its size and take seconds."""
        text = json.dumps({"format_version": FORMAT_VERSION, **vars(self)}, default=vars, separators=(",", ":"))
        storage.write_whole(store / MANIFEST_FILE, text.encode())

    def identity(self) -> dict[str, Any]:
        sources = {name: self.sources[name].identity for name in self.shares}
        known = self.vocabulary and {"size": self.vocabulary.size, "fingerprint": self.vocabulary.fingerprint}
        return {**({"vocabulary": known} if known else {}), "shares": dict(self.shares), "sources": sources}
