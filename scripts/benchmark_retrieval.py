"""Times document retrieval over many passages, and measures its recall on XQuAD.

    python scripts/benchmark_retrieval.py --data DIR [--passages 100000] [--peer]

DIR holds `dialog/xquad_en.json` (github.com/google-deepmind/xquad) and English prose in `corpus/wikipedia.jsonl`
(WikiText-2) and `corpus/c4.json.gz` (C4). The large collection is XQuAD's paragraphs among passages made of that
prose's sentences, drawn at random, so words are as frequent as in real text. The queries are XQuAD's questions.
`--peer` also runs bm25s, and needs `pip install bm25s PyStemmer`.
"""

import argparse
import json
import os
import random
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from lamda_jax.data.records import read_records, text_of
from lamda_jax.dialog.tools import Documents, Snippet
from lamda_jax.dialog.tools.passages import PASSAGE_WORDS

T = TypeVar("T")
Question = tuple[str, str | None]
"""Its text, and the source of the paragraph that answers it."""


def xquad(data: Path) -> tuple[list[Snippet], list[Question]]:
    articles = json.loads((data / "dialog/xquad_en.json").read_bytes())["data"]
    found = [paragraph for article in articles for paragraph in article["paragraphs"]]
    paragraphs = [Snippet(one["context"], f"xquad {number}") for number, one in enumerate(found)]
    return paragraphs, [
        (qa["question"], paragraphs[number].source) for number, one in enumerate(found) for qa in one["qas"]
    ]


def filler(data: Path, count: int) -> Iterator[Snippet]:
    texts = [text_of(row) for name in ("wikipedia.jsonl", "c4.json.gz") for row in read_records(data / "corpus" / name)]
    sentences = [f"{sentence}.".split()[:40] for text in texts for sentence in text.split(". ")]
    rng = random.Random(0)
    for number in range(count):
        words: list[str] = []
        while len(words) < 0.9 * PASSAGE_WORDS:
            words += rng.choice(sentences)
        yield Snippet(" ".join(words), f"filler {number}")


def timed(work: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def measure(search: Callable[[str], Sequence[Snippet]], questions: Sequence[Question]) -> dict[str, float]:
    results, seconds = zip(*(timed(search, question) for question, _ in questions), strict=True)
    hits = [[one.source == source for one in found] for found, (_, source) in zip(results, questions, strict=True)]
    return {
        **{f"recall_at_{k}": statistics.mean(any(row[:k]) for row in hits) for k in (1, 5)},
        "median_ms": 1000 * statistics.median(seconds),
        "p99_ms": 1000 * statistics.quantiles(seconds, n=100)[-1],
        "slowest_ms": 1000 * max(seconds),
    }


def peer(snippets: Sequence[Snippet]) -> Callable[[str], list[Snippet]]:
    import bm25s
    import Stemmer

    options = {"stopwords": "en", "stemmer": Stemmer.Stemmer("english"), "show_progress": False}
    index = bm25s.BM25()
    index.index(bm25s.tokenize([snippet.text for snippet in snippets], **options), show_progress=False)

    def search(query: str) -> list[Snippet]:
        numbers, _ = index.retrieve(bm25s.tokenize(query, **options), k=5, show_progress=False)
        return [snippets[number] for number in numbers[0]]

    return search


def report(name: str, **figures: float) -> None:
    figures["peak_memory_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # So far; Linux counts KB.
    print(json.dumps({"name": name} | {key: round(value, 3) for key, value in figures.items()}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--passages", type=int, default=100_000, metavar="N")
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    paragraphs, questions = xquad(options.data)
    report("XQuAD's paragraphs", **measure(Documents.of(paragraphs), questions))

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        path = Path(scratch, "documents.jsonl")
        with path.open("w", encoding="utf-8") as file:
            for part in (filler(options.data, options.passages - len(paragraphs)), paragraphs):
                file.writelines(f"{json.dumps(snippet._asdict())}\n" for snippet in part)
        _, first = timed(Documents.open, path)
        documents, second = timed(Documents.open, path)
        sizes = {
            "passages": len(documents),
            "documents_mb": path.stat().st_size / 1e6,
            "index_mb": sum(file.stat().st_size for file in Path(scratch, "lamda-jax").rglob("*")) / 1e6,
        }
        report("large", **sizes, first_start_s=first, second_start_s=second, **measure(documents, questions))

    if options.peer:
        report("bm25s, XQuAD's paragraphs", **measure(peer(paragraphs), questions))
        search, seconds = timed(peer, [*filler(options.data, options.passages - len(paragraphs)), *paragraphs])
        report("bm25s, large", first_start_s=seconds, **measure(search, questions))


if __name__ == "__main__":
    main()
