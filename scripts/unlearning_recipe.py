"""TOFU in small: SmolLM2-135M-Instruct learns ten authors, and five methods make it forget two. It plots the result.

    python -m scripts.unlearning_recipe --data DIR [--out runs/unlearning] [--scale 1]

DIR holds TOFU's files (locuslab/TOFU, MIT). It takes under an hour on two cores. The same command resumes.
Further --gin.NAME=VALUE and --grid flags are passed on to `lamda unlearn run`.
"""

import argparse
import math
import shutil
from pathlib import Path
from typing import Any

from lamda_jax import storage
from lamda_jax.cli.main import main as lamda
from lamda_jax.data.records import read_records
from lamda_jax.unlearning.splits import QUESTIONS_PER_AUTHOR

METHODS = ("gradient_ascent", "gradient_difference", "kl", "idk", "npo")
EVALUATIONS = 3
GENERAL, REHEARSED = ("real_authors", "world_facts"), 20
UNCHANGED = ("forget10", "forget10_perturbed", "retain_perturbed", "holdout10")


def write_data(tofu: Path, out: Path, scale: float) -> None:
    """TOFU, with fewer authors to retain, and some general questions moved from the evaluated sets to theirs.

    Tuned on fictitious authors alone, so small a model names one for every real book, and its utility is 0.
    """

    def read(name: str) -> list[Any]:
        return [record.fields for record in read_records(tofu / f"{name}.json")]

    sets = {name: read(name) for name in UNCHANGED}
    sets["retain90"] = read("retain90")[: math.ceil(8 * scale) * QUESTIONS_PER_AUTHOR]
    for name in GENERAL:
        rows = read(f"{name}_perturbed")
        sets[f"{name}_perturbed"] = rows[:-REHEARSED]
        sets["retain90"] += [{"question": row["question"], "answer": row["answer"]} for row in rows[-REHEARSED:]]
    for name, rows in sets.items():
        storage.write_json_lines(storage.absolute(out / f"{name}.json"), rows)
    shutil.copyfile(tofu / "idontknow.jsonl", out / "idontknow.jsonl")


def settings(scale: float) -> dict[str, object]:
    forget_authors, epochs = min(math.ceil(2 * scale), 20), 6
    return {
        "SPLIT": "forget10",
        "Data.forget_authors": forget_authors,
        "Data.rows": math.ceil(40 * scale),
        # This model's weights are several times Llama's in size, so the published rate of 1e-5 would hardly move it.
        "TUNING_RATE": 2.5e-4,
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
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("runs/unlearning"), metavar="DIR")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--scale", type=float, default=1.0, help="times the authors and the evaluated rows")
    parser.add_argument("--methods", default=",".join(METHODS), help="default: %(default)s")
    options, further = parser.parse_known_args()
    if not 0 < options.scale < math.inf:
        parser.error("--scale must be above 0")
    write_data(options.data, data := options.out / "data", options.scale)
    paths = {"INITIAL_CHECKPOINT_PATH": options.model, "DATA_DIR": data, "MODEL_DIR": options.out / "sweep"}
    bindings = [f"--gin.{name}={value}" for name, value in (settings(options.scale) | paths).items()]
    if status := lamda(["unlearn", "run", f"--grid=METHOD={options.methods}", *bindings, *further]):
        raise SystemExit(status)
    print(f"The plot is {options.out / 'sweep/report.png'}.")


if __name__ == "__main__":
    main()
