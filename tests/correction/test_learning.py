"""The commands, on a random model. That a corrector really learns is shown by the demo's, in tests/test_demo.py."""

import io
import json
import logging
import re
import shutil
import sys
from unittest import mock

import jax
import numpy as np
import pytest
from etils import epath

from lamda_jax.cli.main import main
from lamda_jax.correction.corrector import Corrector
from lamda_jax.correction.generators.generator import Request
from lamda_jax.correction.model_generator import ModelGenerator
from lamda_jax.correction.pool_log import PoolLog
from lamda_jax.correction.pooling import Pooling
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.interop.hf_tokenizer_import import read_tokenizer
from lamda_jax.loading import open_model
from lamda_jax.model.execution import Execution
from lamda_jax.training.journal import read_metrics
from lamda_jax.training.loop import Trainer
from tests.data.corpora import write_rows
from tests.data.vocabularies import own, write_hub_tokenizer
from tests.hosts import on_two_hosts
from tests.inference.models import TALKER, true_distributions
from tests.interop.models import stored, weights_of

TASK = """
from pathlib import Path
from lamda_jax.correction.tasks.user_task import value_function

@value_function(decoding={"top_k": 8, "max_new_tokens": 3}, corrections=2)
def vowels(row, output):
    with Path(__file__).with_name("scored.txt").open("a") as file:
        print(ascii([row["prompt"], output]), file=file)
    return sum(map(output.count, "aeiou")), "more vowels"
"""
SETTINGS = {
    "SAMPLES": 4,
    "ROUNDS": 3,
    "TRAIN_STEPS": 6,
    "SEQUENCE_LENGTH": 48,
    "Schedule.peak": 0.01,
    "Execution.dtype": "float32",
    "Correction.cache_tokens": 2048,
    "Correction.as_dialog": False,
}
PROMPTS = [f"the {letter}" for letter in "abcdefghijklmn"]


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    path = tmp_path_factory.mktemp("correction")
    export_hf(stored(TALKER, own()), path / "generator")
    (path / "vowel_task.py").write_text(TASK)
    write_rows(path / "train.jsonl", [{"prompt": prompt} for prompt in PROMPTS[:10]])
    write_rows(path / "test.jsonl", [{"prompt": prompt} for prompt in ["The  C", *PROMPTS[10:], PROMPTS[10]]])
    return path


def training(place, out, **changes):
    paths = {
        "TASK": f"{place}/vowel_task.py:vowels",
        "DATA_PATH": place / "train.jsonl",
        "GENERATOR": place / "generator",
    }
    settings = SETTINGS | paths | {"MODEL_DIR": out} | changes
    return ["correct", "train", *(f"--gin.{name}={value}" for name, value in settings.items())]


def using(place, action, model, file="test.jsonl"):
    task = f"--task={place}/vowel_task.py:vowels"
    return ["correct", action, str(model), str(place / file), task, "--cache-tokens=2048"]


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture(scope="module")
def compiled():
    """What the first run compiled, with None where each round began to learn."""
    return []


@pytest.fixture(scope="module")
def corrector(place, compiled):
    class Recorder(logging.Handler):
        def emit(self, record):
            compiled.extend(re.findall(r"^Compiling .*", record.getMessage(), re.DOTALL))

    advance, recorder = Trainer.advance, Recorder()
    with pytest.MonkeyPatch.context() as patch, jax.log_compiles():
        patch.setattr(logging.getLogger("jax"), "handlers", [recorder])
        patch.setattr(Trainer, "advance", lambda *arguments: compiled.append(None) or advance(*arguments))
        assert main(training(place, place / "corrector")) == 0
    return place / "corrector"


def test_each_round_logs_its_pool_and_value_and_the_folder_records_the_task(corrector):
    rounds = [row for row in read_metrics(corrector) if "round" in row]
    assert [(row["step"], row["round"]) for row in rounds] == [(2, 1), (4, 2), (6, 3)]
    assert all(
        row["pool/inputs_with_pair"] > 4 and row["validation/value"] >= row["validation/draft_value"] for row in rounds
    )
    pool = lines_of((corrector / "pool/pool.jsonl").read_text())
    assert [sum(one["round"] <= number for one in pool) for number in range(3)] == [
        row["pool/outputs"] for row in rounds
    ]
    assert {one["round"] for one in pool} == {0, 1, 2} and len({one["prompt"] for one in pool}) == 9
    model = open_model(corrector)
    assert model.abilities == ("correcting",) and model.settings["correcting"]["task"]["function"].endswith(":vowels")
    assert open_model(corrector / "stages/tuned_generator_6").step == 6


