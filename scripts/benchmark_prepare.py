"""Times preparation beside SeqIO's own iteration of the same mixture, and the reading of batches.

    python scripts/benchmark_prepare.py --data CORPUS_DIR

CORPUS_DIR holds the six sources, and is small: it is read into memory to make a corpus ten times its size.
Each side runs as a whole command with the same vocabulary, until it has tokenised the same number of tokens.
"""

import argparse
import collections
import contextlib
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from lamda_jax.data.corpus import Corpus
from lamda_jax.data.prepare import prepare
from lamda_jax.data.store import TokenStore

LENGTH = 1024
EVERYTHING = 1 << 40
WORD = re.compile(r"\S+")


def run_ours(data: str, store: str, vocabulary_of: str = "") -> dict[str, Any]:
    tokenizer = TokenStore.open(vocabulary_of).tokenizer if vocabulary_of else None
    prepared = prepare(Corpus(directory=data), store, tokens=EVERYTHING, tokenizer=tokenizer)
    return {"tokens": sum(row.tokens for row in prepared.usage(0))}


def run_seqio(data: str, vocabulary_of: str, tokens: str) -> dict[str, Any]:
    """SeqIO cuts each document to the row's length. The tokens that it cuts off count in its favour."""
    from lamda_jax import tasks  # isort: skip (first, to set TensorFlow up)
    import seqio
    import tensorflow as tf

    tasks.bind(Corpus(directory=data), TokenStore.open(vocabulary_of).tokenizer)
    mixture, lengths = seqio.get_mixture_or_task("lamda_pretraining"), {"targets": LENGTH}
    tokenised = tf.Variable(0, dtype=tf.int64)

    def count(example: Any) -> Any:
        tokenised.assign_add(tf.size(example["targets"], tf.int64))
        return example

    examples = mixture.get_dataset(None, shuffle=False, num_epochs=None, seed=0).map(count)
    examples = seqio.utils.trim_dataset(examples, lengths, mixture.output_features)
    filled = positions = 0
    for batch in seqio.LMFeatureConverter(pack=True)(examples, lengths).batch(32).as_numpy_iterator():
        filled += int((batch["decoder_segment_ids"] > 0).sum())
        positions += batch["decoder_segment_ids"].size
        if tokenised.numpy() >= int(tokens):
            break
    return {"tokens": int(tokenised.numpy()), "delivered": filled, "fill": filled / positions}


def run_import() -> dict[str, Any]:
    importlib.import_module("lamda_jax.tasks")
    return {}


def command(*arguments: object) -> dict[str, Any]:
    """Runs one side in a new process, and adds its time and the peak memory of all its processes together."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, __file__, "--side", *map(str, arguments)], stdout=subprocess.PIPE)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
        time.sleep(0.1)
    seconds = time.perf_counter() - start
    return json.loads(process.stdout.read()) | {"seconds": seconds, "megabytes": peak / 1e6}


def enlarge(data: str, sources: list[str], folder: Path, times: int) -> None:
    """Copies the corpus. Each copy respells the words that occur once, or the word cache would never miss."""
    from lamda_jax.data.shards import interleaved, shards_of

    corpus = Corpus(directory=data)
    documents = {name: list(interleaved(shards_of(corpus.datasets(name), 0))) for name in sources}
    texts = (text for some in documents.values() for document in some for text in document.texts)
    counts = collections.Counter(word for text in texts for word in WORD.findall(text))

    def respelt(text: str, copy: int) -> str:
        return WORD.sub(lambda word: word[0] + "aeiostnrl"[copy % 9] * (counts[word[0]] == 1), text) if copy else text

    folder.mkdir()
    for name, some in documents.items():
        with (folder / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            for copy in range(times):
                for content, _ in some:
                    row: dict[str, Any]
                    if isinstance(content, str):
                        row = {"text": respelt(content, copy)}
                    else:
                        row = {"messages": [turn | {"content": respelt(turn["content"], copy)} for turn in content]}
                    print(json.dumps(row, ensure_ascii=False), file=file)


def time_reading(store: TokenStore) -> None:
    from lamda_jax.data.batches import MixtureBatches

    print("\n| rows x length | step | tokens a second | positions filled |\n|---|---|---|---|")
    for rows, length in (256, 1024), (1024, 256), (8, 256):
        batches = MixtureBatches(store, rows, length, seed=0)
        for first in 10, 1_000_000:
            start, steps = time.perf_counter(), 0
            while (seconds := time.perf_counter() - start) < 0.5:
                batch = batches.read(first + steps, range(rows))
                steps += 1
            fill = (batch["decoder_segment_ids"] > 0).mean()
            rate = steps * rows * length / seconds
            print(f"| {rows} x {length} | {first:,} | {rate / 1e6:.1f}M | {fill:.1%} |")


def compare(data: str, sizes: list[int], scratch: Path) -> None:
    first = command("ours", data, scratch / "first")
    print(f"With the vocabulary's training: {first['seconds']:.1f} s, {first['megabytes']:.0f} MB.")
    print(f"Again, with nothing to do: {command('ours', data, scratch / 'first')['seconds']:.1f} s.")
    start = command("import")["seconds"]
    print(f"Both sides first import SeqIO: {start:.1f} s.\n")
    print("| corpus | tokens | ours | SeqIO | ratio | after import | as delivered | our memory | its fill |")
    print("|---" * 9 + "|")
    for times in sizes:
        size, folder = f"{times}x", scratch / f"corpus{times}" if times > 1 else Path(data)
        if times > 1:
            enlarge(data, list(TokenStore.open(scratch / "first").shares), folder, times)
        ours = command("ours", folder, scratch / size, scratch / "first")
        stock = command("seqio", folder, scratch / "first", ours["tokens"])
        rate = ours["tokens"] / ours["seconds"]
        faster, delivered = (rate * stock["seconds"] / stock[key] for key in ("tokens", "delivered"))
        working = faster * (1 - start / stock["seconds"]) / (1 - start / ours["seconds"])
        print(
            f"| {size} | {ours['tokens'] / 1e6:.1f}M | {ours['seconds']:.1f} s | {stock['seconds']:.1f} s "
            f"| {faster:.2f} | {working:.2f} | {delivered:.2f} "
            f"| {ours['megabytes']:.0f} MB | {stock['fill']:.1%} |",
            flush=True,
        )
    time_reading(TokenStore.open(scratch / size))


def main() -> None:
    if sys.argv[1:2] == ["--side"]:
        sides: dict[str, Any] = {"ours": run_ours, "seqio": run_seqio, "import": run_import}
        print(json.dumps(sides[sys.argv[2]](*sys.argv[3:])), flush=True)
        os._exit(0)  # Neither side is charged for unloading TensorFlow.
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True, metavar="DIR", help="a folder as CORPUS_DIR takes it")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="sizes of corpus, in copies")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(options.data, options.times, Path(scratch))


if __name__ == "__main__":
    main()
