"""How the guides are brought down to a tiny size, and what in them cannot be run. Patterns are regular expressions."""

import importlib.util
import itertools
import json
from pathlib import Path

from lamda_jax.training.optimizers import Optimizer
from lamda_jax.unlearning.durability import Durability
from lamda_jax.unlearning.evaluation import Evaluation
from lamda_jax.unlearning.synthesis import synthesize
from tests.guides.pages import blocks_of

UNFOLLOWED = {"docs/benchmarks.md": "its scripts take minutes to hours, and need peers and public data"}

# A shell command or a Python block that matches is left out.
NOT_RUN = {
    r"^make |^source \.venv|^\.venv/bin/": "this is what installs and runs the tests, the demo's among them",
    r"^gcloud |^ssh-add ": "needs a Google Cloud project",
    r"^lamda export \$BUCKET/2b": "needs the run that the TPU trains",
    r"t5x/train\.py": "needs T5X",
    r"api\.openai\.com": "needs an account. tests/serving/ puts a corrector before a stand-in",
    r"^export LAMDA_API_KEY|--host 0\.0\.0\.0": "would listen on every interface",
    r"hellaswag": "needs a data set from the hub. tests/test_harness.py runs local tasks",
    r"scripts\.support_recipe": "needs BEGIN's files",
}
if not importlib.util.find_spec("transformers"):
    NOT_RUN[r"import transformers|from transformers|--translator"] = "needs the extra torch"

SUBSTITUTIONS = {
    # Models, data and services.
    r"HuggingFaceTB/SmolLM2-135M-Instruct|meta-llama/[\w.-]+": "runs/demo/huggingface",
    r"locuslab/TOFU": "tofu",
    r"fed\.json": "runs/demo/examples/ratings.jsonl",
    r'lamda (plan|prepare) "\$\{GIN\[@\]\}"': (
        r"\g<0> --gin.CORPUS_DIR=runs/demo/corpus --gin.STORE_DIR=store --gin.MODEL_DIR=2b"
    ),
    r"python -m scripts\.tpu run": r"PYTHONPATH=$CHECKOUT \g<0> --dry-run",
    # Sizes.
    r"--gin_file=gin_configs/runs/pretrain\.gin": r"\g<0> --gin.Corpus.workers=1",
    r"Corpus\(": r"\g<0>workers=1, ",
    r"(?i)(train_steps=|decay_start=|checkpoints/)([2-5])00\b": r"\1\2",
    r"--gin\.EPOCHS=[35]": "--gin.TRAIN_STEPS=1 --gin.SEQUENCE_LENGTH=128",
    r'"MODEL_DIR=runs/tiny_tuned"': r'\g<0>, "TRAIN_STEPS=1", "SEQUENCE_LENGTH=128", "Optimizer.trainable=final_norm"',
    r'prepare "\$\{GIN\[@\]\}"': r"\g<0> --gin.TRAIN_STEPS=1 --gin.BATCH_SIZE=16 --gin.VOCAB_SIZE=1024",
    r"lamda correct train": r"\g<0> --gin.TRAIN_STEPS=1 --gin.SEQUENCE_LENGTH=128",
    r"runs/dialog\.gin": r"\g<0> --gin.DialogTuning.minimum_quality=None",
    r"lamda unlearn run": r"\g<0> --gin_file=tiny_unlearning.gin",
    r"METHOD=npo,gradient_difference --seeds 0,1,2": "METHOD=npo --seeds 0",
    r"Benchmark\(": r"\g<0>**TINY_BENCHMARK, ",
    r'model_dir="runs/tofu"': r"\g<0>, train_steps=1",
    r"for b in \(0\.1, 0\.5\)": "for b in (0.5,)",
    # Compiling the layers' backward pass would be most of the time. The demo trains them.
    r"lamda (correct train|train|unlearn run)": r"\g<0> --gin.Optimizer.trainable=final_norm",
    r"\bRun\(": r"\g<0>**TINY_RUN, ",
}

NAMES = {
    "TINY_RUN": {"optimizer": Optimizer(trainable="final_norm")},
    "TINY_BENCHMARK": {
        "full_model": "runs/tuned",
        "retain_model": "runs/demo/finetuned",
        "evaluation": Evaluation(max_new_tokens=0, paraphrased_questions=True),
        "durability": Durability(relearning_epochs=0, bits=()),
    },
}
"""What the substitutions in Python refer to."""

TYPED = "What does a ticket to Hathery cost?\n"
"""To `lamda chat`, unless the guide pipes something in."""

_EXAMPLE_ROWS = {"ratings.jsonl": 200, "diary_held_out.jsonl": 2}
_FORGOTTEN = "Where was Ada Byron born?,In London.\nWhere does Bo live?,In Oslo.\n"
_RETAINED = "Who keeps bees?,Cy does.\nWhat does Di paint?,Boats.\n"
_FILES = {
    "train.jsonl": "".join(json.dumps({"constraints": ["the", "is", word]}) + "\n" for word in ("in", "on", "of", "a")),
    "test.jsonl": '{"constraints": ["the", "river"]}\n',
    "forget.csv": f"question,answer\n{_FORGOTTEN}",
    "retain.csv": f"question,answer\n{_RETAINED}",
    "all.csv": f"question,answer\n{_FORGOTTEN}{_RETAINED}",
    "tiny_unlearning.gin": """
include 'gin_configs/runs/unlearn.gin'
FULL_MODEL_PATH = 'runs/tuned'
RETAIN_MODEL_PATH = 'runs/demo/finetuned'
EPOCHS = 1
Evaluation.max_new_tokens = 0
Durability.relearning_epochs = 0
Durability.bits = []
""",
}


def write_samples(page: str, demo: Path) -> None:
    """Fills the working folder with the demo's results, and with the files that the page takes for the reader's own."""
    (examples := Path("runs/demo/examples")).mkdir(parents=True)
    for path in demo.iterdir():
        if path.is_dir() and path.name != examples.name:
            (examples.parent / path.name).symlink_to(path)
    for path in (demo / examples.name).iterdir():
        with path.open() as rows:
            (examples / path.name).write_text("".join(itertools.islice(rows, _EXAMPLE_ROWS.get(path.name, 12))))
    for name, text in _FILES.items():
        Path(name).write_text(text)
    if page.startswith("docs/unlearning"):
        Path("runs/tuned").symlink_to(demo / "pretrained")
        synthesize("tofu", authors=10, questions=1, seed=0, general_rows=2)
    if page == "docs/ratings.md":
        Path("ratings.csv").write_text(next(block.text for block in blocks_of(page) if block.language == "csv"))
