"""Data sets cut into shards."""

import dataclasses
import itertools
import logging
import math
import random
from collections.abc import Iterator, Sequence
from typing import TypeVar

from lamda_jax import storage
from lamda_jax.data import catalogs, conversations, formats
from lamda_jax.data.corpus import Dataset
from lamda_jax.data.documents import Document, Shard
from lamda_jax.data.files import File, is_gzipped
from lamda_jax.data.formats import Part
from lamda_jax.data.manifest import GROUP
from lamda_jax.data.records import LONGEST_SECTION, Reader, Record, messages_of, text_of
from lamda_jax.errors import InputError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Span = tuple[File | str, Part]

# These decide which document goes where, so they belong to the store's format.
SMALLEST_SHARD, LARGEST_SHARD, USUAL_COUNT = 1 << 19, 1 << 26, 32
STRIPE, MOST_STRIPES = 1 << 25, 8
SECTIONS_OF_A_LONE_TEXT = 40
_PROBED_ROWS = 100


@dataclasses.dataclass(frozen=True)
class DatasetShard:
    reader: Reader
    kind: str
    spans: tuple[Span, ...]

    def documents(self) -> Iterator[Document]:
        try:
            yield from (one for one in self._documents(exact_rows=False) if not one.is_blank)
        except InputError:
            # Only a broken row is worth counting the lines before its shard for.
            for _ in self._documents(exact_rows=True):
                pass
            raise

    def _documents(self, exact_rows: bool) -> Iterator[Document]:
        parts = (self.reader.read(origin, part, exact_rows=exact_rows) for origin, part in self.spans)
        records = itertools.chain.from_iterable(parts)
        if self.kind == "forum":
            yield from (Document(turns, thread) for thread, turns in conversations.forum_dialogs(records))
            return
        for record in records:
            if self.kind == "irc":
                yield from map(Document, conversations.irc_dialogs(text_of(record)))
            elif self.kind == "dialogs" or (self.kind == "auto" and _is_dialog(record)):
                yield Document(messages_of(record))
            else:
                yield Document(text_of(record))


def _is_dialog(record: Record) -> bool:
    return record.fields.get("messages") not in (None, "")


def shards_of(datasets: Sequence[Dataset], seed: int) -> list[Shard]:
    """In a shuffled order that spreads each data set evenly, so that a short run meets them all."""
    placed = []
    for dataset in datasets:
        shards = shuffled(_cut(dataset, seed), seed)
        placed += [(rank / len(shards), shard) for rank, shard in enumerate(shards)]
    return [shard for _, shard in sorted(placed, key=lambda pair: pair[0])]


def shuffled(items: Sequence[T], seed: int) -> list[T]:
    draw = random.Random(seed).random  # Python keeps `random()` the same in every release, but not `shuffle()`.
    return sorted(items, key=lambda _: draw())


def _cut(dataset: Dataset, seed: int) -> list[DatasetShard]:
    reader = dataset.reader()
    groups: list[list[Span]]
    if catalogs.is_named(dataset.location):
        total = catalogs.part_count(dataset.location)
        groups = [[(dataset.location, Part(number, total))] for number in range(total)]
    else:
        files = reader.list_files(dataset.location)
        if len(files) == 1:  # One long text must still give documents to hold out.
            section = min(files[0].size // SECTIONS_OF_A_LONE_TEXT, LONGEST_SECTION)
            reader = dataclasses.replace(reader, section=section)
        groups = list(_group_files(shuffled(files, seed), reader))
    spans = [span for group in groups for span in group]
    kind = _kind(dataset, reader, spans)
    if kind == "irc":  # It is cut at its pauses.
        reader = dataset.reader()
    if kind == "forum":  # A reply may be anywhere, so the data set is read whole.
        groups = [[(origin, Part()) for origin in sorted({origin for origin, _ in spans})]]
    return [DatasetShard(reader, kind, tuple(group)) for group in groups]


def _kind(dataset: Dataset, reader: Reader, spans: Sequence[Span]) -> str:
    """Forums and IRC logs show in the first rows. Under `auto`, each row says whether it is a dialog."""
    if dataset.kind != "auto":
        return dataset.kind
    origins = list(dict.fromkeys(origin for origin, _ in spans))[:GROUP]
    probes = [rows for one in origins if (rows := list(itertools.islice(reader.read(one, Part()), _PROBED_ROWS)))]
    found = {_kind_of_rows(dataset, rows): rows[0].where for rows in probes}
    if len(mixed := [f"{kind} ({found[kind]})" for kind in ("dialogs", "forum", "irc") if kind in found]) > 1:
        raise InputError(
            f"{dataset.location} holds several kinds of data: {', '.join(mixed)}. "
            "List each kind's files as a data set of its own in Corpus.sources."
        )
    kind = _kind_of_rows(dataset, [row for rows in probes for row in rows])
    for rows in probes if kind == "irc" else ():
        if not any(dialog for row in rows for dialog in conversations.irc_dialogs(text_of(row))):
            logger.warning(f"{rows[0].where} is among IRC logs and holds no message. Such text is left out.")
    return "auto" if kind == "dialogs" else kind


def _kind_of_rows(dataset: Dataset, rows: Sequence[Record]) -> str:
    names_text = "text" in dataset.columns and "messages" not in dataset.columns
    if not names_text and any(map(_is_dialog, rows)):
        return "dialogs"
    if any("parent_id" in row.fields for row in rows):
        return "forum"
    if conversations.is_irc_log(str(row.fields.get("text")) for row in rows):
        return "irc"
    return "documents" if names_text else "auto"


def _group_files(files: Sequence[File], reader: Reader) -> Iterator[list[Span]]:
    """Large files are cut and small ones joined."""
    target = min(max(sum(file.size for file in files) // USUAL_COUNT, SMALLEST_SHARD), LARGEST_SHARD)
    plain = [f for f in files if f.size > target and reader.format_of(f) == "json" and not is_gzipped(f.path)]
    in_lines = set(itertools.compress(plain, storage.each(formats.is_json_lines, (file.path for file in plain))))
    small: list[Span] = []
    size = 0
    for file in files:
        if file.size <= target:
            small.append((file, Part()))
            if (size := size + file.size) >= target:
                yield small
                small, size = [], 0
            continue
        if file in in_lines:
            total = math.ceil(file.size / target)
        else:  # Each stripe reads the whole file, which pays only where files are too few to fill the cores.
            total = min(math.ceil(file.size / STRIPE), MOST_STRIPES) if len(files) < GROUP else 1
        for number in range(total):
            yield [(file, Part(number, total))]
    if small:
        yield small


def interleaved(shards: Sequence[Shard]) -> Iterator[Document]:
    """A source's documents, taken in turn from a group of shards at a time."""
    for first in range(0, len(shards), GROUP):
        streams = [shard.documents() for shard in shards[first : first + GROUP]]
        for turn in itertools.zip_longest(*streams):
            yield from filter(None, turn)
