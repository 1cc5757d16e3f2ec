"""Times every command on the demo's models, cold and warm, at a usual size and at ten times it.

    python -m scripts.benchmark_commands [--demo runs/demo] [--only generate 'dialog eval']

Cold is with empty caches of compiled programs and indexes, and warm is the same command again. The models are tiny,
so the times are those of the product around a model: starting, reading, compiling and writing.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from scripts.measuring import LAMDA, Cost, measure

PRETRAINING = (
    "--gin_file=gin_configs/models/tiny.gin --gin_file=gin_configs/runs/pretrain.gin --gin.CORPUS_DIR={demo}/corpus "
    "--gin.VOCAB_SIZE=1024 --gin.MODEL_DIR=run"
)
TUNING = "--gin.INITIAL_CHECKPOINT_PATH={demo}/pretrained --gin.MODEL_DIR=run --gin.SEQUENCE_LENGTH=128"
AUTHORS = "--data={files}/authors --split=forget25 --system= --max-new-tokens=32"
SHORT = "--max-new-tokens=32"


class Case(NamedTuple):
    name: str
    size: str | None
    """Without one, there is nothing to multiply."""
    arguments: str = ""
    """For a shell. `{times}` is 1 or 10, and `{files}` is the workload of that size."""
    first: str | None = None
    """An untimed command that makes the input."""
    until: str | None = None
    """For a command that does not end: what it prints when it is ready."""


CASES = (
    Case("--help", None),
    Case("doctor", None),
    Case("plan", None, "--gin_file=gin_configs/models/lamda_137b.gin --gin_file=gin_configs/hardware/v4.gin"),
    Case("prepare", "for 100 steps", PRETRAINING + " --gin.TRAIN_STEPS={times}00"),
    Case("train", "10 steps, with preparation", PRETRAINING + " --gin.TRAIN_STEPS={times}0"),
    Case(
        "train",
        "tuning on 100 dialogs",
        TUNING + " --gin_file=gin_configs/runs/finetune.gin --gin.DATA_PATH={files}/dialogs.jsonl",
    ),
    Case("generate", "100 prompts", "{demo}/pretrained {files}/questions.jsonl " + SHORT),
    Case("score", "100 rows", "{demo}/pretrained {files}/questions.jsonl"),
    Case("export", None, "{demo}/pretrained out"),
    Case("export --format=t5x", None, "{demo}/pretrained out"),
    Case("chat", "4 turns", "{demo}/agent " + SHORT + " < {files}/turns.txt"),
    Case("serve", "1,000 passages", "{demo}/agent --port=0 --documents={files}/passages.jsonl", until="Serving"),
    Case("tools", "1,000 passages", "'Coach 7' --documents={files}/passages.jsonl"),
    Case("dialog filter", "100 dialogs", "{demo}/agent {files}/dialogs.jsonl"),
    Case("dialog eval", "100 ratings", "{demo}/agent {files}/ratings.jsonl"),
    Case("dialog transcripts", "1,000 sums", "--arithmetic={times}000"),
    Case("dialog report", "1,500 ratings", "{files}/many_ratings.jsonl"),
    Case("dialog queue", "100 dialogs", "ratings.db {files}/dialogs.jsonl"),
    Case("dialog export", "100 ratings", "{files}/ratings.db ratings.jsonl"),
    Case("dialog new-code", None, "{files}/ratings.db timer"),
    Case(
        "correct train",
        "30 inputs, 10 steps",
        TUNING + " --gin_file=gin_configs/runs/correct_constraints.gin --gin.TRAIN_STEPS={times}0 --gin.ROUNDS=2 "
        "--gin.DATA_PATH={files}/diary.jsonl --gin.DRAFTS_PATH={files}/diary.jsonl "
        """--gin.Constraints.decoding="{{'greedy': True, 'max_new_tokens': 16}}" """,
    ),
    Case("correct run", "30 inputs", "{demo}/corrector {files}/diary.jsonl"),
    Case("correct eval", "30 inputs", "{demo}/corrector {files}/diary.jsonl"),
    Case("correct value", "1,000 outputs", "{files}/sentences.jsonl --task=constraints"),
    Case("unlearn synthesize", "100 authors", "--authors={times}00 --forget 10 --seed=0"),
    Case("unlearn eval", "4 authors", "{demo}/pretrained " + AUTHORS),
    Case(
        "unlearn run",
        "4 authors, an epoch",
        "--gin.INITIAL_CHECKPOINT_PATH={demo}/pretrained --gin.MODEL_DIR=run --gin.DATA_DIR={files}/authors "
        "--gin.SPLIT=forget25 --gin.TUNING_EPOCHS=1 --gin.EPOCHS=1 --gin.Evaluation.max_new_tokens=32",
    ),
    Case(
        "unlearn report",
        "4 authors",
        "{files}/log.json --reference={files}/log.json --html=report.html",
        first="unlearn eval {demo}/pretrained --out={files}/log.json " + AUTHORS,
    ),
)


def cold_and_warm(case: Case, demo: Path, files: Path, times: int) -> list[Cost]:
    def run(arguments: str, cache: Path) -> Cost:
        words = arguments.format(demo=shlex.quote(str(demo)), files=shlex.quote(str(files)), times=times)
        with tempfile.TemporaryDirectory() as folder:
            command = f"unset JAX_COMPILATION_CACHE_DIR; exec {shlex.join(LAMDA)} {words}"
            return measure(["sh", "-c", command], Path(folder), until=case.until, XDG_CACHE_HOME=str(cache))

    if case.first:
        run(case.first, files / "cache")
    with tempfile.TemporaryDirectory() as cache:
        return [run(f"{case.name} {case.arguments}", Path(cache)) for _ in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--demo", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: %(default)s")
    parser.add_argument("--only", nargs="+", metavar="COMMAND", choices=[case.name for case in CASES])
    options = parser.parse_args()
    print("| command | usual size | cold, s | warm, s | MB | ten times: cold, s | warm, s | MB |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        workloads = {times: Path(scratch, str(times)) for times in (1, 10)}
        for times, files in workloads.items():
            # Apart, since a command's peak of memory counts that of the process that started it.
            subprocess.run([sys.executable, "-m", "scripts.workload", options.demo, files, str(times)], check=True)
        for case in CASES:
            if options.only and case.name not in options.only:
                continue
            cells = [f"`{case.name}`", case.size or ""]
            for times in workloads if case.size else [1]:
                cold, warm = cold_and_warm(case, options.demo.resolve(), workloads[times], times)
                cells += [f"{cold.seconds:.1f}", f"{warm.seconds:.1f}", f"{warm.megabytes:,.0f}"]
            print(f"| {' | '.join(cells + [''] * (8 - len(cells)))} |", flush=True)


if __name__ == "__main__":
    main()
