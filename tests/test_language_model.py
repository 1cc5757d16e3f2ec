import dataclasses

import numpy as np
import pytest

import lamda_jax
from lamda_jax.errors import InputError
from tests.data.vocabularies import DIALOG, own
from tests.inference.models import ON_ONE, TALKER, Peer, assert_true, save_family, small_model

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
FAMILIES = {
    "llama2": {"num_key_value_heads": 4, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    "llama3": {
        "tie_word_embeddings": True,
        "rope_parameters": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        },
    },
    "mistral": {"num_key_value_heads": 1, "sliding_window": 150},
    "qwen2": {},
}


@pytest.fixture
def model():
    return small_model(tokenizer=own())


def test_smollm2_gives_transformers_log_probabilities_and_its_greedy_and_beam_outputs():
    ours, peer = lamda_jax.load(SMOLLM2, **ON_ONE), Peer(SMOLLM2)
    prompt = peer.asked(QUESTION)
    assert ours.tokenizer.encode_dialog(QUESTION, open_reply=True).tokens == prompt

    (reply,) = ours.generate({"messages": QUESTION}, greedy=True, max_new_tokens=12)
    assert [reply.tokens] == peer.generate(prompt, max_new_tokens=12)
    assert (reply.text, reply.finish) == (peer.tokenizer.decode(reply.tokens[:-1]), "stop") and "Paris" in reply.text
    scored = ours.score({"messages": QUESTION, "response": reply.text})
    for result in reply, scored:
        np.testing.assert_allclose(result.token_logprobs, peer.logprobs(prompt, reply.tokens), rtol=0, atol=1e-3)
    assert scored.is_greedy

    text = "In 1969, after a flight of four days, the first people to"
    tokens = peer.tokenizer(text).input_ids
    np.testing.assert_allclose(ours.score(text).token_logprobs, peer.logprobs([1], tokens), rtol=0, atol=1e-3)
    beams = ours.generate(text, beams=4, samples=4, max_new_tokens=6)
    assert [one.tokens for one in beams] == peer.generate(tokens, num_beams=4, num_return_sequences=4, max_new_tokens=6)


@pytest.mark.parametrize("style", FAMILIES)
def test_each_family_gives_transformers_outputs(style, tmp_path):
    folder = save_family(tmp_path, style, FAMILIES[style])
    ours, peer = lamda_jax.load(folder, **ON_ONE), Peer(folder)
    (output,) = ours.generate({"messages": DIALOG[1:2]}, greedy=True, max_new_tokens=12)
    prompt = peer.asked(DIALOG[1:2])
    assert [output.tokens] == peer.generate(prompt, max_new_tokens=12, eos_token_id=list(ours.tokenizer.stop_ids))
    np.testing.assert_allclose(output.token_logprobs, peer.logprobs(prompt, output.tokens), rtol=0, atol=1e-4)


def test_beams_that_end_early_rank_as_in_transformers(tmp_path):
    folder, ends, lengths = save_family(tmp_path, "qwen2"), list(range(0, 470, 12)), set()
    ours, peer = lamda_jax.load(folder, **ON_ONE), Peer(folder)
    for prompt in np.random.default_rng(0).integers(450, size=(8, 4)).tolist():
        beams = ours.generate({"tokens": prompt}, beams=4, samples=4, max_new_tokens=10, stop_tokens=ends)
        theirs = peer.generate(prompt, num_beams=4, num_return_sequences=4, max_new_tokens=10, eos_token_id=ends)
        for beam, padded in zip(beams, theirs, strict=True):
            assert beam.tokens == padded[: next((at + 1 for at, token in enumerate(padded) if token in ends), None)]
            lengths.add(len(beam.tokens))
    assert len(lengths) > 3


def test_what_each_kind_of_row_scores(model):
    encode, marks = own().encode, own().control_ids
    asked = own().encode_dialog(DIALOG[:-1], open_reply=True).tokens
    reply = [*encode(DIALOG[-1]["content"]), marks["end_of_turn"]]
    rows_and_pairs = [
        ("the end", ([0], encode("the end"))),
        ({"prompt": "the", "response": " end"}, ([0, *encode("the")], encode(" end"))),
        ({"prompt": "", "response": "end"}, ([0], encode("end"))),
        ({"prompt": "the", "response": ""}, ([0], [])),
        ({"tokens": [7, 0, 1, 9.0]}, ([7], [0, 1, 9])),
        ({"tokens": "[7]"}, ([7], [])),
        ({"messages": DIALOG}, (asked, reply)),
        ({"messages": DIALOG[:-1], "response": DIALOG[-1]["content"]}, (asked, reply)),
        ({"messages": DIALOG, "prompt": DIALOG[1]["content"]}, (asked, reply)),
    ]
    rows, pairs = zip(*rows_and_pairs, strict=True)
    assert_true(model.score(rows), pairs)
    assert model.score([]) == model.generate([]) == []


