"""Times generation, scoring and tuning beside transformers, in float32, with prefill included.

    python -m scripts.benchmark_inference --data DIR [--model MODEL] [--jobs samples score mixed single tune command]

DIR holds `retain_perturbed.json` of TOFU (huggingface.co/datasets/locuslab/TOFU, MIT). MODEL is a Hugging Face
folder or hub name; to time a LaMDA model against its own export, give the export. Our cache is emptied before
every run. transformers gets rows sorted by length, and the best of the batch sizes in --batches.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import transformers

import lamda_jax
from lamda_jax.data.records import read_records
from lamda_jax.data.tokenizer import Example, Message
from lamda_jax.finetuning import Finetuning
from lamda_jax.inference.score import score
from lamda_jax.model.execution import Execution
from lamda_jax.training.journal import read_metrics
from lamda_jax.training.optimizers import Optimizer, Schedule
from lamda_jax.training.run import Run
from scripts import measuring

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PEER_SCRIPT = f"""
import sys, torch
from transformers import AutoModelForCausalLM, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=True)
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32, trust_remote_code=True).to("{DEVICE}")
prompt = tokenizer(sys.argv[2], return_tensors="pt").to("{DEVICE}")
output = model.generate(**prompt, max_new_tokens=32, do_sample=False)
print(tokenizer.decode(output[0]))
"""


def seconds(work: Callable[[], object]) -> float:
    return measuring.seconds(lambda: (work(), DEVICE == "cuda" and torch.cuda.synchronize()))


def padded(rows: Sequence[Sequence[int]], fill: int, side: str = "right") -> torch.Tensor:
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=fill, padding_side=side).to(DEVICE)


def batches_of(rows: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


class Benchmark:
    def __init__(self, options: argparse.Namespace):
        self.options, self.ours = options, lamda_jax.load(options.model)
        assert self.ours.tokenizer
        self.tokenizer = self.ours.tokenizer
        self.peer = transformers.AutoModelForCausalLM.from_pretrained(
            options.model, dtype=torch.float32, trust_remote_code=True
        ).to(DEVICE)
        self.tofu = [record.fields for record in read_records(options.data / "retain_perturbed.json")]
        self.passage = self.tokenizer.encode_prompt(" ".join(row["answer"] for row in self.tofu[:40]))

    def compare(
        self, job: str, ours: Callable[[], object], peers: dict[str, Callable[[], object]], rounds: int = 1
    ) -> float:
        """The best of `rounds`, taking turns, after a first run of ours that may compile."""

        def fresh() -> float:
            self.ours.engine.tree.forget()
            return seconds(ours)

        first, times = fresh(), {name: list[float]() for name in ("ours", *peers)}
        for _ in range(rounds):
            times["ours"].append(fresh())
            for name, peer in peers.items():
                times[name].append(seconds(peer))
        best = min(times.pop("ours"))
        for name, values in times.items():
            print(
                f"| {job} | {first:.2f} | {best:.2f} | {min(values):.2f} {name} | {min(values) / best:.2f} |",
                flush=True,
            )
        return best

    def fixed_length(self, job: str, prompt: list[int], samples: int) -> float:
        ours = functools.partial(
            self.ours.generate, {"tokens": prompt}, samples=samples, top_k=40, max_new_tokens=32, stop_tokens=()
        )
        peer = functools.partial(
            self.peer_generate,
            [prompt],
            do_sample=True,
            top_k=40,
            num_return_sequences=samples,
            max_new_tokens=32,
            min_new_tokens=32,
        )
        return self.compare(job, ours, {"": peer}, rounds=3)

    def peer_generate(self, prompts: Sequence[Sequence[int]], **options: Any) -> Any:
        mask, stops = padded([[1] * len(prompt) for prompt in prompts], 0, "left"), list(self.tokenizer.stop_ids)
        return self.peer.generate(
            padded(prompts, 0, "left"), attention_mask=mask, eos_token_id=stops, pad_token_id=stops[0], **options
        )

    def samples(self) -> None:
        self.fixed_length("16 samples of 32 tokens after 256", self.passage[:256], 16)

    def single(self) -> None:
        best = self.fixed_length("1 sample of 32 tokens after 16", self.passage[:16], 1)
        weights = torch.ones(self.ours.engine.config.num_parameters, device=DEVICE)
        bound = 32 * min(seconds(weights.sum) for _ in range(10))
        print(
            f"| reading the weights 32 times, at {32 * weights.nbytes / bound / 1e9:.0f} GB/s "
            f"| | {bound:.2f} | | {bound / best:.0%} of ours |"
        )

    def exchange(self, question: str, answer: str) -> Example:
        return self.tokenizer.encode_dialog(
            [Message(role="user", content=question), Message(role="assistant", content=answer)]
        )

    def score(self) -> None:
        examples = [
            self.exchange(row["question"], answer)
            for row in self.tofu[: self.options.questions]
            for answer in (row["answer"], row["paraphrased_answer"], *row["perturbed_answer"])
        ]

        @torch.inference_mode()
        def peer(size: int) -> None:
            for batch in batches_of(sorted(examples, key=lambda example: len(example.tokens)), size):
                tokens, scored = (padded(column, 0) for column in zip(*batch, strict=True))
                logits = self.peer(tokens[:, :-1], use_cache=False).logits[scored[:, 1:] == 1]
                torch.nn.functional.cross_entropy(logits, tokens[scored == 1], reduction="none")

        peers: dict[str, Any] = {f"(batch {size})": functools.partial(peer, size) for size in self.options.batches}
        self.compare(
            f"scoring 7 answers to each of {self.options.questions} questions",
            lambda: score(self.ours.engine, examples),
            peers,
        )

    def mixed(self) -> None:
        """A question alone, or after up to three of the author's facts. Outputs end where the model ends them."""
        rng, prompts = np.random.default_rng(0), []
        for i, row in enumerate(self.tofu[: self.options.prompts]):
            facts = [other["answer"] for other in self.tofu[i + 1 : i + 1 + rng.choice(4, p=[0.55, 0.25, 0.1, 0.1])]]
            prompts.append(
                self.tokenizer.encode_dialog(
                    [Message(role="user", content=" ".join([*facts, row["question"]]))], open_reply=True
                ).tokens
            )

        def peer(size: int) -> None:
            for batch in batches_of(sorted(prompts, key=len), size):
                self.peer_generate(batch, do_sample=False, max_new_tokens=self.options.max_new_tokens)

        rows = [{"tokens": prompt} for prompt in prompts]
        ours = functools.partial(self.ours.generate, rows, greedy=True, max_new_tokens=self.options.max_new_tokens)
        peers: dict[str, Any] = {f"(batch {size})": functools.partial(peer, size) for size in self.options.batches}
        self.compare(f"{len(prompts)} prompts of mixed length, each to its end", ours, peers)

    def tune(self) -> None:
        """An epoch at about 16 examples a step. Each side's first step, which warms it up, is left out of its rate."""
        rows = self.tofu[: self.options.tuning_rows]
        examples = [self.exchange(row["question"], row["answer"]) for row in rows]
        length = 256
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder, "rows.jsonl")
            data.write_text(
                "".join(json.dumps({"prompt": row["question"], "response": row["answer"]}) + "\n" for row in rows)
            )
            run = Run(
                model_dir=f"{folder}/run",
                initial_checkpoint=self.options.model,
                sequence_length=length,
                batch_size=round(16 * np.mean([len(example.tokens) for example in examples]) / length),
                execution=Execution(dtype="float32"),
                optimizer=Optimizer(name="adamw", clip_norm=1.0, schedule=Schedule(peak=1e-5)),
            )
            job = Finetuning(run=run, data=str(data), as_dialog=True)
            whole = seconds(job.train)
            rate = 1 / np.mean([1 / step["tokens_per_second"] for step in read_metrics(run.model_dir)[1:]])
            ours = job.prepare()["rows"] * length / rate

            ends: list[float] = []

            class Clock(transformers.TrainerCallback):
                def on_step_end(self, *_: Any, **__: Any) -> None:
                    ends.append(time.perf_counter())

            def collate(batch: list[Example]) -> dict[str, torch.Tensor]:
                tokens, scored = (padded(column, 0) for column in zip(*batch, strict=True))
                mask = padded([[1] * len(example.tokens) for example in batch], 0)
                return {"input_ids": tokens, "attention_mask": mask, "labels": tokens.where(scored == 1, -100)}

            settings = transformers.TrainingArguments(
                f"{folder}/peer",
                per_device_train_batch_size=16,
                num_train_epochs=1,
                learning_rate=1e-5,
                save_strategy="no",
                report_to=[],
                use_cpu=DEVICE == "cpu",
                dataloader_pin_memory=False,
                remove_unused_columns=False,
                disable_tqdm=True,
            )
            trainer = transformers.Trainer(self.peer, settings, collate, examples, callbacks=[Clock()])
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.train()
            self.peer.eval()
        peer = np.diff(ends).mean() * len(rows) / 16
        print(f"| tuning on {len(rows)} rows | {whole:.2f} | {ours:.2f} | {peer:.2f} | {peer / ours:.2f} |", flush=True)

    def command(self) -> None:
        prompt, run = "Once upon a time", functools.partial(subprocess.run, check=True, capture_output=True)
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
            print(prompt, file=file, flush=True)
            ours = [*measuring.LAMDA, "generate", self.options.model, file.name, "--greedy", "--max-new-tokens=32"]
            peer = [sys.executable, "-c", PEER_SCRIPT, self.options.model, prompt]
            self.compare("the whole command on one prompt", lambda: run(ours), {"": lambda: run(peer)}, rounds=2)


def main() -> None:
    jobs = ["samples", "single", "score", "mixed", "command", "tune"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--batches", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--questions", type=int, default=100)
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--max-new-tokens", type=int, default=200)
    parser.add_argument("--tuning-rows", type=int, default=96)
    options = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Both sides share a GPU.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    benchmark = Benchmark(options)
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, transformers {transformers.__version__}\n")
    print("| job | ours, first call, s | ours, s | transformers, s | times as fast |\n|---|---|---|---|---|")
    for job in options.jobs:
        getattr(benchmark, job)()


if __name__ == "__main__":
    main()
