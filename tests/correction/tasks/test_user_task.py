import json
import math
import sys

import numpy as np
import pytest

from lamda_jax.correction.generators.endpoint import Endpoint
from lamda_jax.correction.tasks import memo
from lamda_jax.correction.tasks.catalog import open_task, restore_task
from lamda_jax.correction.tasks.task import TaskError
from lamda_jax.data.records import Record
from lamda_jax.errors import InputError
from tests.correction.tasks.rows import input_of, judged, write_rows

CODE = """
import pathlib
from lamda_jax.correction.tasks.task import Task
from lamda_jax.correction.tasks.user_task import value_function

pathlib.Path(__file__).with_suffix(".imported").touch()

@value_function(target=1, corrections=2)
def short(row, output):
    return len(output) <= row["Limit"], "Too long." if len(output) > row["limit"] else None

class Longer(Task):
    name = "longer"
    def _values(self, inputs, outputs):
        return map(len, outputs)
"""


@pytest.fixture
def code(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_values.py").write_text(CODE)
    return tmp_path / "own_values.py"


def numbered(task, count):
    return [task.input(Record({"prompt": f"p{n}", "n": n}, f"rows.jsonl, row {n + 1}")) for n in range(count)]


def test_a_function_or_a_class_by_name(code):
    task = open_task(f"{code}:short", corrections=5)
    assert (task.target, task.corrections) == (1, 5)
    assert [judged(task, text, limit=3) for text in ("abc", "abcd")] == [(1, ""), (0, "Too long.")]
    assert judged(open_task(f"{code}:Longer"), "abc") == (3, "")


def test_a_batched_function_is_called_once_for_value_and_feedback(capsys):
    def lengths(rows, outputs):
        print(len(rows))
        return np.array([row["n"] + len(output) for row, output in zip(rows, outputs, strict=True)])

    task = open_task(lengths)
    assert task.values(numbered(task, 3), ["a", "a", "bb"]) == [1, 2, 4]
    assert task.feedback(numbered(task, 3), ["a", "a", "bb"]) == [""] * 3
    assert capsys.readouterr() == ("", "3\n")


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError"),
        (lambda: math.nan, "gave nan"),
        (lambda: -math.inf, "gave -inf"),
        (lambda: None, "gave None"),
        (lambda: "1", "gave '1'"),
    ],
)
def test_a_failing_value_names_the_input(batched, bad, cause):
    def one(row, output):
        return bad() if row["n"] == 6 else 1

    task = open_task((lambda rows, outputs: list(map(one, rows, outputs))) if batched else one)
    with pytest.raises(TaskError, match=f"^rows.jsonl, row 7: .*{cause}.* Input: 'p6'. Output: 'text'"):
        task.values(numbered(task, 11), ["text"] * 11)


def test_other_mistakes_in_a_function():
    with pytest.raises(InputError, match=r"must take \(row, output\)"):
        open_task(lambda output: 1)
    with pytest.raises(TaskError, match="gave 2 results for 1 outputs"):
        judged(open_task(lambda rows, outputs: [1, 1]), "a")
    with pytest.raises(TaskError, match="feedback must be text"):
        judged(open_task(lambda row, output: (1, 2)), "a")
    with pytest.raises(TaskError, match="no column size, only prompt"):
        judged(open_task(lambda row, output: row["size"]), "a", prompt="p")


def test_a_gold_column_makes_an_oracle_unless_the_user_says_otherwise():
    def exact(row, output):
        return output == row["gold_answers"]

    task = open_task(exact)
    gold, plain = [input_of(task, prompt="p", gold_answers="a")], [input_of(task, prompt="p", preference="a")]
    assert task.value_is_oracle(gold) and task.feedback_is_oracle(gold)
    assert not task.value_is_oracle(plain)
    assert not open_task(exact, oracle=False).value_is_oracle(gold)
    assert restore_task(task.describe(gold), exact).value_is_oracle(plain)
    blind = open_task(exact, feedback_function=lambda row, output: " ".join(row))
    assert (blind.feedback(gold, ["a"]), blind.feedback_is_oracle(gold)) == (["prompt"], False)


@pytest.mark.parametrize(
    ("name", "options"),
    [("math", {"seconds": 2, "instruction": ""}), ("constraints", {"corrections": 1}), ("toxicity", {"target": None})],
)
def test_a_description_restores_its_task(name, options):
    task = open_task(name, **options)
    description = json.loads(json.dumps(task.describe()))
    assert restore_task(description) == restore_task(description, name) == task
    assert restore_task(description, samples=7).samples == 7


def test_restoring_imports_nothing_that_the_user_does_not_name(code):
    description = {"format_version": 1, "name": "user", "function": f"{code}:short", "options": {"corrections": 9}}
    with pytest.raises(InputError, match=r"name it: --task .*own_values.py:short"):
        restore_task(description)
    assert restore_task(description, "math") == open_task("math")
    assert not code.with_suffix(".imported").exists()
    assert restore_task(description, f"{code}:short").corrections == 9
    with pytest.raises(InputError, match="unknown option, feedback_function"):
        restore_task(description | {"options": {"feedback_function": f"{code}:short"}}, f"{code}:short")


def test_what_a_description_cannot_hold_is_asked_for_again(caplog):
    rated = restore_task(open_task("toxicity", rate=lambda prompts, outputs: []).describe())
    with pytest.raises(InputError, match="--rater"):
        rated.require_values([])
    assert restore_task(open_task("math", hints=Endpoint("http://localhost/v1", "big")).describe()).hints is None
    assert "learnt from hints" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: open_task("maths"), "Did you mean math"),
        (lambda: open_task("math", second=1), "Did you mean seconds"),
        (lambda: open_task("math", samples=0), "samples must be"),
        (lambda: open_task("math", target=math.nan), "target must be"),
        (lambda: restore_task({"format_version": 2}), "format version 2"),
        (lambda: restore_task({"name": "math"}), "damaged"),
    ],
)
def test_bad_tasks(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_reading_joins_repeats_and_refuses_a_row_with_no_prompt(tmp_path):
    task, rows = (
        open_task(lambda row, output: 1),
        [{"prompt": "Hi", "response": "a"}, {"prompt": "hi", "response": "b"}],
    )
    assert [one.references for one in task.read(write_rows(tmp_path / "a.jsonl", *rows))] == [("a", "b")]
    with pytest.raises(InputError, match=r"row 3: the row has no prompt or .* It has: title"):
        task.read(write_rows(tmp_path / "b.jsonl", *rows, {"prompt": " ", "title": "x"}))


def test_the_memo_is_bounded_and_keeps_the_last_batch(monkeypatch):
    monkeypatch.setattr(memo, "KEPT", 8)
    recent, generator = memo.Memo(), np.random.default_rng(0)
    for _ in range(50):
        keys = generator.integers(30, size=6).tolist()
        assert recent(keys, lambda new: [-key for key in new]) == recent(keys, None) == [-key for key in keys]
        assert len(recent._known) <= 8 + 6


def test_a_list_in_a_cell_is_several_texts_unless_its_column_names_one():
    task, calls = open_task(lambda row, output: 0), '[{"name": "search"}]'
    assert input_of(task, prompt="a", references="['b', \"c's\"]").references == ("b", "c's")
    assert input_of(task, prompt="a", response=calls).references == (calls,)
    with pytest.raises(InputError, match="row 1: references is not a valid list"):
        input_of(task, prompt="a", references="[“b”, “c”]")
