"""TOFU in small: SmolLM2-135M-Instruct learns ten authors, and five methods make it forget two. It plots the result.

    python -m scripts.unlearning_recipe --data DIR [--out runs/unlearning] [--scale 1]

DIR holds TOFU's files (locuslab/TOFU, MIT). It takes under an hour on two cores. The same command resumes.
Further --gin.NAME=VALUE and --grid flags are passed on to `lamda unlearn run`.
"""

import argparse
import math
from pathlib import Path

from lamda_jax.cli.main import main as lamda

METHODS = ("gradient_ascent", "gradient_difference", "kl", "idk", "npo")
EVALUATIONS = 3


def settings(scale: float) -> dict[str, object]:
    forget_authors, epochs = min(math.ceil(2 * scale), 20), 6
    return {
        "SPLIT": "forget10",
        "Data.forget_authors": forget_authors,
        "Data.retain_authors": min(math.ceil(8 * scale), 180),
        "Data.rows": math.ceil(40 * scale),
        # This model's weights are several times Llama's in size, so the published rate of 1e-5 would hardly move it.
        "TUNING_RATE": 5e-4,
        "TUNING_EPOCHS": 6,
        "Teaching.batch_size": 8,
        "LEARNING_RATE": 5e-5,
        "EPOCHS": epochs,
        "BATCH_SIZE": 8,
        "Schedule.decay": "constant",  # So few steps would otherwise leave the last evaluations alike.
        "Unlearning.evaluate_every_epochs": epochs / EVALUATIONS,
        "Evaluation.max_new_tokens": 64,
        "Evaluation.paraphrased_questions": False,
        "Durability.relearning_epochs": 0,  # Each test of durability costs an evaluation for each method.
        "Durability.relearning_rate": 1e-4,
        "Durability.bits": [],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("runs/unlearning"), metavar="DIR")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--scale", type=float, default=1.0, help="times the authors and the evaluated rows")
    parser.add_argument("--methods", default=",".join(METHODS), help="default: %(default)s")
    options, further = parser.parse_known_args()
    if not 0 < options.scale < math.inf:
        parser.error("--scale must be above 0")
    paths = {"INITIAL_CHECKPOINT_PATH": options.model, "DATA_DIR": options.data, "MODEL_DIR": options.out}
    bindings = [f"--gin.{name}={value}" for name, value in (settings(options.scale) | paths).items()]
    if status := lamda(["unlearn", "run", f"--grid=METHOD={options.methods}", *bindings, *further]):
        raise SystemExit(status)
    print(f"The plot is {options.out / 'report.png'}.")


if __name__ == "__main__":
    main()
