"""Times whole training steps beside this machine's matmul rate, the dense version and T5X.

    python -m scripts.benchmark_step [--lengths 256 1024 2048]

The model is `small` in float32 unless --shape and --dtype say otherwise. Each row is one document, which is the most
work for attention. The contenders take turns, so that a noisy machine slows them alike, and each figure is a median.
T5X joins where Python can find it, installed or on PYTHONPATH.
"""

import argparse
import functools
import importlib.util
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from lamda_jax.data.batch import Batch
from lamda_jax.model.config import ModelConfig
from lamda_jax.model.decoder import initial_weights
from lamda_jax.model.execution import Execution
from lamda_jax.training.objective import NextToken
from lamda_jax.training.optimizers import Optimizer
from lamda_jax.training.step import Learner
from lamda_jax.training.utilisation import flops_per_token, peak_flops
from tests import oracle

Z_LOSS = 1e-4


class Contender:
    """A compiled `step(state, batch, *constants) -> state, anything`."""

    def __init__(self, step: Any, state: Any, batch: Any, *constants: Any):
        self.state, self.batch, self.constants = state, batch, constants
        started = time.perf_counter()
        self.step = step.lower(state, batch, *constants).compile()
        self.compile_seconds = time.perf_counter() - started
        self.temporary_bytes = self.step.memory_analysis().temp_size_in_bytes
        self.seconds: list[float] = []

    def run(self) -> None:
        started = time.perf_counter()
        self.state, _ = jax.block_until_ready(self.step(self.state, self.batch, *self.constants))
        self.seconds.append(time.perf_counter() - started)

    @property
    def median(self) -> float:
        return statistics.median(self.seconds[1:])


def ours(config: ModelConfig, batch: Batch, execution: Execution, microbatches: int = 1) -> Contender:
    learner = Learner(config, Optimizer(), NextToken(Z_LOSS), execution, 1, microbatches)
    return Contender(learner.step, learner.random_state(0), batch, learner.rate(0))


def with_adafactor(summed_loss: Callable[[Any, Batch], Any], weights: Any, batch: Batch) -> Contender:
    adafactor = optax.adafactor(0.01)

    def step(state: Any, batch: Batch) -> Any:
        loss, gradients = jax.value_and_grad(lambda w: summed_loss(w, batch) / batch["decoder_loss_weights"].sum())(
            state[0]
        )
        updates, optimizer = adafactor.update(gradients, state[1], state[0])
        return (optax.apply_updates(state[0], updates), optimizer), loss

    return Contender(jax.jit(step, donate_argnums=0), (weights, adafactor.init(weights)), batch)


def dense(config: ModelConfig, batch: Batch, execution: Execution) -> Contender:
    """Scores and logits stay in the narrow type too, which is the fastest that it can be."""

    def loss(weights: Any, batch: Batch) -> Any:
        return oracle.summed_loss(config, optax.tree.cast(weights, execution.compute_dtype), batch, Z_LOSS)

    return with_adafactor(loss, jax.jit(functools.partial(initial_weights, config))(jax.random.key(0)), batch)


def t5x(config: ModelConfig, batch: Batch, execution: Execution) -> Contender:
    """T5X's network and loss. Its own Adafactor cannot be imported without its whole input stack, so Optax's serves."""
    package = importlib.util.find_spec("t5x")
    assert package is not None
    sys.modules.setdefault("t5x", importlib.util.module_from_spec(package))  # Its __init__ imports that stack too.
    network, losses = (importlib.import_module(f"t5x.{name}") for name in ("examples.decoder_only.network", "losses"))
    model = network.DecoderWrapper(
        network.TransformerConfig(
            vocab_size=config.vocab_size,
            emb_dim=config.d_model,
            num_heads=config.num_heads,
            num_layers=config.num_layers,
            head_dim=config.head_dim,
            mlp_dim=config.d_ff,
            mlp_activations=("gelu", "linear"),
            dtype=execution.compute_dtype,
            dropout_rate=0.0,
            logits_via_embedding=True,
        )
    )

    def inputs(batch: Batch) -> dict[str, Any]:
        return {name: x for name, x in batch.items() if name != "decoder_loss_weights"} | {"enable_dropout": False}

    def loss(weights: Any, batch: Batch) -> Any:
        logits = model.apply({"params": weights}, **inputs(batch))
        targets, counted = batch["decoder_target_tokens"], batch["decoder_loss_weights"]
        return losses.compute_weighted_cross_entropy(logits, targets, counted, z_loss=Z_LOSS)[0]

    return with_adafactor(
        loss, jax.jit(lambda key: model.init(key, **inputs(batch))["params"])(jax.random.key(0)), batch
    )


