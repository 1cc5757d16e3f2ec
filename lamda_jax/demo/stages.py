"""The demo's stages. Each is a function in `STAGES` that takes the folder and says what it did and measured."""

import shlex
import shutil
import sysconfig
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from etils import epath

from lamda_jax import storage
from lamda_jax.data.tokenizer import Message
from lamda_jax.demo import agent_data, corpus
from lamda_jax.demo.correction import CORRECTOR, HELD_OUT_FILE, correct
from lamda_jax.demo.folder import DemoFolder, demo_folder
from lamda_jax.demo.runs import EXAMPLES, PRETRAINED, train, tuning_settings
from lamda_jax.demo.unlearning import AUTHORS, UNLEARNING, unlearn
from lamda_jax.dialog.agent import Agent
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.formats import assistant, user
from lamda_jax.dialog.tools import Documents, build_toolset
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.language_model import load
from lamda_jax.loading import open_model
from lamda_jax.training.journal import read_metrics

CORPUS, EXPORTED, FINETUNED, AGENT = "corpus", "huggingface", "finetuned", "agent"
PRETRAINING_FILES = ("gin_configs/models/tiny.gin", "gin_configs/runs/pretrain.gin")
VOCAB_SIZE = 1024  # The templates hold too few words for more.
TRAIN_STEPS = 500
MADE = {
    CORPUS: "six sources of text",
    EXAMPLES: "rows to tune on and to ask with. Their ratings come from templates, not from people",
    PRETRAINED: "a tiny LaMDA",
    EXPORTED: "its export for transformers",
    FINETUNED: "the same model, tuned to write postcards",
    AGENT: "tuned to rate its replies and to consult tools",
    CORRECTOR: "tuned to mend another writer's sentences",
    AUTHORS: "invented authors, in TOFU's layout",
    UNLEARNING: "models that know and have forgotten them, and report.html",
}


class Stage(NamedTuple):
    name: str
    summary: str
    seconds: float


def write_corpus(folder: DemoFolder) -> str:
    sources, path, examples = corpus.generate(), folder.new(CORPUS), folder.new(EXAMPLES)
    for source, rows in sources.items():
        storage.write_json_lines(path / f"{source}.jsonl", rows)
    storage.write_json_lines(examples / "questions.jsonl", corpus.questions())
    storage.write_json_lines(examples / "postcards.jsonl", corpus.tuning_rows())
    storage.write_json_lines(examples / "dialogs.jsonl", agent_data.dialogs())
    storage.write_json_lines(examples / "ratings.jsonl", agent_data.ratings() + agent_data.safety_ratings())
    storage.write_json_lines(examples / "transcripts.jsonl", agent_data.transcripts())
    storage.write_json_lines(examples / "prices.jsonl", (snippet._asdict() for snippet in agent_data.price_list()))
    return (
        f"Generated {sum(map(len, sources.values())):,} dialogs and documents in {len(sources)} sources, "
        f"from templates about {len(corpus.TOWNS)} invented towns."
    )


def pretrain(folder: DemoFolder) -> str:
    settings = {
        "CORPUS_DIR": folder.path / CORPUS,
        "VOCAB_SIZE": VOCAB_SIZE,
        "Corpus.workers": 1,  # Starting more takes longer than tokenising so little.
        "TRAIN_STEPS": TRAIN_STEPS,
        "Schedule.decay": "linear",
        "Schedule.decay_start": TRAIN_STEPS // 2,
        "Schedule.peak": 0.02,
    }
    run = train(folder, PRETRAINED, PRETRAINING_FILES, settings)
    first, *_, last = read_metrics(run)
    return (
        f"Pre-trained a LaMDA of {open_model(run).config.num_parameters:,} parameters for {last['step']} steps. "
        f"Its training loss went from {first['loss']:.2f} to {last['loss']:.2f}."
    )


def generate(folder: DemoFolder) -> str:
    return f"Asked it about the towns. {_quiz(folder.path / PRETRAINED, corpus.questions())}"


def finetune(folder: DemoFolder) -> str:
    settings = {"DATA_PATH": folder.path / EXAMPLES / "postcards.jsonl", "AS_DIALOG": True, "TRAIN_STEPS": 80}
    run = train(folder, FINETUNED, ["gin_configs/runs/finetune.gin"], tuning_settings(folder) | settings)
    return f"Tuned it to write postcards. {_quiz(run, corpus.tuning_rows())}"


