"""Every release opens what an earlier one stored. Never make a sample again: a new version gets a new one.

`format_1.tar.xz` was written by release 0.2.0, from generated text. `run/` has trained two steps of four on `store/`,
which was prepared from `corpus/`; `export/` is its export, and `hub_tokenizer/` that export's tokenizer as a run keeps
it. `expected.json` is what that release computed from them.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from lamda_jax.configuration import configure
from lamda_jax.data import prepare
from lamda_jax.data.batches import MixtureBatches
from lamda_jax.data.store import TokenStore
from lamda_jax.data.vocabulary import load_tokenizer
from lamda_jax.errors import InputError
from lamda_jax.loading import open_model
from lamda_jax.training.journal import read_metrics


@pytest.fixture
def expected(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_bytes())


@pytest.mark.parametrize("folder", ["run/tokenizer", "hub_tokenizer"])
def test_a_tokenizer_gives_the_same_ids(expected, folder):
    tokenizer = load_tokenizer(folder)
    assert list(tokenizer.encode_dialog(expected["dialog"])) == expected["encoded"]
    assert tokenizer.fingerprint == expected["fingerprints"][folder]


@pytest.mark.parametrize("folder", ["run", "export"])
def test_a_model_has_the_same_weights_and_abilities(expected, folder):
    model = open_model(folder)
    assert (
        model.abilities == ("pretraining",) and model.tokenizer.fingerprint == expected["fingerprints"]["run/tokenizer"]
    )
    for name in model.config.parameters():
        assert model.read(name, ()).ravel()[:4].tolist() == expected["first_weights"][name]


def test_a_store_gives_the_same_batches(expected):
    store = TokenStore.open("store")
    for step, batch in expected["batches"].items():
        found = MixtureBatches(store, 8, 16, seed=0).read(int(step), range(8))
        assert {name: rows.tolist() for name, rows in found.items()} == batch


@pytest.mark.parametrize("has_corpus", [True, False])
def test_a_run_resumes_from_its_own_gin_file_with_the_same_losses(expected, monkeypatch, has_corpus):
    monkeypatch.delattr(prepare, "_build_in_subprocess")
    if not has_corpus:
        shutil.rmtree("corpus")
    configure(["run/config.gin"], ["TRAIN_STEPS=4"]).train()
    np.testing.assert_allclose([row["loss"] for row in read_metrics("run")], expected["losses"], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("file", "field", "read"),
    [
        ("run/run.json", "model", open_model),
        ("store/store.json", "shares", TokenStore.open),
        ("hub_tokenizer/lamda_tokenizer.json", "fields", load_tokenizer),
    ],
)
def test_a_file_that_has_lost_a_field_is_named(expected, file, field, read):
    content = json.loads(Path(file).read_bytes())
    for damaged in {name: content[name] for name in content.keys() - {field}}, content | {field: None}:
        Path(file).write_text(json.dumps(damaged))
        with pytest.raises(InputError, match=f"{file} is damaged"):
            read(Path(file).parent)
