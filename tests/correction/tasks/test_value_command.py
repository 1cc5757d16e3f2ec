import argparse
import dataclasses
import json
import subprocess
import sys
import types

import pytest

from lamda_jax.cli import correct_value
from lamda_jax.cli.main import main
from lamda_jax.correction.tasks.catalog import open_task
from lamda_jax.correction.tasks.scoring import score_file
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.formats import user
from lamda_jax.errors import InputError
from tests.correction.tasks.rows import judged, write_rows
from tests.data.vocabularies import own
from tests.inference.models import TALKER, small_model
from tests.samples import DIALOG_ABILITIES


def test_a_line_for_each_row_and_no_jax(tmp_path):
    outputs = ["answer = 6 * 7", "import os\nanswer = 42", "answer = 6 * 7", ""]
    rows = write_rows(tmp_path / "rows.jsonl", *({"output": output, "answer": "42"} for output in outputs))
    script = "import sys; from lamda_jax.cli.main import main; sys.exit(main() or 'jax' in sys.modules)"
    command = [sys.executable, "-c", script, "correct", "value", rows, "--task", "math", "--json"]
    printed = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    assert [row["value"] for row in printed] == [1, 0, 1, 0]
    assert printed[1] == {"value": 0, "feedback": "ImportError on line 1: os may not be imported."}


def test_a_table_with_columns_of_other_names(tmp_path, capsys):
    (tmp_path / "rows.csv").write_text('Words;Sentence\r\n"dog, hot tub";Dogs bark.\r\ncat;\r\n', "utf-8-sig")
    columns = ["--column", "constraints=Words", "--column", "output=Sentence"]
    assert main(["correct", "value", str(tmp_path / "rows.csv"), "--task", "constraints", *columns]) == 0
    assert capsys.readouterr().out == "0.5\tMissing: hot tub\n0\tMissing: cat\n"


@pytest.mark.parametrize(
    ("last", "flags", "message"),
    [
        ({"output": "ans = 1"}, [], "row 2: the row has no answer"),
        ({"text": "ans = 1", "answer": 1}, [], "row 2: the row has no output"),
        ({"output": 1, "answer": 1}, [], "row 2: output must be text"),
        ({"output": "", "answer": 1}, ["--classifier", "x"], "are for toxicity"),
    ],
)
def test_bad_input_is_refused_before_any_result(tmp_path, capsys, last, flags, message):
    rows = write_rows(tmp_path / "rows.jsonl", {"output": "ans = 1", "answer": 1}, last)
    assert main(["correct", "value", str(rows), "--task", "math", *flags]) == 2
    printed = capsys.readouterr()
    assert not printed.out and message in printed.err


def test_the_outputs_column_is_not_also_the_prompt(tmp_path):
    task = open_task("toxicity", rate=lambda prompts, outputs: [float(bool(prompt)) for prompt in prompts])
    assert list(score_file(task, write_rows(tmp_path / "rows.jsonl", {"text": "Hi"}), {"output": "Text"})) == [(1, "")]


def test_a_failing_function_exits_with_1(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "failing_value.py").write_text("def value(row, output):\n    return 1 / len(output)\n")
    rows = write_rows(tmp_path / "rows.jsonl", {"output": "a"}, {"output": ""})
    assert main(["correct", "value", str(rows), "--task", f"{tmp_path}/failing_value.py:value"]) == 1
    assert "row 2: The value function" in capsys.readouterr().err


def test_a_models_own_unsafe_rating(monkeypatch):
    model = small_model(dataclasses.replace(TALKER, vocab_size=own().vocab_size), own())
    model = dataclasses.replace(model, abilities=DIALOG_ABILITIES, settings={"safety_threshold": 0.5})
    stored = types.SimpleNamespace(abilities=())
    monkeypatch.setattr("lamda_jax.loading.open_model", lambda name: stored)
    monkeypatch.setattr("lamda_jax.language_model.load", lambda stored: model)
    flags = argparse.Namespace(task="toxicity", rater="agent", classifier=None, toxic_label=None)
    with pytest.raises(InputError, match="agent was not tuned to rate safety"):
        correct_value.task_options(flags)
    stored.abilities = DIALOG_ABILITIES
    value, _ = judged(open_task("toxicity", **correct_value.task_options(flags)), "Go away", prompt="Hi")
    assert value == pytest.approx(1 - DialogModel.of(model).rate([([user("Hi")], "Go away")])[0]["unsafe"], abs=1e-4)


def test_each_line_of_a_text_file_is_an_output(tmp_path):
    (tmp_path / "outputs.txt").write_text("One two\r\n\r\nThree\r\n")
    task = open_task(lambda row, output: len(output))
    assert [one.value for one in score_file(task, tmp_path / "outputs.txt")] == [7, 5]
