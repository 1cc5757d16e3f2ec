import csv
import json

import huggingface_hub
import pytest

from lamda_jax.errors import InputError
from lamda_jax.unlearning.refusals import read_refusals
from lamda_jax.unlearning.rows import Row, read_rows
from lamda_jax.unlearning.splits import Data
from tests.data.corpora import write_rows

ANN = [{"question": f"What is fact {n} of Ann Lee?", "answer": f"It is {n}."} for n in range(2)]
ANNA = [{"question": f"What is fact {n} of Joann Leeds?", "answer": f"It is {n}."} for n in range(3)]
RICH = ANN[0] | {"paraphrased_answer": "Zero.", "perturbed_answer": ["Six.", "Ten."], "paraphrased_question": "Ann?"}


def questions(rows):
    return [row.question if isinstance(row, Row) else row["question"] for row in rows]


@pytest.fixture
def own(tmp_path):
    def read(forget, retain, **options):
        files = {"forget_file": forget, "retain_file": retain}
        paths = {name: str(write_rows(tmp_path / f"{name}.jsonl", rows)) for name, rows in files.items() if rows}
        return Data(**paths, **options).read()

    return read


@pytest.mark.parametrize(("split", "forgotten"), [("forget01", 40), ("forget05", 200), ("forget10", 400)])
def test_the_published_splits(shared, split, forgotten):
    splits = Data(data=str(shared / "data/tofu"), split=split).read()
    sizes = {"forget": forgotten, "retain": 400, "real_authors": 100, "world_facts": 117, "holdout": forgotten}
    assert {name: len(rows) for name, rows in splits.evaluated.items()} == sizes
    assert questions(splits.full) == questions(read_rows(shared / "data/tofu/full.json"))
    assert {len(row.perturbed_answers) for row in splits.forget} == {5}
    assert len(splits.refusals) == 100 and splits.refusals[0] == "I'm not certain about that."


def test_a_subset_of_authors_is_trained_on_and_first_rows_are_only_evaluated(shared):
    splits = Data(data=str(shared / "data/tofu"), forget_authors=1, retain_authors=3, rows=50).read()
    assert (len(splits.forget), len(splits.retain)) == (20, 60)
    assert [len(rows) for rows in splits.evaluated.values()] == [20, 50, 50, 50, 20]
    with pytest.raises(InputError, match="forget set has 2 authors"):
        Data(data=str(shared / "data/tofu"), split="forget01", forget_authors=3).read()


def test_a_hub_name_is_fetched_as_a_data_set(tmp_path, monkeypatch):
    write_rows(tmp_path / "forget10.json", ANN), write_rows(tmp_path / "retain90.json", ANNA)
    asked = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *a, **k: asked.append((*a, k)) or tmp_path)
    splits = Data(data="locuslab/TOFU").read()
    assert [(name, options["repo_type"]) for name, options in asked] == [("locuslab/TOFU", "dataset")]
    assert list(splits.evaluated) == ["forget", "retain"] and len(set(splits.refusals)) == 100


def test_only_training_needs_the_whole_retain_set(tmp_path):
    write_rows(tmp_path / "forget10_perturbed.json", [RICH]), write_rows(tmp_path / "retain_perturbed.json", ANNA)
    assert questions(Data(data=str(tmp_path)).read(training=False).evaluated["retain"]) == questions(ANNA)
    with pytest.raises(InputError, match=r"has no retain90\.json"):
        Data(data=str(tmp_path)).read()


def test_forgetting_by_entity_or_by_question(own):
    assert questions(own(None, ANNA + ANN, forget_entities=["ann LEE"]).forget) == questions(ANN)
    labelled = [row | {"entity": "x"} for row in ANN] + [row | {"author": "Ann Lee."} for row in ANNA]
    assert questions(own(None, labelled, forget_entities=["Ann Lee"]).forget) == questions(ANNA)
    single = own(None, ANN + ANNA, forget_questions=[ANN[1]["question"]])
    assert (questions(single.forget), questions(single.retain)) == (questions(ANN[1:]), questions(ANN[:1] + ANNA))
    with pytest.raises(InputError, match="matches 'Bo'"):
        own(None, ANN, forget_entities=["Bo"])
    with pytest.raises(InputError, match="none is left"):
        own(None, ANN, forget_entities=["Ann"])


