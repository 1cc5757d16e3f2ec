"""Times the pair sampler, and filling a pool. benchmark_sandbox.py times the sandbox.

    python -m scripts.benchmark_correction --data DIR [--jobs share sampler fill]

DIR holds `gsm8k/train.jsonl` (GSM8K, MIT), whose questions fill the pool. Only `fill` needs it, and PyTorch.
"""

import argparse
import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from etils import epath

from lamda_jax.correction.batches import DRAWS, STEPS_PACKED_TOGETHER
from lamda_jax.correction.model_generator import ModelGenerator
from lamda_jax.correction.pairs import Pairing, PairSampler, Table
from lamda_jax.correction.pool import Pool
from lamda_jax.correction.pool_log import PoolLog
from lamda_jax.correction.pooling import Pooling
from lamda_jax.correction.similarity import TokenEmbedder
from lamda_jax.correction.tasks.math_programs import MathPrograms
from lamda_jax.data.packing import PackedExamples
from lamda_jax.data.tokenizer import scoring_last
from lamda_jax.loading import open_model
from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import sharding
from lamda_jax.timing import seconds_per_call
from lamda_jax.training.objective import NextToken
from lamda_jax.training.step import Learner
from lamda_jax.tuning import DEFAULT_OPTIMIZER
from scripts.measuring import seconds

EXECUTION = Execution(dtype="float32")


