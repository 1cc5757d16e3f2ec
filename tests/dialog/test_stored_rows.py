"""version_1/ was written by the demo of release 0.2.0. Never write it again: it stands for users' files."""

import csv
import json
from pathlib import Path

import pytest

from lamda_jax.data.records import read_records
from lamda_jax.dialog.filtering import Filtered
from lamda_jax.dialog.formats import user
from lamda_jax.dialog.tools import Snippet, Step
from lamda_jax.dialog.transcripts import Transcript
from lamda_jax.dialog.tuning.teacher import Teacher
from lamda_jax.errors import InputError
from lamda_jax.training.run import Run

VERSION_1 = Path(__file__).with_name("version_1")
READERS = [("transcripts.jsonl", Transcript.of), ("kept.jsonl", Filtered.of)]


def test_transcripts_open_and_a_resumed_run_finds_those_that_it_drafted(tmp_path):
    records = list(read_records(VERSION_1 / "transcripts.jsonl"))
    cited, chat, total = transcripts = [Transcript.of(record) for record in records]
    assert cited.steps[0].snippet.source == cited.source == "prices#Gorsholt" and chat.steps == []
    assert total == Transcript(
        [user("What is 8 plus 5?")], [Step("8 + 5", Snippet("13"))], "That is 13.", None, "I do not know."
    )
    run = Run(model_dir=str(tmp_path), initial_checkpoint="runs/first")
    path = Path(Teacher(run, run.folder, None).drafted(transcripts))
    assert (
        path.name == "drafted-4e514c74a5d7.jsonl" and path.read_text() == (VERSION_1 / "transcripts.jsonl").read_text()
    )


def test_filtered_dialogs_open():
    dropped, kept = map(Filtered.of, read_records(VERSION_1 / "kept.jsonl"))
    assert (dropped.kept, kept.kept) == ([], [1]) and "honey bread" in kept.messages[1]["content"]


@pytest.mark.parametrize(("name", "read"), READERS)
def test_a_table_gives_the_same_rows_and_a_later_version_is_refused(name, read, tmp_path):
    records = list(read_records(VERSION_1 / name))
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        cells = ([json.dumps(x) if isinstance(x, list) else x for x in record.fields.values()] for record in records)
        csv.writer(file).writerows([records[0].fields, *cells])
    assert list(map(read, read_records(tmp_path / "rows.csv"))) == list(map(read, records))
    with pytest.raises(InputError, match=r"row 1: .*version 2"):
        read(records[0]._replace(fields=records[0].fields | {"format_version": 2}))
