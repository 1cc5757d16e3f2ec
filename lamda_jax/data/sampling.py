"""What is taken from the opening of each source: the validation documents and the vocabulary's text."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lamda_jax.data import pieces
from lamda_jax.data.documents import Document, Shard
from lamda_jax.data.shards import interleaved
from lamda_jax.data.store import MOST_USEFUL_REPEATS
from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.errors import InputError

ONE_IN = 20
"""At most one document in this many is held out, and always at least one."""
_CHARACTERS_PER_TOKEN = 4
_EXCERPT = 2048


class Split(NamedTuple):
    validation: list[Document]
    held_out: frozenset[str]
    """A document that has one of these digests is not for training."""
    training: Iterator[Document]


def split(name: str, shards: Sequence[Shard], validation_tokens: int) -> Split:
    """Holds out the documents with the lowest digests among the source's first few megabytes."""
    documents = interleaved(shards)
    wanted = validation_tokens * _CHARACTERS_PER_TOKEN
    distinct: dict[str, Document] = {}
    sample, size = [], 0
    for document in documents:
        sample.append(document)
        distinct.setdefault(document.digests()[-1], document)
        size += document.characters
        if size >= wanted * ONE_IN * 3 and len(distinct) > 1:
            break
    if not sample:
        raise InputError(f"The source {name} is empty: it holds no text.")
    if len(distinct) == 1:
        raise InputError(f"The source {name} holds one distinct document. Training and validation need one each.")
    validation = []
    for digest in sorted(distinct)[: max(len(distinct) // ONE_IN, 1)]:
        if wanted > 0:
            validation.append(distinct[digest])
            wanted -= min(distinct[digest].characters, _EXCERPT)
    held_out = frozenset(digest for document in validation for digest in document.digests())
    training = (one for one in itertools.chain(sample, documents) if held_out.isdisjoint(one.digests()))
    return Split(validation, held_out, training)


def encode_validation(documents: Sequence[Document], tokenizer: Tokenizer, budget: int) -> tuple[list[np.ndarray], int]:
    """The tokens, and the bytes of text that they spell. Long documents are cut to share the budget."""
    encoded: list[np.ndarray] = []
    size = 0
    whole = sorted(((one.encode(tokenizer), one) for one in documents), key=lambda pair: len(pair[0]))
    for index, (tokens, document) in enumerate(whole):
        room = min(max(budget // (len(whole) - index), 32), budget)
        while len(tokens) > room and (characters := document.characters * room // len(tokens)):
            document = document.opening(characters)
            tokens = document.encode(tokenizer)[:-1]  # It does not end here.
        if len(tokens) <= room or not encoded:
            encoded.append(np.array(tokens, pieces.token_type(tokenizer.vocab_size)))
            budget = max(budget - len(tokens), 0)
            size += sum(len(text.encode()) for text in document.texts)
    return encoded, size


def vocabulary_sample(
    sources: Mapping[str, Iterator[Document]], shares: Mapping[str, float], characters: int
) -> Iterator[str]:
    """Text in the mixture's shares. As in training, a source that is short of its share is repeated."""
    taken = {name: _take(documents, shares[name] * characters) for name, documents in sources.items()}
    sizes = {name: sum(map(len, texts)) for name, texts in taken.items()}
    total = min(characters, max(sizes[name] / shares[name] for name in sizes))
    for name, texts in taken.items():
        wanted = min(round(shares[name] * total), MOST_USEFUL_REPEATS * sizes[name])
        for text in itertools.cycle(texts):
            if wanted <= 0:
                break
            yield text[:wanted]
            wanted -= len(text)


def _take(documents: Iterator[Document], characters: float) -> list[str]:
    texts = []
    for document in documents:
        texts += document.texts
        if (characters := characters - document.characters) <= 0:
            break
    return texts
