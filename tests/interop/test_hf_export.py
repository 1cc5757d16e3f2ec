import dataclasses
import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from lamda_jax.data.sentencepiece_tokenizer import SentencePieceTokenizer
from lamda_jax.data.tokenizer import TURN_MARKS
from lamda_jax.errors import InputError, RunError
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.interop.hf_import import read_hf
from lamda_jax.model.config import Rotary
from tests import oracle
from tests.data.vocabularies import AWKWARD, DIALOG, corpus, foreign, own, random_texts
from tests.interop.models import TOKENS, assert_same_weights, logits_of, stored, weights_of
from tests.samples import LAMDA, LLAMA, assert_close

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

WIDE = dataclasses.replace(LAMDA, vocab_size=512)  # More rows than the tokenizer has tokens.
PROMPTS = [" ".join(corpus()[:2]), "the end"]
TEXTS = [text for text in [*AWKWARD, *corpus()[:5], *random_texts(0, 300)] if "s>" not in text]


@pytest.fixture(scope="module")
def model():
    return stored(WIDE, own(), abilities=("pretraining",), step=7)


@pytest.fixture(scope="module")
def work(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    export_hf(model, folder / "out", shard_bytes=60_000)
    return folder


@pytest.fixture(scope="module")
def used(work):
    process = subprocess.run(
        [sys.executable, "-I", Path(__file__).with_name("use_export.py"), work / "out", work / "again"],
        input=json.dumps({"tokens": TOKENS.tolist(), "prompts": PROMPTS, "texts": TEXTS, "dialog": DIALOG}),
        env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_MODULES_CACHE": str(work / "modules")},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def test_logits(model, used):
    expected = logits_of(model)
    for way in ("logits", "packed", "reloaded"):
        np.testing.assert_allclose(np.reshape(used[way], expected.shape), expected, rtol=0, atol=1e-4)


def test_left_padded_generation_with_each_cache(model, used):
    assert used["widths"][0] > 128
    assert used["widths"][1:] == [1] * 5
    for row, prompt in enumerate(PROMPTS):
        tokens = own().encode_prompt(prompt) + used["padded"]["tokens"][row]
        expected = logits_of(model, [tokens[:-1]])[0, -6:]
        for way in ("padded", "uncached", "static"):
            np.testing.assert_allclose(used[way]["logits"][row], expected, rtol=0, atol=1e-4)


def test_the_start_token_is_read_when_no_mask_is_given(used):
    np.testing.assert_allclose(used["unmasked"][0], used["padded"]["logits"][1][0], rtol=0, atol=1e-4)


def test_beams_and_pipeline(used):
    assert used["beams"] == used["uncached_beams"]
    assert used["pipeline"] == own().encode_prompt(PROMPTS[1]) + used["padded"]["tokens"][1]
    assert [message["role"] for message in used["chat"]] == [message["role"] for message in DIALOG]


def test_loss_and_gradient(model, used):
    def loss(weights):
        logits = oracle.logits(WIDE, weights, TOKENS)
        return optax.softmax_cross_entropy_with_integer_labels(logits[:, :-1], TOKENS[:, 1:]).mean()

    value, gradients = jax.jit(jax.value_and_grad(loss))(weights_of(model))
    assert used["loss"] == pytest.approx(float(value), abs=1e-4)
    np.testing.assert_allclose(used["bias_gradient"], gradients["relative_bias"], rtol=0, atol=1e-6)


def test_token_ids(used):
    assert used["ids"] == [own().encode_prompt(text) for text in TEXTS]
    assert used["texts"] == TEXTS
    assert (used["dialog"]["input_ids"], used["dialog"]["assistant_masks"]) == own().encode_dialog(DIALOG)
    assert used["open"] == own().encode_dialog(DIALOG[:-1], open_reply=True).tokens


def test_files(work):
    assert len(list((work / "out").glob("model-*.safetensors"))) > 2
    assert json.loads((work / "out/generation_config.json").read_text())["eos_token_id"] == [1, 6]
    assert f"{WIDE.num_parameters:,}" in (work / "out/README.md").read_text()


def test_imports_again(model, work):
    again = read_hf(work / "out")
    assert_same_weights(again, model)
    assert again.tokenizer.fingerprint == own().fingerprint


def test_imports_after_transformers_saved_it(model, work, used):
    again = read_hf(work / "again")
    assert_same_weights(again, model)
    assert again.tokenizer.control_ids == own().control_ids
    assert again.tokenizer.stop_ids == own().stop_ids
    assert again.tokenizer.encode_dialog(DIALOG) == own().encode_dialog(DIALOG)


@pytest.mark.parametrize(
    "config",
    [
        dataclasses.replace(LAMDA, tied_embeddings=False, scale_logits=False, gated=False, activation="relu"),
        dataclasses.replace(LLAMA, rotary=None, norm_eps=0.1, max_length=200),
        LLAMA,
        dataclasses.replace(LAMDA, rotary=Rotary(100.0, 2.0)),
    ],
)
def test_every_switch_of_the_config_without_a_tokenizer(config, tmp_path, monkeypatch, caplog, remote_code):
    model = stored(config)
    export_hf(model, tmp_path / "out")
    assert "has no tokenizer" in caplog.text
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "out", trust_remote_code=config.rotary is None
    )
    expected = logits_of(model)
    assert_close(theirs(torch.tensor(TOKENS)).logits.detach().numpy(), expected)
    assert_close(logits_of(read_hf(tmp_path / "out")), expected)


@pytest.mark.parametrize("style", ["t5", "llama"])
def test_a_foreign_vocabulary_keeps_its_normalisation(style, tmp_path):
    ours = SentencePieceTokenizer(foreign(style)).with_controls(TURN_MARKS)
    export_hf(stored(dataclasses.replace(LLAMA, vocab_size=512), ours), tmp_path)
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for text in TEXTS:
        assert theirs.encode(text) == ours.encode_prompt(text), repr(text)
    assert theirs.apply_chat_template(DIALOG, return_dict=False) == ours.encode_dialog(DIALOG).tokens
    assert theirs.decode(ours.encode("the Paris")) == "the Paris"


def test_holds_one_layers_tensor_at_a_time(tmp_path):
    config = dataclasses.replace(LAMDA, num_layers=8, d_model=256, d_ff=1024)
    model = stored(config)
    fresh = dataclasses.replace(model, read=lambda name, index: model.read(name, index).copy())
    tracemalloc.start()
    export_hf(fresh, tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 256 * 1024 * 4  # The tensor, its transpose, and less than one more.


def test_never_writes_over_anything(model, tmp_path):
    (tmp_path / "notes").write_text("mine")
    for out in tmp_path, tmp_path / "notes":
        with pytest.raises(InputError, match="not an empty folder"):
            export_hf(model, out)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_a_failed_export_leaves_nothing(model, tmp_path):
    def read(name, index):
        if name == "layers.down" and index == (slice(1, 2),):
            assert not (tmp_path / "out/config.json").exists()  # What a kill here would leave.
            raise OSError(28, "No space left on device")
        return model.read(name, index)

    with pytest.raises(RunError, match="No space left"):
        export_hf(dataclasses.replace(model, read=read), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_refusals(tmp_path):
    with pytest.raises(InputError, match="500 tokens, and the embedding only 96"):
        export_hf(stored(LAMDA, own()), tmp_path)
    with pytest.raises(InputError, match="without a gate"):
        export_hf(stored(dataclasses.replace(LLAMA, gated=False)), tmp_path)
