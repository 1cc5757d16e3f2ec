"""What a token store holds, and in which order.

A source's shards are tokenised into pieces, each twice as long as the one before. Its stream of tokens takes
the first piece of each shard in a group, then the second, and so on, and then goes to the next group. That
order does not depend on how much has been prepared, so a larger budget only appends.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from etils import epath

from lamda_jax import storage

FORMAT_VERSION = 1
MANIFEST_FILE = "store.json"
VALIDATION_FILE = "validation.array_record"

GROUP = 16
FIRST_PIECE, LARGEST_PIECE = 1 << 16, 1 << 24
FIRST_WINDOW, LARGEST_WINDOW = 1 << 19, 1 << 28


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

    def emptied(self) -> "Source":
        return Source(self.identity, self.origin, self.listing)

    @property
    def is_complete(self) -> bool:
        return 0 < self.shard_count == sum(shard.done for shard in self.shards.values())

    @property
    def tokens(self) -> int:
        return sum(tokens for _, tokens in self.pieces())

    def covers(self, tokens: int) -> bool:
        return self.is_complete or self.tokens >= tokens

    def pieces(self) -> list[tuple[str, int]]:
        """The file and length of each piece of the stream, as far as it has no gap."""
        stored = itertools.takewhile(lambda entry: entry[2] is not None, self._order())
        return [(piece_file(shard, number), tokens or 0) for shard, number, tokens in stored]

    def missing(self, tokens: int) -> dict[int, int]:
        """How many pieces each shard should have for the stream to reach `tokens`, if none ends early."""
        wanted, total, usual = {}, 0, self._usual_shard
        for shard, number, stored in self._order():
            if total >= tokens:
                break
            total += min(piece_size(number), usual) if stored is None else stored
            if stored is None:
                wanted[shard] = number + 1
        return wanted

    @property
    def _usual_shard(self) -> int:
        lengths = [sum(shard.pieces) for shard in self.shards.values() if shard.done]
        return max(lengths, default=0) or 1 << 62

    def _order(self) -> Iterator[tuple[int, int, int | None]]:
        """Shard, piece and tokens. Pieces to come have None, and run to the usual shard's length."""
        usual = self._usual_shard
        for first in range(0, self.shard_count, GROUP):
            group = range(first, min(first + GROUP, self.shard_count))
            reached = 0
            for number in itertools.count():
                entries: list[tuple[int, int, int | None]] = []
                for shard in group:
                    progress = self.shards.get(shard, ShardProgress())
                    if number < len(progress.pieces):
                        entries.append((shard, number, progress.pieces[number]))
                    elif not progress.done and (number == len(progress.pieces) or reached <= usual):
                        entries.append((shard, number, None))
                if not entries:
                    break
                yield from entries
                reached += piece_size(number)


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
        sources = {name: Source(**fields) for name, fields in content["sources"].items()}
        for name, source in sources.items():
            source.shards = {
                int(shard): ShardProgress(tuple(fields["pieces"]), fields["documents"], fields["done"])
                for shard, fields in content["sources"][name]["shards"].items()
            }
        mixture, vocabulary = content["mixture"], content["vocabulary"]
        return cls(mixture and Mixture(**mixture), vocabulary and Vocabulary(**vocabulary), content["shares"], sources)

    def write(self, store: epath.Path) -> None:
        storage.write_json(store / MANIFEST_FILE, {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    def identity(self) -> dict[str, Any]:
        sources = {name: self.sources[name].identity for name in self.shares}
        known = self.vocabulary and {"size": self.vocabulary.size, "fingerprint": self.vocabulary.fingerprint}
        return {**({"vocabulary": known} if known else {}), "shares": dict(self.shares), "sources": sources}
