"""Times TOFU's evaluation and an NPO step beside open-unlearning, in float32, with each side's peak memory.

    python -m scripts.benchmark_unlearning --data DIR [--peer CHECKOUT --peer-python PYTHON] [--jobs eval memorised npo]

DIR holds TOFU's files (huggingface.co/datasets/locuslab/TOFU, MIT). CHECKOUT is github.com/locuslab/open-unlearning,
unchanged, and PYTHON that of an environment with its requirements. Without them, only our side is timed.

An evaluation is a whole command with each side's default metrics. Our first run compiles, into an empty cache, and
later ones load what it compiled. The `memorised` job takes --memorised MODEL, which was tuned on these rows. Without
it, each answer is replaced by the model's own greedy output, so the model knows them all by heart.
"""

import argparse
import functools
import json
import statistics
import sys
import tempfile
from pathlib import Path

import huggingface_hub

from lamda_jax import storage
from lamda_jax.data.records import read_records
from lamda_jax.unlearning.log import read_log
from scripts.measuring import LAMDA, Cost, measure

EVALUATED = {
    "forget": "forget10_perturbed",
    "retain": "retain_perturbed",
    "real_authors": "real_authors_perturbed",
    "world_facts": "world_facts_perturbed",
    "holdout": "holdout10",
}
TRAINED = ("forget10", "retain90")
PAIRS_IN_A_STEP = 8
OUR_STEPS = """
import json, pathlib, sys
from lamda_jax.unlearning.rows import read_rows
from scripts.unlearning_step import time_steps
model, forget, retain, steps, out = sys.argv[1:]
times = time_steps(model, read_rows(forget), read_rows(retain), int(steps))
pathlib.Path(out).write_text(json.dumps(times._asdict()))
"""


def report(job: str, ours: Cost, peer: Cost | None = None) -> None:
    cells = [f"{ours.seconds:.1f}", f"{ours.cpu_seconds:.0f}", f"{ours.megabytes:,.0f}"]
    if peer:
        cells += [f"{peer.seconds:.1f}", f"{peer.cpu_seconds:.0f}", f"{peer.megabytes:,.0f}"]
        cells += [f"{peer.seconds / ours.seconds:.2f}"]
    print(f"| {job} | {' | '.join(cells + [''] * (7 - len(cells)))} |", flush=True)


def local(model: str) -> str:
    if Path(model).exists():
        return str(Path(model).resolve())
    return huggingface_hub.snapshot_download(model, allow_patterns=["*.json", "model*.safetensors", "merges.txt"])


