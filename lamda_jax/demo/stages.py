"""The demo's stages. Each is a function in `STAGES` that takes the folder and says what it did and measured."""

import shlex
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from etils import epath

from lamda_jax.configuration import configure
from lamda_jax.demo import corpus
from lamda_jax.demo.folder import DemoFolder, demo_folder
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.loading import open_model
from lamda_jax.training.journal import read_metrics

CORPUS, EXAMPLES, PRETRAINED, EXPORTED = "corpus", "examples", "pretrained", "huggingface"
PRETRAINING_FILES = ("gin_configs/models/tiny.gin", "gin_configs/runs/pretrain.gin")
VOCAB_SIZE = 1024  # The templates hold too few words for more.
TRAIN_STEPS = 600


class Stage(NamedTuple):
    name: str
    summary: str
    seconds: float


def write_corpus(folder: DemoFolder) -> str:
    sources, path, examples = corpus.generate(), folder.new(CORPUS), folder.new(EXAMPLES)
    for source, rows in sources.items():
        corpus.write_rows(path / f"{source}.jsonl", rows)
    corpus.write_rows(examples / "questions.jsonl", corpus.questions())
    corpus.write_rows(examples / "postcards.jsonl", corpus.tuning_rows())
    return (
        f"Generated {sum(map(len, sources.values())):,} dialogs and documents in {len(sources)} sources, "
        f"from templates about {len(corpus.TOWNS)} invented towns."
    )


def pretrain(folder: DemoFolder) -> str:
    run = folder.new(PRETRAINED)
    bindings = [
        f"CORPUS_DIR={str(folder.path / CORPUS)!r}",
        f"MODEL_DIR={str(run)!r}",
        f"VOCAB_SIZE={VOCAB_SIZE}",
        f"TRAIN_STEPS={TRAIN_STEPS}",
        "Schedule.decay=linear",
        f"Schedule.decay_start={TRAIN_STEPS // 2}",
        "Schedule.peak=0.02",
    ]
    configure(PRETRAINING_FILES, bindings).train()
    first, *_, last = read_metrics(run)
    return (
        f"Pre-trained a LaMDA of {open_model(run).config.num_parameters:,} parameters for {last['step']} steps. "
        f"Its training loss went from {first['loss']:.2f} to {last['loss']:.2f}."
    )


def export(folder: DemoFolder) -> str:
    path = folder.new(EXPORTED)
    export_hf(open_model(folder.path / PRETRAINED), path)
    sizes = [file.stat().length for file in path.iterdir()]
    return f"Exported it for Hugging Face transformers: {len(sizes)} files, {sum(sizes) / 1e6:.1f} MB."


STAGES: tuple[Callable[[DemoFolder], str], ...] = (write_corpus, pretrain, export)


def run_demo(out: epath.PathLike) -> Iterator[Stage]:
    """Runs the stages in `out`, which is new, empty or an earlier demo's. The last result is `next_steps`."""
    start = time.perf_counter()
    with demo_folder(out) as folder:
        for stage in STAGES:
            began = time.perf_counter()
            yield Stage(stage.__name__, stage(folder), time.perf_counter() - began)
    seconds = time.perf_counter() - start
    yield Stage("next_steps", _next_steps(folder, seconds), seconds)


def _next_steps(folder: DemoFolder, seconds: float) -> str:
    gin_files = " ".join(f"--gin_file={file}" for file in PRETRAINING_FILES)
    return f"""
In {seconds:.0f} seconds the demo made these in {folder.path}: {", ".join(folder.made)}.

Ask the export a question, with the extra `torch` installed:
  from transformers import pipeline
  chat = pipeline("text-generation", {str(folder.path / EXPORTED)!r}, trust_remote_code=True)
  print(chat([{{"role": "user", "content": {corpus.questions()[0]["prompt"]!r}}}]))

Train a run of your own, then point CORPUS_DIR at your own text:
  lamda train {gin_files} \\
    --gin.CORPUS_DIR={shlex.quote(str(folder.path / CORPUS))} --gin.VOCAB_SIZE={VOCAB_SIZE} \\
    --gin.MODEL_DIR=runs/first --gin.TRAIN_STEPS={TRAIN_STEPS}"""
