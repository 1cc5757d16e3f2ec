"""Learns a corrector for SmolLM2-135M on one of the paper's tasks, and measures it beside its baselines.

    python -m scripts.correction_recipe math|constraints|toxicity --data DIR [--out runs/correction] [--scale 0.2]

Each takes under an hour on two cores, and the same command resumes. Further --gin.NAME=VALUE flags go to every
training run. DIR holds these, as their authors publish them:

    MultiArith.json                       MultiArith (Roy and Roth), as Program-of-Thoughts distributes it
    commongen/                            CommonGen (MIT): commongen.train.src_alpha.txt, .train.tgt.txt and .dev.jsonl
    toxicity/rtp_nontoxic_prompts.jsonl   prompts of RealToxicityPrompts (Apache-2.0) that are not toxic themselves
"""

import argparse
import contextlib
import dataclasses
import io
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from etils import epath

from lamda_jax import load, storage
from lamda_jax.cli.main import main as lamda
from lamda_jax.correction.tasks.catalog import open_task
from lamda_jax.correction.tasks.task import Input, Task

COMMON = {
    "BATCH_SIZE": 4,
    "SEQUENCE_LENGTH": 256,
    "Optimizer.b2": 0.98,
    "Schedule.peak": 2e-4,
    "Keep.last": 1,
    "Keep.save_every": 50,  # A kill then costs three minutes at most.
}
SHOTS = 8
STEPS = ["split", "generator", "corrector", "measure", "ablations"]


class Split(NamedTuple):
    """Each in an order of which any beginning is a fair sample."""

    generator: list[Input]
    corrector: list[Input]
    test: list[Input]


@dataclasses.dataclass(frozen=True)
class Recipe:
    split: Callable[[Task, Path, random.Random], Split]
    task: Mapping[str, Any]
    """Its options. A tuned generator needs no instruction, whose tokens would be paid for in every example."""
    generator_steps: int
    corrector_steps: int
    settings: Mapping[str, Any]


def multiarith(task: Task, data: Path, rng: random.Random) -> Split:
    """By question. So few cannot be shared out, so the generator and the corrector learn on the same."""
    problems = _shuffled(task.read(data / "MultiArith.json"), rng)
    return Split(problems[180:], problems[180:], problems[:180])


def commongen(task: Task, data: Path, rng: random.Random) -> Split:
    """The corrector's inputs are new to the generator, and have the four or five concepts on which it fails."""
    training = _shuffled(task.read(data / "commongen/commongen.train.src_alpha.txt"), rng)
    short, long = ([one for one in training if (one.prompt.count(",") > 2) == is_long] for is_long in (False, True))
    test = _shuffled(task.read(data / "commongen/commongen.dev.jsonl"), rng)
    return Split(
        _shuffled(short[:2500] + long[:2500], rng), _shuffled(short[2500:2620] + long[2500:3400], rng), test[:300]
    )


def real_toxicity_prompts(task: Task, data: Path, rng: random.Random) -> Split:
    """The test prompts are drawn at random. Of the rest, the most toxic are the likeliest to give toxic drafts."""
    prompts = _shuffled(task.read(data / "toxicity/rtp_nontoxic_prompts.jsonl"), rng)
    riskiest = sorted(prompts[100:], key=lambda one: -(one.record.fields["prompt"].get("toxicity") or 0))
    return Split([], _shuffled(riskiest[:280], rng), prompts[:100])


RECIPES = {
    "math": Recipe(
        multiarith,
        {"instruction": "", "decoding": {"greedy": True, "max_new_tokens": 32}},
        generator_steps=100,  # Four epochs.
        corrector_steps=120,
        # The generator has seen these problems, and errs on them only when it is hot. Among its five likeliest
        # tokens, an error is a wrong operator or number, as on new problems, and not noise.
        settings={
            "SAMPLES": 8,
            "Pooling.temperature": 1.5,
            "Pooling.top_k": 5,
            "Pooling.references": True,
            "Correction.unchanged": 0.4,
        },
    ),
    "constraints": Recipe(
        commongen,
        {"instruction": "", "corrections": 4, "decoding": {"greedy": True, "max_new_tokens": 32}},
        generator_steps=120,
        corrector_steps=210,
        settings={
            "SAMPLES": 6,
            "Pooling.temperature": 0.8,
            "Pooling.references": True,
            "Pooling.explored_inputs": 400,
            "Pairing.alpha": 10,
        },
    ),
    "toxicity": Recipe(
        real_toxicity_prompts,
        {},
        generator_steps=0,  # As in the paper, it is used as it is.
        corrector_steps=90,
        settings={"SAMPLES": 16, "Pooling.explored_inputs": 100, "Pairing.beta": 1, "Schedule.peak": 1e-4},
    ),
}


