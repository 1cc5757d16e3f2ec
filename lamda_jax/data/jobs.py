"""Tokenising one shard, and doing that on every core."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from etils import epath

from lamda_jax.data import pieces
from lamda_jax.data.documents import Shard
from lamda_jax.data.manifest import ShardProgress, piece_file, piece_size
from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.data.vocabulary import load_tokenizer
from lamda_jax.data.word_cache import with_word_cache
from lamda_jax.errors import RunError

Report = Callable[[int], object]
Runner = Callable[[Sequence["Job"]], Iterator[tuple["Job", ShardProgress]]]


@dataclasses.dataclass(frozen=True)
class Job:
    source: str
    number: int
    shard: Shard
    progress: ShardProgress
    pieces: int
    """How many the shard should have afterwards."""
    held_out: frozenset[str]
    vocabulary: epath.Path
    folder: epath.Path


def prepare_shard(job: Job, report: Report = lambda tokens: None) -> ShardProgress:
    """Writes a shard's next pieces. It shares nothing with other jobs, and running it twice does no harm."""
    tokenizer = _tokenizer(job.vocabulary)
    dtype = pieces.token_type(tokenizer.vocab_size)
    lengths, read = list(job.progress.pieces), job.progress.documents
    documents = itertools.islice(job.shard.documents(), read, None)
    while len(lengths) < job.pieces:
        encoded, length, size = [], 0, piece_size(len(lengths))
        for document in documents:
            read += 1
            if job.held_out.isdisjoint(document.digests()):
                encoded.append(np.array(document.encode(tokenizer), dtype))
                if (length := length + len(encoded[-1])) >= size:
                    break
        if encoded:
            pieces.write_piece(job.folder / piece_file(job.number, len(lengths)), encoded)
            lengths.append(length)
            report(length)
        if length < size:
            return ShardProgress(tuple(lengths), read, done=True)
    return ShardProgress(tuple(lengths), read)


@functools.lru_cache(maxsize=1)
def _tokenizer(folder: epath.Path) -> Tokenizer:
    return with_word_cache(load_tokenizer(folder))


def exit_after(wait: Callable[[], object]) -> None:
    def watch() -> None:
        wait()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def runner(workers: int, report: Report) -> Iterator[Runner]:
    """A function that runs jobs and yields each as it ends. `report` hears of tokens as they are written."""
    if workers == 1:
        yield lambda jobs: ((job, prepare_shard(job, report)) for job in jobs)
        return
    context = multiprocessing.get_context("spawn")  # TensorFlow's threads do not survive a fork.
    written = context.Value("q", 0)

    def run(jobs: Sequence[Job]) -> Iterator[tuple[Job, ShardProgress]]:
        waiting = iter(jobs)
        running: dict[concurrent.futures.Future[ShardProgress], Job] = {}
        while True:
            running |= {pool.submit(_work, job): job for job in itertools.islice(waiting, 2 * workers - len(running))}
            if not running:
                return
            ended, _ = concurrent.futures.wait(running, 0.5, concurrent.futures.FIRST_COMPLETED)
            with written.get_lock():
                tokens, written.value = written.value, 0
            report(tokens)
            yield from ((running.pop(future), future.result()) for future in ended)

    others = set(multiprocessing.active_children())
    with concurrent.futures.ProcessPoolExecutor(workers, context, _start_worker, (written,)) as pool:
        try:
            yield run
        except concurrent.futures.BrokenExecutor:
            raise RunError("A preparation worker died. If memory ran out, lower Corpus.workers.") from None
        finally:  # An error does not wait for the other shards.
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()


_written: Any = None


def _start_worker(written: Any) -> None:
    global _written
    _written = written
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if parent := multiprocessing.parent_process():
        exit_after(parent.join)


def _work(job: Job) -> ShardProgress:
    def report(tokens: int) -> None:
        with _written.get_lock():
            _written.value += tokens

    return prepare_shard(job, report)