def test_later_rounds_compile_nothing_again(corrector, compiled):
    _, second, third, *_ = (at for at, line in enumerate(compiled) if line is None)
    names = [line and re.match(r"Compiling jit\((\S+)\)", line)[1] for line in compiled]
    baseline = names.index("_start", third)
    assert names[:baseline].count("_step") == 1
    # The engine compiles each size of pass once, when it first meets it.
    assert set(names[second:baseline]) <= {None, "begin", "layer", "finish", "_read"}
    assert set(compiled[second:baseline]) & set(compiled[:second]) == {None}


def test_a_run_that_dies_while_exploring_resumes_to_the_same_weights(place, corrector, tmp_path, monkeypatch):
    rewrite, asked = Corrector.rewrite, []

    def dying(self, drafts, decoding, samples=1):
        for reply in rewrite(self, drafts, decoding, samples):
            yield reply
            asked.extend([drafts[reply.request]] if samples == Pooling.explored_samples else [])
            if len(asked) == 13 and samples > 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(Corrector, "rewrite", dying)
    (place / "scored.txt").unlink()
    words = training(place, tmp_path, BASELINE=False)
    assert main(words) == 130
    monkeypatch.setattr(ModelGenerator, "generate", None)
    snapshot = (tmp_path / "pool/pool.jsonl").read_text()
    with monkeypatch.context() as patch:  # And dies again, before the log is replayed.
        patch.setattr(PoolLog, "collect", mock.Mock(side_effect=KeyboardInterrupt))
        assert main(words) == 130 and (tmp_path / "pool/pool.jsonl").read_text() == snapshot
    assert main(words) == 0
    assert (tmp_path / "pool/pool.jsonl").read_text() == (corrector / "pool/pool.jsonl").read_text()
    pooled = {one["prompt"] for one in lines_of((tmp_path / "pool/pool.jsonl").read_text())}
    scored = [line for line in (place / "scored.txt").read_text().splitlines() if line.split("'")[1] in pooled]
    assert len(asked) == 18 and len(scored) == len(set(scored))
    jax.tree.map(np.testing.assert_array_equal, weights_of(open_model(tmp_path)), weights_of(open_model(corrector)))


def test_the_ablations_are_switches_and_drafts_may_come_from_the_file(place, tmp_path):
    off = dict.fromkeys(
        ["EXPLORATION", "VALUE_PAIRING", "PROPORTIONAL_SAMPLING", "BASELINE", "Correction.feedback"], False
    )
    rows = [{"asked": prompt, "outputs": ["a", "b", "c"]} for prompt in PROMPTS[:4]]
    file = write_rows(place / "mapped.jsonl", rows)  # Inputs and drafts in one file share its columns.
    drafts = {"DATA_PATH": file, "DRAFTS_PATH": file, "COLUMNS": {"prompt": "asked"}, "GENERATOR": None}
    assert main(training(place, tmp_path, **off, **drafts, INITIAL_CHECKPOINT_PATH=place / "generator", ROUNDS=2)) == 0
    assert {(one["round"], one["feedback"]) for one in lines_of((tmp_path / "pool/pool.jsonl").read_text())} == {
        (0, "")
    }


def test_a_resume_takes_another_path_to_the_same_drafts_and_no_other_file(place, tmp_path, capfd):
    drafts = write_rows(tmp_path / "drafts.jsonl", [{"prompt": one, "outputs": ["a", "b", "c"]} for one in PROMPTS])
    (tmp_path / "link.jsonl").symlink_to(drafts)
    shutil.copy(drafts, tmp_path / "copy.jsonl")
    settings = {"GENERATOR": None, "INITIAL_CHECKPOINT_PATH": place / "generator", "EXPLORATION": False}
    for name, code in {"drafts": 0, "link": 0, "copy": 2}.items():
        assert main(training(place, tmp_path / "run", DRAFTS_PATH=tmp_path / f"{name}.jsonl", **settings)) == code
    assert "started otherwise" in capfd.readouterr().err


def test_run_prints_a_line_for_each_row_with_the_best_output_seen(place, corrector, capfd):
    assert main([*using(place, "run", corrector), "--json"]) == 0
    rows = lines_of(capfd.readouterr().out)
    assert len(rows) == 6 and rows[1] == rows[5]
    for row in rows:
        (trajectory,) = row["trajectories"]
        values = [sum(map(step["output"].count, "aeiou")) for step in trajectory["steps"]]
        assert len(values) == 3 and row["output"] == trajectory["steps"][np.argmax(values)]["output"]


def test_rows_of_one_input_keep_their_own_drafts(place, corrector, capfd):
    write_rows(place / "drafts.jsonl", [{"prompt": "the z", "draft": text} for text in ("aaaaaaaaaaaaaaaa\x1b", "b")])
    assert main([*using(place, "run", corrector, "drafts.jsonl"), "--target=16"]) == 0
    first, second, _ = capfd.readouterr().out.split("\n\n")
    assert first == "the z\n* draft         16.000  aaaaaaaaaaaaaaaa\\x1b" and "correction 2" in second