def tune_agent(folder: DemoFolder) -> str:
    examples = folder.path / EXAMPLES
    paths = {f"{name.upper()}_PATH": examples / f"{name}.jsonl" for name in ("ratings", "dialogs", "transcripts")}
    settings = {
        "EPOCHS": 5,
        "Schedule.peak": 0.001,  # At three times this, the first stage may undo the copying that tools need.
        "DialogTuning.choice_weight": 2,
        "DialogTuning.rehearsal": 0.3,
        "Optimizer.b2": 0.95,
    }
    run = train(folder, AGENT, ["gin_configs/runs/dialog.gin"], tuning_settings(folder) | paths | settings)
    areas = {name.split("/")[1]: value for name, value in read_metrics(run)[-1].items() if name.endswith("/auc")}
    shown = ", ".join(f"{name} {value:.2f}" for name, value in areas.items())
    return f"Tuned it to rate its replies and to consult tools. AUC on held-out ratings: {shown}."


def chat(folder: DemoFolder) -> str:
    toolset = build_toolset(documents=Documents.of(agent_data.price_list()))
    agent = Agent(DialogModel.of(load(folder.path / AGENT)), toolset, max_new_tokens=32)
    lines, dialog = ["Talked to it, with a calculator and a price list that it has never seen."], list[Message]()
    for line in agent_data.LINES:
        turn = agent.reply([*dialog, user(line)])
        dialog += [user(line), assistant(turn.text)]
        lines += [f"  > {line}", *(f"    (asks: {step.query})" for step in turn.steps)]
        lines.append(f"  {turn.text}" + f" [{turn.source}]" * bool(turn.source))
    return "\n".join(lines)


def export(folder: DemoFolder) -> str:
    path = folder.new(EXPORTED)
    export_hf(open_model(folder.path / PRETRAINED), path)
    sizes = [file.stat().length for file in path.iterdir()]
    return f"Exported it for Hugging Face transformers: {len(sizes)} files, {sum(sizes) / 1e6:.1f} MB."


STAGES: tuple[Callable[[DemoFolder], str], ...] = (
    write_corpus,
    pretrain,
    generate,
    export,
    finetune,
    tune_agent,
    chat,
    correct,
    unlearn,
)


def _quiz(run: epath.Path, rows: list[corpus.Row]) -> str:
    outputs = load(run).generate([{"messages": [user(row["prompt"])]} for row in rows], greedy=True, max_new_tokens=32)
    right = sum(output.text == row["response"] for (output,), row in zip(outputs, rows, strict=True))
    return f"{right} of {len(rows)} replies are as taught.\n  > {rows[0]['prompt']}\n  {outputs[0][0].text}"


def run_demo(out: epath.PathLike) -> Iterator[Stage]:
    """Runs the stages in `out`, which is new, empty or an earlier demo's. The last result is `next_steps`."""
    start = time.perf_counter()
    with demo_folder(out) as folder:
        for stage in STAGES:
            began = time.perf_counter()
            yield Stage(stage.__name__, stage(folder), time.perf_counter() - began)
    seconds = time.perf_counter() - start
    lines = [f"\nIn {seconds:.0f} seconds the demo made these in {folder.path}:"]
    lines += [f"  {name:12} {MADE[name]}" for name in folder.made]
    if not shutil.which("lamda"):  # As after `make demo`.
        lines.append(f"\nPut lamda on your path:\n  export PATH={shlex.quote(sysconfig.get_path('scripts'))}:$PATH")
    yield Stage("next_steps", "\n".join([*lines, next_steps(out)]), seconds)


def next_steps(out: epath.PathLike) -> str:
    def at(*names: str) -> str:
        return shlex.quote(str(epath.Path(out, *names)))

    documents = f"--documents {at(EXAMPLES, 'prices.jsonl')}"
    return f"""
Talk to the agent. It knows only its towns and sums, and loses the thread after three turns.
The first command needs the extra `serve`, and lets you rate it:
  lamda serve {at(AGENT)} {documents} --ratings ratings.db
  lamda chat {at(AGENT)} {documents} --why

See whether the corrector is worth its tokens:
  lamda correct eval {at(CORRECTOR)} {at(EXAMPLES, HELD_OUT_FILE)}

Ask the export a question in Python, with the extra `torch` installed:
  from transformers import pipeline
  chat = pipeline("text-generation", {str(epath.Path(out, EXPORTED))!r}, trust_remote_code=True)
  print(chat([{{"role": "user", "content": {corpus.questions()[0]["prompt"]!r}}}]))

Train a run of your own, then point CORPUS_DIR at your own text:
  lamda train {" ".join(f"--gin_file={file}" for file in PRETRAINING_FILES)} \\
    --gin.CORPUS_DIR={at(CORPUS)} --gin.VOCAB_SIZE={VOCAB_SIZE} \\
    --gin.MODEL_DIR=runs/own --gin.TRAIN_STEPS={TRAIN_STEPS}"""
