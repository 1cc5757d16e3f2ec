"""Times what `lamda train` adds to its bare step, on a real corpus.

    python -m scripts.benchmark_loop --data CORPUS_DIR [--only loop resume input]

loop    `small` beside its own bare step, which runs before the command and after it, on the same batches. The loop's
        time includes reading batches and writing metrics.
resume  One more step of `tiny`, where nothing hides a slow start, from step 10 and from step 1,000,000.
input   One host's batches, from a disk and from an emulated bucket, onto the devices.
"""

import argparse
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import jax

from lamda_jax import hosts
from lamda_jax.configuration import configure
from lamda_jax.data.batches import MixtureBatches
from lamda_jax.data.store import TokenStore
from lamda_jax.model.sharding import MeshShape, sharding
from lamda_jax.pretraining import Pretraining
from lamda_jax.run_folder import METRICS
from lamda_jax.training import checkpoints
from lamda_jax.training.journal import read_metrics
from lamda_jax.training.loop import Trainer
from lamda_jax.training.objective import NextToken
from scripts.benchmark_step import Contender
from scripts.bucket_emulator import BUCKET, emulated_bucket

LATENCY = 0.03


def pretraining(options: argparse.Namespace, model: str, folder: Path, steps: int, *more: str) -> Pretraining:
    files = [f"gin_configs/{name}.gin" for name in (f"models/{model}", "runs/pretrain")]
    job = configure(files, [f"CORPUS_DIR={options.data}", f"MODEL_DIR={folder}", f"TRAIN_STEPS={steps}", *more])
    assert isinstance(job, Pretraining)
    return job


def timed(work: Callable[..., Any], seconds: list[float]) -> Callable[..., None]:
    def timing(*arguments: Any) -> None:
        started = time.perf_counter()
        work(*arguments)
        seconds.append(time.perf_counter() - started)

    return timing


def loop(options: argparse.Namespace, scratch: Path) -> None:
    job = pretraining(options, options.model, scratch / "loop", options.steps)
    assert job.model
    run, store = job.run, TokenStore.open(job.prepare()["store"])
    source = MixtureBatches(store, run.batch_size, run.sequence_length, run.seed)
    batches = [source.read(step, range(run.batch_size)) for step in range(options.steps)]
    learner = run.learner(job.model, NextToken(job.z_loss), options.steps)
    bare = Contender(learner.step, learner.random_state(0), batches[0], learner.rate(0))
    whole, saves = list[float](), list[float]()

    def bare_steps(some: list) -> None:
        for bare.batch in some:
            bare.run()

    bare_steps(batches[: options.steps // 2])
    timed(job.train, whole)()
    bare_steps(batches[options.steps // 2 :])
    steps = [run.batch_size * run.sequence_length / row["tokens_per_second"] for row in read_metrics(run.folder.path)]
    with mock.patch.object(Trainer, "_save", timed(Trainer._save, saves)):  # Without the first save's compiling.
        pretraining(options, options.model, scratch / "loop", options.steps + 1).train()

    alone, looped, once = statistics.mean(bare.seconds[1:]), statistics.mean(steps[1:]), whole[0] - sum(steps)
    every = run.keep.save_every
    print(f"A bare step takes {alone:.2f} s, and a step of the loop {looped:.2f} s: {alone / looped:.1%} of the rate.")
    print(f"Starting, compiling, validating and saving take {once:.0f} s.")
    print(f"With all of that every {every:,} steps: {alone / (looped + once / every):.1%}.")
    print(f"A save blocks for {saves[0]:.2f} s: {saves[0] / (every * looped + saves[0]):.3%} of a run.")
    print(f"Packing fills {statistics.mean((one['decoder_segment_ids'] > 0).mean() for one in batches):.1%}.")


def resume(options: argparse.Namespace, scratch: Path) -> None:
    """The long run is the short one with its step count changed, and a line of metrics for every step."""
    starts = {step: list[float]() for step in (10, 1_000_000)}

    def job(start: int, steps: int) -> Pretraining:
        return pretraining(options, "tiny", scratch / str(start), steps, f"STORE_DIR={scratch / 'store'}")

    for start in starts:
        job(start, max(starts)).prepare()
        folder = (short := job(start, 9)).train()
        state = checkpoints.restore(folder, 9, short.run.learner(folder.model(9).config, NextToken(), 9).abstract_state)
        saver, row = checkpoints.Saver(folder, short.run.keep), read_metrics(folder.path)[0]
        saver.save(start, state._replace(step=state.step + start - 9), {})
        saver.close()
        with Path(folder.path / METRICS).open("a") as file:
            file.writelines(json.dumps(row | {"step": step}) + "\n" for step in range(10, start + 1))
    for more in range(1, options.repeats + 1):
        for start, seconds in starts.items():
            timed(job(start, start + more).train, seconds)()
    for start, seconds in starts.items():
        print(f"From step {start:,}, resuming, a step, validating and saving take {min(seconds):.2f} s.")


def input_path(options: argparse.Namespace, scratch: Path) -> None:
    store = Path(
        pretraining(options, "tiny", scratch / "input", 10**6, f"STORE_DIR={scratch / 'store'}").prepare()["store"]
    )
    time_batches(str(store))
    with emulated_bucket(LATENCY) as (bucket, environment):
        for path in filter(Path.is_file, store.rglob("*")):
            bucket.put(f"store/{path.relative_to(store)}", path.read_bytes())
        program = f"from scripts.benchmark_loop import time_batches; time_batches('gs://{BUCKET}/store')"
        subprocess.run([sys.executable, "-c", program], env=os.environ | environment, check=True)
        print(f"Each of the bucket's {len(bucket.requests):,} requests took {LATENCY * 1000:.0f} ms more.")


def time_batches(store: str, rows: int = 256, length: int = 1024, steps: int = 50) -> None:
    source, layout = MixtureBatches(TokenStore.open(store), rows, length, 0), sharding(MeshShape().build(), "rows")
    seconds = list[float]()
    for step in range(2 * steps):
        timed(lambda at: jax.block_until_ready(hosts.from_rows(source.read(at, range(rows)), layout, rows)), seconds)(
            step
        )
    first, rate = sum(seconds[:steps]), steps * rows * length / sum(seconds[steps:])
    print(
        f"{store}: {steps} batches of {rows} x {length:,} take {first:.1f} s, then {rate / 1e6:.1f}M tokens a second."
    )


def main() -> None:
    parts = {"loop": loop, "resume": resume, "input": input_path}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--model", default="small", help="of the loop; default: %(default)s")
    parser.add_argument("--steps", type=int, default=16, help="of the loop")
    parser.add_argument("--repeats", type=int, default=3, help="of each resume; the fastest counts")
    options = parser.parse_args()
    logging.getLogger("lamda_jax.data.store").setLevel(logging.ERROR)  # A million steps repeat any small corpus.
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.only:
            parts[name](options, Path(scratch))


if __name__ == "__main__":
    main()
