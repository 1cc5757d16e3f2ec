"""Pre-trains a 5.5M-parameter LaMDA in 20 to 30 minutes on two cores, and plots it against unigram models.

    python -m scripts.pretrain_recipe --data DIR [--out runs/recipe]

DIR holds a file or folder for each source. The published curve used about 13 MB:

    dialogs          1,078 dialogs of Topical-Chat (CDLA-Sharing-1.0), as `messages`
    c4               998 documents of C4 (ODC-By)
    code             140 pages of the Rust book (MIT) and Python's documentation (PSF)
    wikipedia        120 articles of WikiText-2 (CC BY-SA)
    english_web      351 posts of the 18F blog (CC0)
    non_english_web  the Open Source Guides in ten languages (CC BY 4.0)
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lamda_jax.cli.main import main as lamda
from lamda_jax.data.store import TokenStore
from lamda_jax.training.journal import read_metrics

SETTINGS = {
    "VOCAB_SIZE": 8192,
    "ModelConfig.num_layers": 4,
    "ModelConfig.d_model": 256,
    "ModelConfig.num_heads": 4,
    "ModelConfig.d_ff": 768,
    "TRAIN_STEPS": 2800,
    "Schedule.peak": 0.02,
    "Schedule.warmup_steps": 50,
    "Schedule.decay": "linear",
    "Schedule.decay_start": 1400,
    "Run.evaluate_every": 200,
    "Keep.save_every": 200,
}


def unigram_loss(store: TokenStore, source: str) -> float:
    """On the held-out text, of token counts from that source's own training text, with a half added to each."""
    size = store.tokenizer.vocab_size
    counts = np.sum([np.bincount(tokens, minlength=size) for tokens in store.training_tokens(source)], axis=0) + 0.5
    rows, _ = store.validation(source, 256)
    surprise = -np.log(counts / counts.sum())[rows["decoder_target_tokens"]]
    return float(np.average(surprise, weights=rows["decoder_loss_weights"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("runs/recipe"), metavar="DIR")
    options = parser.parse_args()
    settings = SETTINGS | {"CORPUS_DIR": options.data, "MODEL_DIR": options.out}
    files = [f"--gin_file=gin_configs/{name}.gin" for name in ("models/small", "runs/pretrain")]
    if status := lamda(["train", *files, *(f"--gin.{name}={value}" for name, value in settings.items())]):
        raise SystemExit(status)

    store = TokenStore.open(options.out / "data")
    figure = Figure(figsize=(9, 5), layout="constrained")
    print("| source | unigram loss | validation loss | perplexity | bits per byte |\n|---|---|---|---|---|")
    for source, axes in zip(store.shares, figure.subplots(2, 3, sharex=True, sharey=True).flat, strict=True):
        prefix, baseline = f"validation/{source}/", unigram_loss(store, source)
        rows = [row for row in read_metrics(options.out) if prefix + "loss" in row]
        loss, perplexity, bits = (rows[-1][prefix + name] for name in ("loss", "perplexity", "bits_per_byte"))
        print(f"| {source} | {baseline:.2f} | {loss:.2f} | {perplexity:.0f} | {bits:.2f} |")
        axes.plot([row["step"] for row in rows], [row[prefix + "loss"] for row in rows], marker=".", label="LaMDA")
        axes.axhline(baseline, color="gray", linestyle="--", label="unigram")
        axes.set_title(source)
    figure.axes[0].legend()
    figure.supxlabel("step (2,048 tokens each)")
    figure.supylabel("validation loss, nats per token")
    figure.savefig(options.out / "curve.png", dpi=100)


if __name__ == "__main__":
    main()