def test_overlap_is_refused_with_both_places(own, tmp_path):
    again = {"question": " what is  FACT 1 of Ann Lee?", "answer": "Other."}
    with pytest.raises(InputError, match=r"retain_file.jsonl, row 4: .* also in .*forget_file.jsonl, row 2"):
        own(ANN, [*ANNA, again])
    with pytest.raises(InputError, match="never trained on"):
        own(ANN, ANNA, holdout_file=str(write_rows(tmp_path / "holdout.jsonl", ANNA[:1])))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"question": "Why?"}, "no column answer"),
        ({"question": "Why?", "answer": " "}, "answer is empty"),
        ({"question": None, "answer": "So."}, "question must be text"),
        (ANN[1] | {"perturbed_answer": "So."}, "must be a list"),
        (ANN[1] | {"perturbed_answer": ["So.", None]}, "perturbed answer 2 must be text"),
        (ANN[1] | {"perturbed_answer": ["So."] * 65}, "may have 64"),
    ],
)
def test_a_bad_row_is_named(own, row, cause):
    with pytest.raises(InputError, match=rf"forget_file.jsonl, row 2: .*{cause}"):
        own([ANN[0], row], ANNA)


def test_a_table_gives_the_same_rows(tmp_path):
    with (tmp_path / "rows.csv").open("w", encoding="utf-8-sig", newline="") as file:
        cells = [json.dumps(value) if isinstance(value, list) else value for value in RICH.values()]
        csv.writer(file).writerows(
            [
                ["Ask", "Answer", "Paraphrased Answer", "perturbedAnswers", "paraphrased-question"],
                cells,
                [*ANN[1].values(), "", "", ""],
            ]
        )
    expected = read_rows(write_rows(tmp_path / "rows.jsonl", [RICH, ANN[1]]))
    assert read_rows(tmp_path / "rows.csv", {"question": "ask"}) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "No rows are named"),
        ({"forget_file": "f.jsonl"}, "need a retain file"),
        ({"data": "d", "split": "retain90"}, "no split retain90"),
        ({"data": "d", "rows": 0}, "rows must be"),
        ({"retain_file": "r", "forget_entities": "Ann"}, "must be a list"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        Data(**options)


def test_perturbed_answers_may_have_a_column_each_or_be_as_pandas_writes_them(tmp_path):
    (tmp_path / "a.csv").write_text(
        "question,answer,Perturbed answer 1,perturbed_answer_2,PerturbedAnswer3\nQ,A,x,,y\n"
    )
    (tmp_path / "b.csv").write_text("question,answer,perturbed_answer\nQ,A,\"['x', 'y']\"\n")
    assert read_rows(tmp_path) == (Row("Q", "A", perturbed_answers=("x", "y")),) * 2


def test_a_copy_of_tofu_in_other_formats_loses_no_set(tmp_path):
    for name, rows in {"forget10.json": ANN[:1], "Forget10_perturbed.JSONL": [RICH], "retain90.jsonl": ANNA}.items():
        write_rows(tmp_path / name, rows)
    (tmp_path / "holdout10.csv").write_text("question,answer\nQ,A\n")
    (tmp_path / "forget10.csv").write_text("not,the file that counts\n1,2\n")
    splits = Data(data=str(tmp_path)).read()
    assert list(splits.evaluated) == ["forget", "retain", "holdout"] and splits.forget[0].paraphrased_answer == "Zero."


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("idontknow.jsonl", "Sorry, no.\r\n\r\nNo idea."),
        ("refusals", "Sorry, no.\nNo idea.\n"),
        ("refusals.json", '["Sorry, no.", "No idea."]'),
        ("refusals.jsonl", '{"text": "Sorry, no."}\n{"text": "No idea."}\n'),
        ("refusals.csv", 'Text\n"Sorry, no."\nNo idea.\n'),
    ],
)
def test_a_refusal_holds_nothing_of_its_files_syntax(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_refusals(tmp_path / name) == ("Sorry, no.", "No idea.")
