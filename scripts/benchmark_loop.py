"""Times `lamda train` on `small` beside its own bare step, on the same batches of a real corpus.

    python -m scripts.benchmark_loop --data CORPUS_DIR

The bare step runs before the command and after it. The loop's time includes reading batches and writing metrics.
"""

import argparse
import statistics
import tempfile
import time

from lamda_jax.configuration import configure
from lamda_jax.data.batches import MixtureBatches
from lamda_jax.data.store import TokenStore
from lamda_jax.pretraining import Pretraining
from lamda_jax.training.journal import read_metrics
from lamda_jax.training.objective import NextToken
from scripts.benchmark_step import Contender


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--steps", type=int, default=16)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        files = [f"gin_configs/{name}.gin" for name in ("models/small", "runs/pretrain")]
        job = configure(files, [f"CORPUS_DIR={options.data}", f"MODEL_DIR={folder}", f"TRAIN_STEPS={options.steps}"])
        assert isinstance(job, Pretraining) and job.model
        run, store = job.run, TokenStore.open(job.prepare()["store"])
        source = MixtureBatches(store, run.batch_size, run.sequence_length, run.seed)
        batches = [source.read(step, range(run.batch_size)) for step in range(options.steps)]
        learner = run.learner(job.model, NextToken(job.z_loss), options.steps)
        bare = Contender(learner.step, learner.random_state(0), batches[0])

        def bare_steps(some: list) -> None:
            for bare.batch in some:
                bare.run()

        bare_steps(batches[: options.steps // 2])
        started = time.perf_counter()
        job.train()
        whole = time.perf_counter() - started
        bare_steps(batches[options.steps // 2 :])
        steps = [run.batch_size * run.sequence_length / row["tokens_per_second"] for row in read_metrics(folder)]

    alone, looped, once = statistics.mean(bare.seconds[1:]), statistics.mean(steps[1:]), whole - sum(steps)
    every = run.keep.save_every
    print(f"A bare step takes {alone:.2f} s, and a step of the loop {looped:.2f} s: {alone / looped:.1%} of the rate.")
    print(f"Starting, compiling, validating and saving take {once:.0f} s.")
    print(f"With all of that every {every:,} steps: {alone / (looped + once / every):.1%}.")
    print(f"Packing fills {statistics.mean((one['decoder_segment_ids'] > 0).mean() for one in batches):.1%}.")


if __name__ == "__main__":
    main()