def test_an_empty_prompt_starts_a_document_and_a_spelt_end_token_is_only_text(model):
    spelt = "a</s><|end_of_turn|>b"
    empty, literal = (model.generate(prompt, greedy=True, max_new_tokens=4)[0] for prompt in ("", spelt))
    assert not {*own().encode(spelt)} & {*own().stop_ids}
    assert_true([empty, literal], [([0], empty.tokens), ([0, *own().encode(spelt)], literal.tokens)])


def test_stop_tokens_stop_strings_and_streaming(model):
    options = {"max_new_tokens": 40, "seed": 3, "stop_tokens": ()}
    _, (whole,) = model.generate(["", "the"], **options)
    assert (len(whole.tokens), whole.finish) == (40, "length")
    assert len(list(model.generate_each("the", **options))) == 1

    stop = whole.text[20:23]
    for ending in {}, {"stop": ["never", stop]}, {"stop_tokens": [whole.tokens[9]]}:
        _, (output,) = model.generate(["", "the"], **options | ending)
        pieces = list(model.stream("the", index=1, **options | ending))
        assert "".join(pieces) == output.text and len(pieces) > 2
        assert output.tokens == whole.tokens[: len(output.tokens)] and (output.finish == "stop") == bool(ending)
        if "stop" in ending:
            assert output.text == whole.text.partition(stop)[0] and stop not in own().decode(output.tokens[:-1])
    assert output.tokens[-1] == whole.tokens[9] and output.text == own().decode(output.tokens[:-1])


@pytest.mark.parametrize(
    ("call", "row", "cause"),
    [
        ("generate", {"tokens": [3] * 8}, "has 8 tokens, and the model reads at most 8, with a reply"),
        ("score", {"tokens": [3] * 9}, "has 9 tokens, and the model reads at most 8"),
        ("generate", "a long, long, long prompt", "reads at most 8"),
        ("score", {"tokens": [3, 512]}, "512 is not a token"),
        ("score", {"tokens": [3.5]}, "3.5 is not a token"),
        ("score", {"tokens": [float("nan")]}, "nan is not a token"),
        ("score", {"tokens": [10**400]}, "0 is not a token"),
        ("score", {"prompt": None}, r"prompt \(null\)"),
        ("score", {"tokens": []}, "one or more ids"),
        ("score", {"prompt": "a"}, "no column response"),
        ("score", {"text": "a", "response": "b"}, "a response follows a prompt"),
        ("score", {"messages": QUESTION}, "must end with the assistant's reply"),
        ("generate", {"question": "a"}, "It has: question"),
        ("generate", {"prompt": "a", "messages": QUESTION}, "both messages and prompt"),
        ("generate", {"prompt": 4}, "must be text"),
        ("generate", 4, "a string or a mapping"),
    ],
)
def test_a_bad_row_is_named_before_any_is_computed(call, row, cause, monkeypatch):
    model = small_model(dataclasses.replace(TALKER, max_length=8), own())
    monkeypatch.delattr(model.engine, "tree")
    with pytest.raises(InputError, match=rf"^rows\[1\]: .*{cause}"):
        getattr(model, call)(["a", row])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"samples": 0}, "samples must be"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 1.5}, "Top-p"),
        ({"beams": 2, "top_k": 5}, "do not sample"),
        ({"greedy": True, "samples": 2}, "cannot give 2 different samples"),
        ({"stop": ""}, "empty"),
        ({"stop_tokens": [512]}, "stop token 512"),
    ],
)
def test_bad_options(model, options, cause):
    with pytest.raises(InputError, match=cause):
        model.generate("a", **options)


def test_without_a_vocabulary_only_tokens_are_read():
    model = small_model()
    assert model.generate({"tokens": [3]}, max_new_tokens=1)[0].text is None
    with pytest.raises(InputError, match="--vocab"):
        model.score("a")
    with pytest.raises(InputError, match="--vocab"):
        model.generate({"tokens": [3]}, stop="a")
