"""Times the step of an unlearning method in float32, with AdamW and clipping. Every step sees all the rows given.

    python -m scripts.unlearning_step --data DIR [--model MODEL] [--method npo] [--rows 8] [--steps 4]

DIR holds TOFU's files (locuslab/TOFU, MIT).
"""

import argparse
import time
from collections.abc import Sequence
from typing import NamedTuple

import jax

from lamda_jax import hosts, loading
from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import sharding
from lamda_jax.training.run import Run
from lamda_jax.unlearning.batches import Curriculum
from lamda_jax.unlearning.method_choice import Method
from lamda_jax.unlearning.refusals import BUILT_IN_REFUSALS
from lamda_jax.unlearning.rows import Row
from lamda_jax.unlearning.splits import Data
from lamda_jax.unlearning.stages import PUBLISHED_OPTIMIZER, Model, Stage
from lamda_jax.unlearning.template import Template


class StepTimes(NamedTuple):
    reference_seconds: float
    """Paid once for each row, however many epochs and runs see it. It includes compiling and reading the weights."""
    first_seconds: float
    """The first step, which compiles."""
    step_seconds: list[float]
    tokens: int
    """Positions that a step computes, padding included."""
    cpu_seconds: list[float]


def time_steps(model: str, forget: Sequence[Row], retain: Sequence[Row], steps: int, method: str = "npo") -> StepTimes:
    stored, objective = loading.open_model(model), Method(name=method).build()
    tokenizer = stored.tokenizer
    assert tokenizer
    forgotten, retained = ([Template().example(tokenizer, row) for row in rows] for rows in (forget, retain))
    refusals = [Template().example(tokenizer, row, BUILT_IN_REFUSALS[0]) for row in forget]
    curriculum = Curriculum(forgotten, len(forget), steps + 1, 0, objective.parts, retained, lambda i, _: refusals[i])
    execution = Execution(dtype="float32")
    run = Run(model_dir="unused", batch_size=len(forget), optimizer=PUBLISHED_OPTIMIZER, execution=execution)

    began = time.perf_counter()
    learner, batches, table = Stage(method, Model(stored), run, curriculum, objective).parts(None)
    reference_seconds = time.perf_counter() - began
    state, placed = learner.state_from(loading.weights_on(execution.mesh, stored)), sharding(execution.mesh, "rows")
    rows, seconds, cpu_seconds = batches.batch_size, [], []
    for step in range(steps + 1):
        began, used = time.perf_counter(), time.process_time()
        batch = hosts.from_rows(batches.read(step, hosts.own_rows(placed, rows)), placed, rows)
        state, _ = jax.block_until_ready(learner.step(state, batch, learner.rate(step), table))
        seconds.append(time.perf_counter() - began)
        cpu_seconds.append(time.process_time() - used)
    tokens = batches.layout.folded * rows
    return StepTimes(reference_seconds, seconds[0], seconds[1:], tokens, cpu_seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--method", default="npo")
    parser.add_argument("--rows", type=int, default=8, help="forget rows, and as many retain rows")
    parser.add_argument("--steps", type=int, default=4)
    options = parser.parse_args()
    splits, count = Data(data=options.data).read(), options.rows
    times = time_steps(options.model, splits.forget[:count], splits.retain[:count], options.steps, options.method)
    print("\n".join(f"{name}: {value}" for name, value in times._asdict().items()))


if __name__ == "__main__":
    main()
