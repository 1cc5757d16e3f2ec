"""version_1/ was written by release 0.2.0 from the demo's rows. Never write it again: it stands for users' folders."""

import json
import shutil
import types
from pathlib import Path

import numpy as np
import pytest
from etils import epath

from lamda_jax.correction.corrector import training_of
from lamda_jax.correction.evaluation import evaluate
from lamda_jax.correction.folder import training_keys
from lamda_jax.correction.format import CorrectorFormat
from lamda_jax.correction.learning import Correction
from lamda_jax.correction.pooling import Pooling
from lamda_jax.correction.saved_embeddings import SavedEmbeddings
from lamda_jax.correction.tasks.catalog import open_task, restore_task
from lamda_jax.correction.tasks.constraints import Constraints
from lamda_jax.training.run import Run
from tests.correction.test_evaluation import digit, problem
from tests.data.vocabularies import own
from tests.inference.models import TALKER
from tests.interop.models import stored

TASK = Constraints(instruction="", decoding={"greedy": True, "max_new_tokens": 16})


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("version_1"), tmp_path / "copy"))


def rows(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def test_a_run_resumes_with_its_pool_and_scores_nothing_again(monkeypatch):
    snapshot, started = rows("run/pool/pool.jsonl"), json.loads(Path("run/run.json").read_text())
    files = {"data": "training.jsonl", "validation_data": "held_out.jsonl", "drafts": "all.jsonl"}
    job = Correction(run=Run(model_dir="run"), task=TASK, pooling=Pooling(samples=3), **files)
    monkeypatch.setattr(Correction, "_model", stored(TALKER, own()))
    assert [job._fixed[name] for name in ("data", "correction")] == [started["data"], started["correction"]]
    keys = training_keys(types.SimpleNamespace(origin="run"))
    assert keys == {one.key for one in TASK.read("training.jsonl")}

    monkeypatch.setattr(Constraints, "values", None)
    log, validation = job._filled()
    log.collect(1)
    assert list(log.pool.rows()) == snapshot and len(validation) == 2


def test_a_correctors_record_gives_its_task_and_its_layout_is_the_one_that_it_learnt():
    settings, tokenizer = rows("notes.json")[0]["settings"], own()
    assert restore_task(training_of(types.SimpleNamespace(abilities=["correcting"], settings=settings))["task"]) == TASK
    draft, feedback, correction = ([tokenizer.control_id(name)] for name in ("draft", "feedback", "correction"))
    x, y, f = tokenizer.encode_prompt("x"), tokenizer.encode("y"), tokenizer.encode("f")
    assert CorrectorFormat(tokenizer).prompt("x", "y", "f") == x + draft + y + feedback + f + correction


def test_each_tasks_description_is_restored():
    *built_in, users = rows("tasks.jsonl")
    for description in built_in:
        assert description["options"].items() <= restore_task(description).describe()["options"].items()
    assert len(built_in) == 3 and restore_task(users, digit) == open_task(digit, target=9)


def test_saved_embeddings_are_found():
    embed = SavedEmbeddings(lambda texts: np.zeros((len(texts), 2)), "encoder", epath.Path("embeddings"))
    np.testing.assert_allclose(embed(["Paris"]), [[0.6, 0.8]], atol=1e-3)


def test_an_evaluation_still_has_every_value_under_its_name():
    def leaves(value, place=()):
        if not isinstance(value, dict | list):
            return {} if "seconds" in place else {place: value}
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {key: leaf for name, part in parts for key, leaf in leaves(part, (*place, name)).items()}

    (was,), now = rows("evaluation.json"), evaluate(*problem("91", {"1": "7"}, corrections=1)).to_json()
    was["task_description"]["function"] = now["task_description"]["function"]  # As pytest imported it.
    assert leaves(was).items() <= leaves(now).items()