def test_eval_has_both_baselines_and_leaves_out_training_inputs(place, corrector, tmp_path, capfd):
    assert main([*using(place, "eval", corrector), "--json", "--seeds=2", f"--plot={tmp_path}/plot.png"]) == 0
    printed = capfd.readouterr()
    (report,) = lines_of(printed.out)
    assert (report["inputs"], report["left_out"], report["oracle"]) == (4, 1, False) and "row 1" in printed.err
    methods = ["best_of_n_same_written_tokens", "best_of_n_same_tokens", "tuned_generator"]
    assert [row["method"] for row in report["rows"]] == ["corrector"] * 3 + methods
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_chat_replies_with_the_correction(place, corrector, capfd, monkeypatch):
    rewrite, written = Corrector.rewrite, []

    def watched(self, drafts, decoding):
        assert {(draft.prompt, draft.feedback) for draft in drafts} == {("the z", "")}
        written.extend(rewrite(self, drafts, decoding))
        return written

    monkeypatch.setattr(Corrector, "rewrite", watched)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"the z")))
    words = ["chat", f"{place}/generator", "--samples=4", "--top-k=8", "--max-new-tokens=3", "--cache-tokens=2048"]
    assert main([*words, f"--corrector={corrector}", "--json"]) == 0
    (turn,) = lines_of(capfd.readouterr().out)
    assert turn["text"] in [reply.texts[0].strip() for reply in written] and turn["candidates"][0]["corrected"]
    assert main([*words, f"--corrector={place}/generator"]) == 2 and "not a corrector" in capfd.readouterr().err


def test_an_export_is_still_a_corrector(corrector, tmp_path):
    export_hf(open_model(corrector), tmp_path / "export")
    assert open_model(tmp_path / "export").settings == open_model(corrector).settings


def test_a_generator_with_another_tokenizer_writes_what_the_dense_model_would(tmp_path):
    tokenizer = read_tokenizer(epath.Path(write_hub_tokenizer(tmp_path, "qwen2")), {"model_type": "qwen2"})
    generator = ModelGenerator(stored(TALKER, tokenizer), Execution(dtype="float32"), cache_tokens=2048)
    requests = [Request("the sun"), Request("the sun", continues=True)]
    asked, continued = generator.generate(requests, {"greedy": True, "max_new_tokens": 1})
    in_dialog = tokenizer.encode_dialog([{"role": "user", "content": "the sun"}], open_reply=True).tokens
    for reply, tokens in ((asked, in_dialog), (continued, tokenizer.encode_prompt("the sun"))):
        expected = tokenizer.decode([true_distributions(tokens)[-1].argmax()])
        assert (reply.prompt_tokens, reply.texts[0].strip()) == (len(tokens), expected.strip())


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"TASK": None}, "There is no task"),
        ({"TASK": "maths"}, "Did you mean math"),
        ({"DATA_PATH": None}, "nothing to learn on"),
        ({"DRAFTS_PATH": "drafts.jsonl"}, "not both"),
        ({"SEQUENCE_LENGTH": 2}, "Half of the inputs take"),
        ({"BATCH_SIZE": 3}, "cannot be divided"),
        ({"Pooling.temperature": 0}, "drafts cannot differ"),
        ({"Pooling.top_k": 1}, "drafts cannot differ"),
        (
            {"GENERATOR": "@Endpoint()", "Endpoint.url": "http://127.0.0.1:1/v1", "Endpoint.model": "m"},
            "no model to tune",
        ),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(place, tmp_path, capfd, changes, cause):
    assert main(training(place, tmp_path / "run", **changes)) == 2
    assert cause in capfd.readouterr().err and not (tmp_path / "run").exists()


def test_bad_uses_of_a_corrector_are_refused(place, corrector, capfd):
    for words, cause in [
        (training(place, corrector, SAMPLES=5), "samples was 4 and is now 5"),
        (using(place, "run", place / "generator"), "is not a corrector"),
        (using(place, "run", corrector)[:4], "name it: --task"),
        ([*using(place, "run", corrector), "--corrections=101"], "at most 100"),
        ([*using(place, "run", corrector), "--beams=1", "--samples=2"], "cannot give 2 different"),
        ([*using(place, "eval", corrector), f"--train={place}/test.jsonl"], "nothing is left"),
    ]:
        assert main(words) == 2
        assert cause in capfd.readouterr().err


def test_two_hosts_learn_what_one_does(place, corrector, tmp_path):
    words = training(place, tmp_path / "run", BASELINE=False)
    printed = on_two_hosts("sys.exit(main(words))", words)
    assert "is at step 6" in printed[0] and "is at step" not in printed[1]
    assert (tmp_path / "run/pool/pool.jsonl").read_text() == (corrector / "pool/pool.jsonl").read_text()
    losses = ([row["loss"] for row in read_metrics(folder)] for folder in (tmp_path / "run", corrector))
    np.testing.assert_allclose(*losses, atol=1e-4)