def random_table(inputs: int, slots: int, dim: int) -> Table:
    random, embeddings = np.random.default_rng(0), np.empty((inputs, slots, dim), np.float16)
    for part in np.array_split(embeddings, max(inputs // 1000, 1)):
        part[:] = (random.random(part.shape, np.float32) - 0.5) * (12 / dim) ** 0.5
    return Table(random.random((inputs, slots), np.float32), embeddings)  # type: ignore[arg-type]


def on_devices(table: Table) -> Table:
    return jax.block_until_ready(jax.device_put(table, sharding(EXECUTION.mesh, "rows")))


def listing_pairs(table: Table, pairing: Pairing, count: int, chunk: int = 250) -> np.ndarray:
    """The same distribution from a list of all pairs, in chunks that fit the cache. Every input here has a pair."""
    random, starts, drawn = np.random.default_rng(0), range(0, len(table.values), chunk), []
    for start, draws in zip(starts, random.multinomial(count, np.full(len(starts), 1 / len(starts))), strict=True):
        values, vectors = (np.asarray(x[start : start + chunk], np.float32) for x in table)
        gains = values[:, None, :] - values[:, :, None]
        weights = np.exp(pairing.alpha * gains + pairing.beta * vectors @ vectors.swapaxes(1, 2)) * (gains > 0)
        totals = weights.sum(2, keepdims=True)
        weights /= np.maximum(totals, 1e-30) * (totals > 0).sum(1, keepdims=True)
        pairs = np.flatnonzero(weights)
        so_far = np.cumsum(weights.ravel()[pairs], dtype=float)
        x, *outputs = np.unravel_index(pairs[np.searchsorted(so_far, random.random(draws) * so_far[-1])], weights.shape)
        drawn.append([start + x, *outputs])
    return np.concatenate(drawn, 1)


def share(options: argparse.Namespace) -> None:
    """With examples of 64 tokens, in 4 rows of 256, and a pool of 10,000 inputs at the default size."""
    rows, length, example = 4, 256, scoring_last([1] * 45, [2] * 20)
    sampler = PairSampler(on_devices(random_table(10_000, Pooling.slots, TokenEmbedder.dim)), Pairing(), EXECUTION)
    drawing = seconds_per_call(sampler.draw, 0, DRAWS) / STEPS_PACKED_TOGETHER  # One call is enough for those.
    learner = Learner(open_model(options.model).config, DEFAULT_OPTIMIZER, NextToken(), EXECUTION, 100)
    state, batch = learner.random_state(0), PackedExamples([example] * 16, rows, length).read(0, range(rows))

    def step() -> None:
        nonlocal state
        state = jax.block_until_ready(learner.step(state, batch, learner.rate(0))[0])

    learning = min(seconds(step) for _ in range(4))
    print(
        f"A step's pairs take {drawing * 1e3:.3f} ms, and the step {learning * 1e3:,.0f} ms: {drawing / learning:.4%}."
    )


def sampler(options: argparse.Namespace) -> None:
    """As many pairs as there are inputs, from a new pool."""
    table = random_table(options.inputs, 64, options.dim)
    placed = on_devices(table)

    def ours() -> None:
        own = PairSampler(placed, Pairing(), EXECUTION)
        for seed in range(-(-options.inputs // DRAWS)):
            jax.device_get(own.draw(seed, DRAWS))

    first, best = seconds(ours), min(seconds(ours) for _ in range(3))
    peer = seconds(functools.partial(listing_pairs, table, Pairing(), options.inputs))
    whole = jax.jit(lambda table: PairSampler(table, Pairing(), EXECUTION).draw(0, DRAWS)).lower(placed).compile()
    print(
        f"{options.inputs:,} pairs from {options.inputs:,} inputs of 64 outputs in {options.dim} dimensions: "
        f"{best:.3f} s ({first:.2f} s with compiling), and NumPy {peer:.2f} s: {peer / best:.1f} times as fast. "
        f"The pool takes {sum(x.nbytes for x in table) / 1e6:,.0f} MB, and the sampler "
        f"{whole.memory_analysis().temp_size_in_bytes / 1e6:,.0f} MB more."  # type: ignore[union-attr]
    )


def fill(options: argparse.Namespace) -> None:
    """Ours also scores and saves its drafts. transformers gets prompts sorted by length."""
    import torch
    import transformers

    task = MathPrograms(decoding={"top_p": 0.9, "max_new_tokens": options.max_new_tokens})
    inputs, pooling = task.read(options.data / "gsm8k/train.jsonl")[: options.prompts], Pooling()
    generator = ModelGenerator.open(options.model, execution=EXECUTION)

    def ours() -> None:
        generator.model.engine.tree.forget()
        with tempfile.TemporaryDirectory() as folder:
            fresh = MathPrograms(decoding=task.decoding)  # A task remembers what it has run.
            pooling.fill(PoolLog(epath.Path(folder), Pool(inputs, pooling.slots), fresh, True), generator, 0)

    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.float32, trust_remote_code=True
    )
    tokenizer, stops = generator.tokenizer, list(generator.tokenizer.stop_ids)
    dialogs = (tokenizer.encode_dialog([{"role": "user", "content": x.prompt}], open_reply=True) for x in inputs)
    prompts = sorted((torch.tensor(dialog.tokens) for dialog in dialogs), key=len)
    padded = functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True, padding_side="left")

    def peer(size: int) -> None:
        for batch in (prompts[start : start + size] for start in range(0, len(prompts), size)):
            model.generate(
                padded(batch),
                attention_mask=padded([torch.ones_like(prompt) for prompt in batch]),
                do_sample=True,
                top_k=0,
                num_return_sequences=pooling.samples,
                eos_token_id=stops,
                pad_token_id=stops[0],
                **task.decoding,
            )

    first, best = seconds(ours), seconds(ours)
    print(f"Filling {len(inputs)} inputs with {pooling.samples} drafts: {best:.1f} s ({first:.1f} s the first time).")
    for size in options.batches:
        theirs = seconds(functools.partial(peer, size))
        print(f"transformers, {size} prompts a batch: {theirs:.1f} s, so ours is {theirs / best:.2f} times as fast.")


def main(arguments: Sequence[str] | None = None) -> None:
    jobs = {job.__name__: job for job in (share, sampler, fill)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="DIR")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=list(jobs))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a Hugging Face folder or name")
    parser.add_argument("--inputs", type=int, default=100_000, help="of the sampler's pool")
    parser.add_argument("--dim", type=int, default=64, help="of its embeddings")
    parser.add_argument("--prompts", type=int, default=24, help="to fill a pool for")
    parser.add_argument("--max-new-tokens", type=int, default=48)
    parser.add_argument("--batches", type=int, nargs="+", default=[4, 8], help="prompts at once, for transformers")
    options = parser.parse_args(arguments)
    if "fill" in options.jobs and not options.data:
        parser.error("fill needs --data.")
    for name in options.jobs:
        jobs[name](options)


if __name__ == "__main__":
    main()