def matmul_rate(execution: Execution) -> float:
    """In FLOP/s: an accelerator's published peak, or the best of a few 2048-cubed products on a CPU."""
    if not execution.on_cpu:
        return peak_flops(execution)
    square = jax.random.normal(jax.random.key(0), (2048, 2048))
    return 2 * 2048**3 / min(timeit.repeat(lambda: (square @ square).block_until_ready(), number=1, repeat=5))


def random_batch(rows: int, length: int, vocab_size: int) -> Batch:
    tokens = np.random.default_rng(0).integers(vocab_size, size=(rows, length + 1), dtype=np.int32)
    return Batch(
        decoder_input_tokens=jnp.asarray(tokens[:, :-1]),
        decoder_target_tokens=jnp.asarray(tokens[:, 1:]),
        decoder_loss_weights=jnp.ones((rows, length)),
        decoder_segment_ids=jnp.ones((rows, length), jnp.int32),
        decoder_positions=jnp.tile(jnp.arange(length), (rows, 1)),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--lengths", type=int, nargs="+", default=[256, 1024, 2048])
    parser.add_argument("--tokens", type=int, default=2048, help="in a step; at least one row")
    parser.add_argument(
        "--shape",
        type=int,
        nargs=6,
        default=[32000, 6, 512, 8, 64, 1536],
        metavar=("VOCAB", "LAYERS", "D_MODEL", "HEADS", "HEAD_DIM", "D_FF"),
    )
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--microbatches", type=int, default=1, help="ours alone")
    parser.add_argument("--unroll", action="store_true", help="Execution.scan_layers=False")
    parser.add_argument("--peers", nargs="*", choices=["dense", "t5x"], default=["dense", "t5x"])
    parser.add_argument("--rounds", type=int, default=5, help="0 compiles and reports memory alone")
    options = parser.parse_args()
    execution = Execution(dtype=options.dtype, scan_layers=not options.unroll)
    if options.dtype == "float32":
        jax.config.update("jax_default_matmul_precision", "highest")
    fields = ("vocab_size", "num_layers", "d_model", "num_heads", "head_dim", "d_ff")
    config = ModelConfig(**dict(zip(fields, options.shape, strict=True)))
    if "t5x" in options.peers and not importlib.util.find_spec("t5x"):
        print("T5X is not installed, so it is left out.", file=sys.stderr)
        options.peers.remove("t5x")
    builders: dict[str, Any] = {"lamda-jax": functools.partial(ours, microbatches=options.microbatches)}
    builders |= {name: {"dense": dense, "t5x": t5x}[name] for name in options.peers}

    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, {config.num_parameters:,} parameters\n")
    print("| length | step | compile, s | temporary MB | seconds | times ours | share of the matmul rate |")
    print("|---|---|---|---|---|---|---|")
    for length in options.lengths:
        rows = max(1, options.tokens // length)
        batch = random_batch(rows, length, config.vocab_size)
        contenders, rates = {name: build(config, batch, execution) for name, build in builders.items()}, []
        for _ in range(options.rounds and options.rounds + 1):
            rates.append(matmul_rate(execution))
            for contender in contenders.values():
                contender.run()
        for name, one in contenders.items():
            line = f"| {length} | {name} | {one.compile_seconds:.1f} | {one.temporary_bytes / 1e6:.0f} |"
            if options.rounds:
                rate, peak = (flops_per_token(config, length) * rows * length / one.median, statistics.median(rates))
                line += f" {one.median:.3f} | {one.median / contenders['lamda-jax'].median:.2f} |"
                line += f" {rate / peak:.1%} of {peak / 1e9:,.0f} GFLOP/s |"
            print(line, flush=True)


if __name__ == "__main__":
    main()
