import random

import pytest

from lamda_jax.data.sentencepiece_tokenizer import SentencePieceTokenizer
from lamda_jax.inference.generate import Hypothesis
from lamda_jax.inference.outputs import Ending
from lamda_jax.interop.hf_tokenizer_import import read_tokenizer
from tests.data.vocabularies import MODEL_TYPES, foreign, own, write_hub_tokenizer

PARTS = ["a", "e", " ", " the", "\n", "é", "語", "안", "😀"]


@pytest.fixture(params=["own", "sentencepiece", "llama2", "qwen2"])
def tokenizer(request, tmp_path):
    if (style := request.param) in MODEL_TYPES:
        return read_tokenizer(write_hub_tokenizer(tmp_path, style), {"model_type": MODEL_TYPES[style]})
    return own() if style == "own" else SentencePieceTokenizer(foreign("llama"))


def test_an_output_ends_at_its_first_stop_string_and_no_streamed_text_is_taken_back(tokenizer):
    rng = random.Random(0)
    for _ in range(300):
        prompt, text, *stops = ("".join(rng.choices(PARTS, k=count)) for count in (6, 20, 2, rng.randint(1, 3)))
        tokens, scored = tokenizer.encode_pair(f"a{prompt}", text)
        start = scored.index(True)
        ending = Ending(tokenizer, frozenset([tokenizer.end_id]), tuple(stops), tokens[:start])

        so_far, shown = Hypothesis(), []
        for end, token in enumerate([*tokens[start:], tokenizer.end_id], start + 1):
            so_far, written = so_far.then(token, -1.0), tokenizer.decode(tokens[:end])[1 + len(prompt) :]
            found = [written.index(stop) for stop in stops if stop in written]
            assert ending(so_far.tokens) == (bool(found) or token == tokenizer.end_id)
            if ending(so_far.tokens):
                break
            shown.append(ending.settled(so_far.tokens))
        output = ending.output(so_far)
        assert (output.text, output.finish) == (text[: min(found, default=None)], "stop")
        assert all(output.text.startswith(piece) for piece in shown)
