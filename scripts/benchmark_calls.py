"""Times the Python entry points on the demo's models, cold and warm, at a usual size and at ten times it.

    python -m scripts.benchmark_calls [--demo runs/demo]

Cold is the first call after JAX has forgotten all that it compiled, and warm is the same call again, with the engine's
cache emptied. Imports are not counted. A job's `train()` is its command, which benchmark_commands.py times.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import jax

import lamda_jax
from lamda_jax.correction import evaluation as correction
from lamda_jax.correction.corrector import Corrector
from lamda_jax.correction.generators.drafts import Drafts
from lamda_jax.correction.tasks.constraints import Constraints
from lamda_jax.correction.trajectories import SelfCorrection
from lamda_jax.data.records import read_records
from lamda_jax.demo.correction import DECODING
from lamda_jax.dialog.agent import Agent
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.formats import user
from lamda_jax.dialog.ratings import read_rated
from lamda_jax.dialog.report import scorecards
from lamda_jax.dialog.tools import build_toolset
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.interop.hf_import import read_hf
from lamda_jax.language_model import LanguageModel
from lamda_jax.unlearning import evaluation as unlearning
from lamda_jax.unlearning.report import write_report
from lamda_jax.unlearning.splits import Data
from scripts.measuring import seconds
from scripts.workload import write_workload

Call = tuple[str, str, Callable[[], object]]
"""Its name, its usual size and itself."""


def calls(demo: Path, files: Path, times: int, model: LanguageModel, corrector: LanguageModel) -> Iterator[Call]:
    yield "load", "", lambda: lamda_jax.load(demo / "agent")
    yield "read_hf, export_hf", "", lambda: export_hf(read_hf(demo / "huggingface"), tempfile.mkdtemp(dir=files))

    rows = [row.fields for row in read_records(files / "questions.jsonl")]
    prompts = [row["prompt"] for row in rows]
    yield "generate", "100 prompts", lambda: model.generate(prompts, max_new_tokens=32)
    yield "stream", "32 tokens", lambda: list(model.stream(prompts[0], max_new_tokens=32 * times, stop_tokens=[0]))
    yield "score", "100 rows", lambda: model.score(rows)

    agent = Agent(DialogModel.of(model), max_new_tokens=32)
    turns = (files / "turns.txt").read_text(encoding="utf-8").splitlines()
    exchanges = [([user(row["prompt"])], row["response"]) for row in rows]
    yield "Agent.reply", "4 turns", lambda: [agent.reply(turn) for turn in turns]
    yield "Agent.replies", "4 dialogs", lambda: agent.replies([[user(turn)] for turn in turns])
    yield "DialogModel.rate", "100 replies", lambda: agent.model.rate(exchanges)
    yield "build_toolset", "1,000 passages", lambda: build_toolset(documents=files / "passages.jsonl")("Coach 7")
    yield "read_rated, scorecards", "1,500 ratings", lambda: scorecards(read_rated(files / "many_ratings.jsonl"))

    task, diary = Constraints(instruction="", corrections=2, decoding=DECODING), files / "diary.jsonl"
    system, inputs = SelfCorrection(Drafts(diary, task), Corrector(corrector), task), task.read(diary)
    yield "SelfCorrection", "30 inputs", lambda: system(inputs)
    yield "correction's evaluate", "30 inputs", lambda: correction.evaluate(system, inputs)

    data, short = Data(data=str(files / "authors"), split="forget25"), unlearning.Evaluation(max_new_tokens=32)
    yield "unlearning's evaluate", "4 authors", lambda: unlearning.evaluate(model, data, evaluation=short)
    log = unlearning.evaluate(model, data, evaluation=short)
    yield "write_report", "4 authors", lambda: write_report([log], log, html=files / "report.html")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--demo", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: %(default)s")
    demo, table = parser.parse_args().demo, dict[tuple[str, str], list[str]]()
    jax.config.update("jax_enable_compilation_cache", False)
    models = lamda_jax.load(demo / "agent"), lamda_jax.load(demo / "corrector")
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["XDG_CACHE_HOME"] = scratch
            write_workload(demo, Path(scratch), times)
            for name, size, call in calls(demo, Path(scratch), times, *models):
                jax.clear_caches()
                for _ in range(2):
                    for model in models:
                        model.engine.tree.forget()
                    table.setdefault((name, size), []).append(f"{seconds(call):.2f}" if size or times == 1 else "")
    print("| call | usual size | cold, s | warm, s | ten times: cold, s | warm, s |\n" + "|---" * 6 + "|")
    for (name, size), cells in table.items():
        print(f"| {' | '.join([name, size, *cells])} |")


if __name__ == "__main__":
    main()
