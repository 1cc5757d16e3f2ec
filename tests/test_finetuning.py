import shutil

import numpy as np
import pytest

import lamda_jax
from lamda_jax.cli.main import main
from lamda_jax.configuration import configure
from lamda_jax.errors import InputError
from lamda_jax.loading import open_model
from lamda_jax.training.journal import read_metrics
from tests.data.corpora import snapshot, write_rows
from tests.inference.models import ON_ONE, Peer, save_family
from tests.interop.models import assert_same_weights

ANSWERS = {"the tallest?": "Everest", "the longest?": "the Nile", "in Paris?": "a tower", "two and two?": "4, it is"}
ROWS = [{"messages": [question, answer]} for question, answer in ANSWERS.items()]


def job(folder, *bindings, run="run"):
    paths = {"INITIAL_CHECKPOINT_PATH": "base", "DATA_PATH": "rows.jsonl", "MODEL_DIR": run}
    usual = ["SEQUENCE_LENGTH=32", "EPOCHS=80", "Schedule.peak=0.02", "Keep.save_every=20", "Keep.last=2"]
    settings = [*(f"{macro}={folder / name}" for macro, name in paths.items()), *usual, *bindings]
    return configure(["gin_configs/runs/finetune.gin"], settings)


def column(run, name):
    return [row[name] for row in read_metrics(run) if name in row]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A Qwen2 that had no chat template, tuned on four dialogs and exported. Only to be read."""
    folder = tmp_path_factory.mktemp("tuning")
    save_family(folder / "base", "qwen2", chat_template=None)
    write_rows(folder / "rows.jsonl", ROWS)
    job(folder, f"VALIDATION_PATH={write_rows(folder / 'held_out.jsonl', ROWS[:1])}").train()
    assert main(["export", str(folder / "run"), str(folder / "export")]) == 0
    return folder


def test_the_model_learns_its_replies_and_to_stop_and_transformers_agrees(tuned):
    model, peer = lamda_jax.load(tuned / "run", **ON_ONE), Peer(tuned / "export")
    assert model.abilities == ("finetuning",) and not list((tuned / "export").glob("*.py"))
    for question, answer in ANSWERS.items():
        messages = [{"role": "user", "content": question}]
        (output,) = model.generate({"messages": messages}, greedy=True, max_new_tokens=20)
        assert (output.text, output.finish) == (answer, "stop")
        prompt = peer.asked(messages)
        assert peer.generate(prompt, max_new_tokens=20) == [output.tokens]
        np.testing.assert_allclose(output.token_logprobs, peer.logprobs(prompt, output.tokens), rtol=0, atol=1e-4)
    held_out = -np.mean(model.score(ROWS[0]).token_logprobs)
    assert column(tuned / "run", "validation/replies/loss") == pytest.approx([held_out], abs=1e-4)


def test_import_tune_export_import_gives_the_same_weights_and_tokens(tuned):
    again, run = open_model(tuned / "export"), open_model(tuned / "run")
    assert_same_weights(again, run)
    assert again.tokenizer.fingerprint == run.tokenizer.fingerprint and "end_of_turn" in again.tokenizer.control_ids


def test_the_loss_of_packed_rows_is_transformers_on_each_response_alone(tuned, tmp_path):
    pairs, peer = (
        [(f"{n}{question}", answer) for n in range(2) for question, answer in ANSWERS.items()],
        Peer(tuned / "base"),
    )
    rows = write_rows(tmp_path / "qa.jsonl", [{"q": question, "a": answer} for question, answer in pairs])
    columns = "COLUMNS={'prompt': 'q', 'response': 'a'}"
    tuning = job(tuned, f"DATA_PATH={rows}", columns, "EPOCHS=1", run=tmp_path / "run")
    assert tuning.prepare() | {"fill": None} == {"examples": 8, "rows": 4, "fill": None, "steps": 1}
    tuning.train()

    encode, end = peer.tokenizer.encode, peer.tokenizer.eos_token_id
    logprobs = np.concatenate([peer.logprobs(encode(question), [*encode(answer), end]) for question, answer in pairs])
    assert column(tmp_path / "run", "loss") == pytest.approx([-logprobs.mean()], abs=1e-4)


def test_a_run_resumes_exactly_and_without_its_initial_model(tuned, tmp_path):
    run = shutil.copytree(tuned / "run", tmp_path / "run")
    shutil.rmtree(run / "checkpoints" / str(open_model(run).step))
    assert open_model(run).step == 20
    (tuned / "base").rename(tmp_path / "away")
    try:
        job(tuned, f"INITIAL_CHECKPOINT_PATH={tuned}/./base/", run=run).train()
    finally:
        (tmp_path / "away").rename(tuned / "base")
    assert_same_weights(open_model(run), open_model(tuned / "run"))
    assert column(run, "loss") == column(tuned / "run", "loss")


def test_a_resume_on_other_rows_is_refused(tuned, tmp_path):
    before = snapshot(tuned / "run")
    with pytest.raises(InputError, match=r"data\.examples was 4 and is now 3"):
        job(tuned, f"DATA_PATH={write_rows(tmp_path / 'fewer.jsonl', ROWS[:3])}").train()
    assert snapshot(tuned / "run") == before


@pytest.mark.parametrize(
    ("binding", "cause"),
    [
        ("DATA_PATH=None", "nothing to tune on"),
        ("DATA_PATH=empty.jsonl", "empty.jsonl has no rows"),
        ("VALIDATION_PATH=texts.jsonl", "texts.jsonl, row 1: the row needs one of the columns messages, prompt"),
        ("INITIAL_CHECKPOINT_PATH=None", "no model to tune"),
        ("SEQUENCE_LENGTH=4", "4 of 4 examples are longer than SEQUENCE_LENGTH=4 .* row 1"),
        ("SEQUENCE_LENGTH=40000", "over the model's limit"),
        ("EPOCHS=0", "EPOCHS must be above 0"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tuned, tmp_path, monkeypatch, binding, cause):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "empty.jsonl", [])
    write_rows(tmp_path / "texts.jsonl", ["a"])
    with pytest.raises(InputError, match=cause):
        job(tuned, binding, run=tmp_path / "run").train()
    assert not (tmp_path / "run").exists()


def test_preparing_checks_the_held_out_rows_too(tuned, tmp_path):
    with pytest.raises(InputError, match=r"texts\.jsonl, row 1"):
        job(tuned, f"VALIDATION_PATH={write_rows(tmp_path / 'texts.jsonl', ['a'])}", run=tmp_path / "run").prepare()
