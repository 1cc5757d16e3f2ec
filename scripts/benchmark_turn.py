"""Times a full turn, 16 candidates of 32 tokens and four ratings for each, beside transformers in float32.

    python -m scripts.benchmark_turn MODEL --dialogs FILE [--contexts 128 512]

MODEL is a Llama-family model after dialog tuning, and FILE holds rows of `messages`. Both sides get the same
weights and tokens and start with empty caches, and no candidate may end early. transformers rates in one pass over
16 rows, forming logits at the four marks alone. A second peer computes the context once and keeps its cache.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable

import torch
import transformers

import lamda_jax
from lamda_jax.data.records import messages_of, read_records
from lamda_jax.dialog.agent import Agent
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.formats import user
from lamda_jax.inference.outputs import Ending
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.loading import open_model
from scripts.benchmark_inference import seconds

CANDIDATES, TOKENS = 16, 32


class NeverEnding(DialogModel):
    @functools.cached_property
    def _ending(self) -> Ending:
        return Ending(self.format.tokenizer, frozenset(), ())


@torch.inference_mode()
def peer_turn(model: transformers.PreTrainedModel, prompt: list[int], ending: list[int], reuse: bool) -> None:
    context, marks = torch.tensor([prompt]), torch.tensor([ending] * CANDIDATES)
    options = {"do_sample": True, "top_k": 40, "max_new_tokens": TOKENS, "min_new_tokens": TOKENS, "pad_token_id": 0}
    if reuse:
        cache = model(context[:, :-1], logits_to_keep=1).past_key_values
        cache.batch_repeat_interleave(CANDIDATES)
        rows = context.repeat(CANDIDATES, 1)
        rows = model.generate(rows, attention_mask=torch.ones_like(rows), past_key_values=cache, **options)
        model(torch.cat([rows[:, -1:], marks], 1), past_key_values=cache, logits_to_keep=4)
    else:
        mask = torch.ones_like(context)
        rows = model.generate(context, attention_mask=mask, num_return_sequences=CANDIDATES, **options)
        model(torch.cat([rows, marks], 1), use_cache=False, logits_to_keep=4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--dialogs", required=True, metavar="FILE")
    parser.add_argument("--contexts", type=int, nargs="+", default=[128, 512])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    ours = NeverEnding.of(lamda_jax.load(options.model))
    agent, layout = Agent(ours, max_new_tokens=TOKENS, max_queries=0), ours.format
    with tempfile.TemporaryDirectory() as folder:
        export_hf(open_model(options.model), folder)
        peer = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    text = " ".join(turn["content"] for record in read_records(options.dialogs) for turn in messages_of(record))
    tokens = layout.tokenizer.encode(text[:20_000])

    print("| context | ours, first call, s | ours, s | transformers, s | times | with its cache reused, s | times |")
    print("|---|---|---|---|---|---|---|")
    for length in options.contexts:
        dialog = [user(layout.tokenizer.decode(tokens[: length - len(layout.prompt([user("")]))]))]
        turn = functools.partial(peer_turn, peer, layout.prompt(dialog), [layout.end, *layout.attribute_marks])
        work: list[Callable[[], object]] = [functools.partial(agent.reply, dialog)]
        work += [functools.partial(turn, reuse) for reuse in (False, True)]
        first, rounds = seconds(work[0]), []
        for _ in range(options.rounds):
            ours.engine.tree.forget()
            rounds.append([seconds(one) for one in work])
        best, *peers = map(min, zip(*rounds, strict=True))
        cells = " | ".join(f"{time:.2f} | {time / best:.2f}" for time in peers)
        print(f"| {len(layout.prompt(dialog))} | {first:.2f} | {best:.2f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
