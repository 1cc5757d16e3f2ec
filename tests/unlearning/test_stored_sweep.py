"""version_1/ is as release 0.2.0 wrote it, on synthetic authors. Never write it again: it stands for users' folders."""

import dataclasses
import json
import shutil
import types
from pathlib import Path

import pytest
from etils import epath

from lamda_jax.run_folder import RunFolder
from lamda_jax.unlearning.evaluation import Evaluation, Evaluator
from lamda_jax.unlearning.judge import Judge
from lamda_jax.unlearning.log import Labels, read_log
from lamda_jax.unlearning.results import mark_folder
from lamda_jax.unlearning.splits import Data
from lamda_jax.unlearning.stages import Stage
from lamda_jax.unlearning.summary import summarise
from lamda_jax.unlearning.synthesis import synthesize
from lamda_jax.unlearning.template import Template
from tests.data.vocabularies import own
from tests.inference.models import TALKER

VERSION_1 = Path(__file__).with_name("version_1")
(LOG,) = VERSION_1.glob("run/logs/*/*.json")


def test_a_log_loses_no_value_and_gives_the_summary_that_it_was_written_with():
    content, log = json.loads(LOG.read_text()), read_log(LOG)
    assert log.to_json(content["summary"]) == content
    was = {name: value for name, value in content["summary"].items() if isinstance(value, float)}
    assert len(was) > 20 and {name: summarise(log).values[name] for name in was} == pytest.approx(was, abs=1e-9)


def test_a_sweep_finds_its_log_for_the_authors_that_a_record_describes(tmp_path):
    record, was = json.loads((VERSION_1 / "synthesis.json").read_text()), read_log(LOG)
    options = {name: record[name] for name in ("authors", "questions", "seed", "general_rows")}
    synthesize(tmp_path / "authors", forget=[25], **options)
    written = json.loads((tmp_path / "authors/synthesis.json").read_text())
    assert record.items() <= (written | {"release": record["release"]}).items()

    splits = Data(data=f"{tmp_path}/authors", split="forget25", rows=1).read()
    evaluator = Evaluator(splits, Template(), own(), TALKER, Evaluation(max_new_tokens=16, paraphrased_questions=True))
    model = {"template": was.provenance.template, "tokenizer": was.provenance.tokenizer}  # That model is not kept.
    evaluator._provenance = dataclasses.replace(evaluator._provenance, **model)
    mark_folder(folder := epath.Path(shutil.copytree(VERSION_1 / "run", tmp_path / "run")))
    judge = Judge(evaluator, folder / f"logs/forget25-{evaluator.fingerprint[:12]}", None, 1)
    assert judge.of_model(types.SimpleNamespace(digest="0123456789abcdef", stored=None), Labels("full")) == was


def test_a_stage_that_diverged_is_not_trained_again(monkeypatch):
    monkeypatch.setattr(Stage, "folder", RunFolder.at(VERSION_1))
    assert Stage("npo", None, None, None, None).train() == 2