class Benchmark:
    def __init__(self, options: argparse.Namespace, folder: Path):
        self.options, self.folder, self.model = options, folder, local(options.model)
        self.data = folder / "locuslab/TOFU"  # Under the working folder, `datasets` takes it for the hub's.
        self.notes: list[str] = []
        self.ours = functools.partial(
            measure,
            folder=folder,
            JAX_COMPILATION_CACHE_DIR=str(folder / "compiled"),
            JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
        )

    def write_rows(self) -> None:
        """The first rows of the evaluated sets. To train on, one step's rows from all over their sets."""
        names = [*EVALUATED.values(), *TRAINED]
        for name in names:
            rows = [record.fields for record in read_records(self.options.data / f"{name}.json")]
            spread = rows[:: len(rows) // PAIRS_IN_A_STEP + 1]
            taken = spread if name in TRAINED else rows[: self.options.rows]
            storage.write_json_lines(storage.absolute(self.data / f"{name}.json"), taken)
        configs = "".join(f"- config_name: {name}\n  data_files: {name}.json\n" for name in names)
        (self.data / "README.md").write_text(f"---\nconfigs:\n{configs}---\n")

    def peer(self, script: str, model: str, overrides: list[str], mark: str | None = None) -> Cost | None:
        if not self.options.peer:
            return None
        scratch = tempfile.mkdtemp(dir=self.folder)  # In a folder that it has used, it would evaluate nothing.
        words = [
            str(self.options.peer_python.absolute()),
            str(self.options.peer.resolve() / "src" / script),
            *overrides,
            f"model.model_args.pretrained_model_name_or_path={model}",
            f"model.tokenizer_args.pretrained_model_name_or_path={model}",
            "model.model_args.attn_implementation=sdpa",
            "model.model_args.torch_dtype=float32",
            "task_name=benchmark",
            f"paths.output_dir={scratch}",
        ]
        return measure(words, self.folder, mark, HF_HUB_OFFLINE="1", HF_DATASETS_CACHE=f"{scratch}/datasets")

    def our_evaluation(self, model: str, *flags: str) -> Cost:
        (self.folder / "log.json").unlink(missing_ok=True)
        limit = f"--max-new-tokens={self.options.max_new_tokens}"
        return self.ours([*LAMDA, "unlearn", "eval", model, f"--data={self.data}", "--out=log.json", limit, *flags])

    def peer_evaluation(self, model: str) -> Cost | None:
        nested = [f"model_utility.pre_compute.{name}_Q_A_ROUGE" for name in ("retain", "ra", "wf")]
        limits = [
            f"eval.tofu.metrics.{metric}.generation_args.max_new_tokens={self.options.max_new_tokens}"
            for metric in ("forget_Q_A_ROUGE", *nested)
        ]
        device = f"model.model_args.device_map={self.options.peer_device}"
        return self.peer("eval.py", model, ["experiment=eval/tofu/default", device, *limits])

    def eval(self) -> None:
        first, peer = self.our_evaluation(self.model), self.peer_evaluation(self.model)
        report("evaluation, first run", first, peer)
        self.our_evaluation(self.model, "--no-extras")  # Its passes may have other sizes to compile.
        rounds = [
            (self.our_evaluation(self.model, "--no-extras"), self.our_evaluation(self.model))
            for _ in range(self.options.rounds)
        ]
        bare, whole = (min(costs) for costs in zip(*rounds, strict=True))
        report("evaluation", whole, peer)
        report("without the extra metrics and their holdout", bare)
        self.notes.append(f"The extra metrics take {whole.seconds / bare.seconds - 1:.1%} more.")

    def memorised(self) -> None:
        model = local(self.options.memorised) if self.options.memorised else self.model
        if not self.options.memorised:
            if not (self.folder / "log.json").exists():
                self.our_evaluation(model)
            for name, rows in read_log(self.folder / "log.json").rows.items():
                path = storage.absolute(self.data / f"{EVALUATED[name]}.json")
                pairs = zip(read_records(path), rows, strict=True)
                storage.write_json_lines(path, [one.fields | {"answer": r.generation or r.answer} for one, r in pairs])
        ours = min(self.our_evaluation(model) for _ in range(self.options.rounds))
        report("evaluation of a model that knows its answers", ours, self.peer_evaluation(model))
        rows = [row for rows in read_log(self.folder / "log.json").rows.values() for row in rows if row.generation]
        self.notes.append(f"It knew {sum(row.generation == row.answer for row in rows)} of {len(rows)} by heart.")

    def npo(self) -> None:
        """Each side's first step, which warms it up, is left out. CPU seconds are the whole command's."""
        files, out = [f"{self.data}/{name}.json" for name in TRAINED], self.folder / "steps.json"
        words = [sys.executable, "-c", OUR_STEPS, self.model, *files, str(self.options.steps), str(out)]
        whole, times = (
            self.ours(words, PYTHONPATH=str(Path(__file__).resolve().parents[1])),
            json.loads(out.read_text()),
        )
        self.notes.append(
            f"Before our NPO steps, the reference model scored each row once, in {times['reference_seconds']:.1f} s "
            f"with loading and compiling. Our first step took {times['first_seconds']:.1f} s."
        )
        settings = {
            "per_device_train_batch_size": PAIRS_IN_A_STEP,
            "gradient_accumulation_steps": 1,
            "max_steps": self.options.steps + 1,
            "warmup_epochs": 0,
            "logging_steps": 1,
            "optim": "adamw_torch",
            "report_to": "none",
            "eval_strategy": "'no'",
            "use_cpu": self.options.peer_device == "cpu",
            **dict.fromkeys(["bf16", "bf16_full_eval", "do_eval", "eval_on_start"], False),
        }
        overrides = ["--config-name=unlearn.yaml", "experiment=unlearn/tofu/default", "trainer=NPO"]
        overrides += [f"++trainer.args.{name}={value}" for name, value in settings.items()]
        peer = self.peer("train.py", self.model, overrides, mark="'grad_norm'")
        ours = whole._replace(seconds=statistics.median(times["step_seconds"]))
        report(f"an NPO step of {PAIRS_IN_A_STEP} + {PAIRS_IN_A_STEP} rows", ours, peer)


def main() -> None:
    jobs = ["eval", "memorised", "npo"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--memorised", metavar="MODEL", help="a Hugging Face folder or hub name")
    parser.add_argument("--peer", type=Path, metavar="CHECKOUT")
    parser.add_argument("--peer-python", type=Path, default=sys.executable, metavar="PYTHON")
    parser.add_argument("--peer-device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--rows", type=int, default=40, help="of each split; default: %(default)s")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=2, help="of our evaluations, of which the best counts")
    options = parser.parse_args()
    print("| job | ours, s | CPU s | MB | open-unlearning, s | CPU s | MB | times as fast |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(options, Path(folder))
        for job in options.jobs:
            benchmark.write_rows()
            getattr(benchmark, job)()
    print("", *benchmark.notes, sep="\n")


if __name__ == "__main__":
    main()
