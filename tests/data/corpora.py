"""Small corpora, and preparation without its subprocess."""

import json
import random

import numpy as np

from lamda_jax.data import prepare as preparation
from lamda_jax.data.build import build
from lamda_jax.data.corpus import Corpus

SOURCES = ("dialogs", "c4", "code", "wikipedia", "english_web", "non_english_web")


def sentences(name, count, words=40):
    """Distinct texts of uneven length, each of which begins with its source's name."""
    rng = random.Random(name)
    lexicon = ["".join(rng.choices("abcdefghijklmnoé語", k=rng.randint(2, 7))) for _ in range(300)]
    return [f"{name} {n} " + " ".join(rng.choices(lexicon, k=rng.randint(1, words))) for n in range(count)]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": row} if isinstance(row, str) else row) + "\n" for row in rows))
    return str(path)


def write_corpus(folder):
    for index, name in enumerate(SOURCES):
        rows = sentences(name, 80, words=10 + 30 * index)
        if name == "dialogs":
            rows = [{"messages": [text, "Yes.", text[::-1]]} for text in rows]
        write_rows(folder / f"{name}.jsonl", rows)
    return Corpus(directory=str(folder), vocab_size=600, workers=1)


def prepare_here(corpus, store, **options):
    """`prepare`, and how many subprocesses it would have started."""
    started, original = [], preparation._build_in_subprocess
    preparation._build_in_subprocess = lambda *arguments: started.append(1) or build(*arguments)
    try:
        return preparation.prepare(corpus, store, **{"tokens": 10_000} | options), len(started)
    finally:
        preparation._build_in_subprocess = original


def split_documents(tokens, end_id=1):
    return [tuple(part.tolist()) for part in np.split(tokens, np.flatnonzero(tokens == end_id) + 1) if len(part)]


def training_documents(store, source):
    return split_documents(np.concatenate(list(store.training_tokens(source))), store.tokenizer.end_id)


def validation_documents(store, source):
    batch, _ = store.validation(source, 1 << 15)
    tokens, segments = batch["decoder_target_tokens"][0], batch["decoder_segment_ids"][0]
    return [tuple(tokens[segments == number].tolist()) for number in range(1, segments.max() + 1)]


def all_texts(store, source):
    documents = training_documents(store, source) + validation_documents(store, source)
    return sorted(map(store.tokenizer.decode, documents))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