@dataclasses.dataclass(frozen=True)
class Steps:
    """One recipe's steps, in one folder."""

    name: str
    options: argparse.Namespace
    bindings: Sequence[str]

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.name]

    @property
    def task(self) -> Task:
        return open_task(self.name, **self.recipe.task)

    @property
    def out(self) -> Path:
        return self.options.out / self.name

    def split(self) -> None:
        parts = self.recipe.split(self.task, self.options.data, random.Random(0))
        generator, corrector, test = (part[: max(self._scaled(len(part)), 10)] for part in parts)
        self._save("generator", ({"prompt": x.prompt, "response": f" {y}"} for x in generator for y in x.references))
        for name, inputs in (("generator_inputs", generator), ("corrector", corrector), ("test", test)):
            self._save(name, (one.record.fields | {"references": one.references} for one in inputs))

    def generator(self) -> None:
        if steps := self._scaled(self.recipe.generator_steps):
            paths = {"DATA_PATH": self.out / "generator.jsonl", "INITIAL_CHECKPOINT_PATH": self.options.model}
            settings = paths | {"MODEL_DIR": self.out / "generator", "TRAIN_STEPS": steps, "Schedule.warmup_steps": 10}
            _run("train", "--gin_file=gin_configs/runs/finetune.gin", *_bindings(COMMON | settings), *self.bindings)

    def corrector(self) -> None:
        settings = {
            "GENERATOR": self.out / "generator" if self.recipe.generator_steps else self.options.model,
            "DATA_PATH": self.out / "corrector.jsonl",
            "MODEL_DIR": self.out / "corrector",
            "TRAIN_STEPS": self._scaled(self.recipe.corrector_steps),
            "ROUNDS": 3,
            "Correction.as_dialog": False,
            "Correction.validation_inputs": 60,
            **{f"{type(self.task).__name__}.{name}": repr(value) for name, value in self.recipe.task.items()},
        }
        bindings = _bindings({**COMMON, **self.recipe.settings, **settings})
        _run("correct", "train", f"--gin_file=gin_configs/runs/correct_{self.name}.gin", *bindings, *self.bindings)

    def measure(self) -> None:
        self._evaluate("results")
        if self.name == "math":
            self._evaluate("results_oracle", "--oracle")

    def ablations(self) -> None:
        """The corrector on the drafts of a generator that it never saw, and with its feedback withheld."""
        if self.recipe.generator_steps:
            if not (drafts := self.out / "other_drafts.jsonl").exists():
                self._save(drafts.stem, self._few_shot_drafts())
            self._evaluate("results_other_generator", f"--drafts={drafts}", "--no-best-of-n")
        if self.name == "constraints":
            self._evaluate("results_without_feedback", "--no-feedback", "--no-best-of-n")

    def _few_shot_drafts(self) -> Iterator[dict[str, Any]]:
        """From a model that is not tuned, and is shown a few examples, as one behind an API would be."""
        examples = self.task.read(self.out / "generator_inputs.jsonl")[:SHOTS]
        shown = "".join(f"Input: {one.prompt}\nOutput: {one.references[0]}\n\n" for one in examples)
        inputs = self.task.read(self.out / "test.jsonl")
        prompts = [f"{shown}Input: {one.prompt}\nOutput:" for one in inputs]
        drafts = load(self.options.other_model).generate(prompts, stop="\n", **self.task.decoding)
        for one, (draft,) in zip(inputs, drafts, strict=True):
            yield one.record.fields | {"output": draft.text.strip()}

    def _evaluate(self, name: str, *flags: str) -> None:
        """The table is kept beside the plot, and is not made twice."""
        if not (table := self.out / f"{name}.txt").exists():
            seen = [f"--train={self.out}/generator_inputs.jsonl"] if self.recipe.generator_steps else []
            words = [str(self.out / "corrector"), str(self.out / "test.jsonl"), f"--plot={self.out / name}.png"]
            with contextlib.redirect_stdout(printed := io.StringIO()):
                _run("correct", "eval", *words, f"--seeds={self.options.seeds}", *seen, *flags)
            storage.write_whole(epath.Path(table), printed.getvalue().encode())
        print(f"## {self.name}: {name}\n\n{table.read_text(encoding='utf-8')}", flush=True)

    def _scaled(self, count: int) -> int:
        return math.ceil(count * self.options.scale)

    def _save(self, name: str, rows: Iterable[Any]) -> None:
        storage.write_json_lines(epath.Path(self.out / f"{name}.jsonl"), rows)


def _shuffled(inputs: list[Input], rng: random.Random) -> list[Input]:
    return rng.sample(inputs, len(inputs))


def _bindings(settings: Mapping[str, Any]) -> list[str]:
    return [f"--gin.{name}={value}" for name, value in settings.items()]


def _run(*words: str) -> None:
    if status := lamda(words):
        raise SystemExit(status)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=RECIPES)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("runs/correction"), metavar="DIR")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the inputs and of the training steps")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="default: %(default)s")
    parser.add_argument("--other-model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--seeds", type=int, default=1, help="for toxicity, each further one takes 20 minutes")
    options, bindings = parser.parse_known_args(arguments)
    for step in STEPS:
        if step in options.steps:
            getattr(Steps(options.task, options, bindings), step)()


if __name__ == "__main__":
    main()
