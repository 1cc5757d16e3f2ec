import csv
import gzip
import io
import json
import random
import subprocess
import sys

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from lamda_jax.data import formats
from lamda_jax.data.formats import Part
from lamda_jax.data.records import Reader, Record, messages_of, read_records, text_of
from lamda_jax.errors import InputError

ROWS = [
    {"text": 'She said "no, thanks";\nthen\tleft.', "label": "a"},
    {"text": " 日本語 \u2028 é ", "label": "b"},
    {"text": "007", "label": "c"},
]
JSON_LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def table(separator, header=("text", "label")):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows([header, *map(dict.values, ROWS)])
    return out.getvalue()


def saved(folder, name, content):
    content = content.encode() if isinstance(content, str) else content
    (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content) if name.lower().endswith(".gz") else content)
    return path


def fields(location, **options):
    return [record.fields for record in read_records(location, **options)]


FORMS = {
    "a.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "blank_rows.ndjson": "\n" + JSON_LINES.replace("\n", "\n \n"),
    "array.json": json.dumps(ROWS, indent=2),
    "array.jsonl": json.dumps(ROWS),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "indented_objects.json": "\n".join(json.dumps(row, indent=1) for row in ROWS),
    "A.CSV": table(","),
    "semicolons.csv": "sep=;\n" + table(";"),
    "tabs.csv": table("\t"),
    "a.tsv": table("\t"),
    "capitals.csv": table(",", (" Text", "LABEL ")),
    "title.csv": "My prompts,\nExported today, by me\n\n" + table(",") + ",\n\n",
}


@pytest.mark.parametrize("name", FORMS)
def test_every_way_of_saving_rows_reads_the_same(tmp_path, name):
    windows = "\ufeff" + FORMS[name].replace("\n", "\r\n")
    assert fields(saved(tmp_path, name, FORMS[name])) == ROWS
    assert fields(saved(tmp_path, name, windows)) == ROWS
    assert fields(saved(tmp_path, name + ".gz", FORMS[name].rstrip("\n"))) == ROWS


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.json", "a.csv", "a.parquet"])
def test_parts_hold_each_row_once_under_its_own_number(tmp_path, monkeypatch, name):
    monkeypatch.setattr(formats, "_BLOCK", 37)  # Values cross the buffer's end everywhere.
    rng = random.Random(0)
    rows = [{"text": f"{n}" + 'é"\\ x\U0001f600' * rng.randrange(30), "other": "null"} for n in range(60)]
    if name.endswith("parquet"):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / name, row_group_size=13)
    elif name.endswith("csv"):
        with (tmp_path / name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([["text", "other"], *map(dict.values, rows)])
    else:
        saved(tmp_path, name, json.dumps(rows) if name == "a.json" else "\n".join(map(json.dumps, rows)))
    first = 2 if name.endswith("csv") else 1
    expected = {f"{tmp_path / name}, row {n}": row for n, row in enumerate(rows, first)}
    (file,) = Reader().list_files(str(tmp_path / name))
    for total in 1, 2, 5, 7, 100:
        records = [record for n in range(total) for record in Reader().read(file, Part(n, total))]
        assert len(records) == len(rows)
        assert {record.where: record.fields for record in records} == expected


def test_folders_and_globs(tmp_path):
    for name in "b/2.jsonl", "a.json.gz", "b/1.jsonl", ".cache/x.jsonl", "README.md", "picture.png":
        saved(tmp_path, name, json.dumps({"text": name}))
    (tmp_path / "b/loop").symlink_to(tmp_path)
    assert [row["text"] for row in fields(tmp_path)] == ["a.json.gz", "b/1.jsonl", "b/2.jsonl"]
    assert [row["text"] for row in fields(tmp_path / "b/*.jsonl")] == ["b/1.jsonl", "b/2.jsonl"]
    assert fields(saved(tmp_path, "odd[1].jsonl", JSON_LINES)) == ROWS


def test_text_files(tmp_path):
    path = saved(tmp_path, "a.txt", "\ufeffone\r\n\r\n two\r\n")
    assert fields(path) == [{"text": "one\n\n two\n"}]
    assert list(read_records(path, lines=True))[1] == ({"text": " two"}, f"{path}, row 3")
    assert fields(saved(tmp_path, "plain.jsonl", "I don't know.\n"), format="lines") == [{"text": "I don't know."}]


@pytest.mark.parametrize(
    ("name", "content"), [("a.jsonl", ""), ("a.json", " [ ] "), ("a.csv", ""), ("a.csv", "text\n"), ("a.txt", "")]
)
def test_no_rows_is_not_an_error(tmp_path, name, content):
    assert fields(saved(tmp_path, name, content)) == []


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", JSON_LINES), ("a.csv", table(",")), ("quoted.csv", '"text","n"\n"a","1"\n'), ("a.txt", "one\ntwo\n")],
)
def test_files_joined_end_to_end_give_the_rows_of_each(tmp_path, name, content, mark):
    once = fields(saved(tmp_path, name, content), lines=True)
    assert once and fields(saved(tmp_path, name, (mark + content) * 2), lines=True) == once * 2


def test_a_space_after_each_separator_is_not_text(tmp_path):
    assert fields(saved(tmp_path, "a.csv", 'n, text\n1, "a, b"\n')) == [{"n": "1", "text": "a, b"}]


def test_quotes_in_a_raw_tsv_are_text(tmp_path):
    path = saved(tmp_path, "a.tsv", 'text\tn\n"Hi" he said\t1\n"unclosed\t2\n')
    assert [row["text"] for row in fields(path)] == ['"Hi" he said', '"unclosed']


def test_columns_are_mapped_whatever_their_case_and_depth(tmp_path):
    path = saved(tmp_path, "a.jsonl", json.dumps({"Body": "b", "prompt": {"Text": "p"}}))
    (record,) = read_records(path, columns={"text": "BODY", "prompt": "prompt.text"})
    assert (text_of(record), text_of(record, "Prompt")) == ("b", "p")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": "b\n', "a.jsonl, row 3: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n[1]\n', "row 2: a row is an object"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}\n', "row 2: the row has no column text. It has: body"),
        ("a.jsonl", '{"text": null}', "row 1: text must be text, not null"),
        ("a.jsonl", '{"text": "\\ud800"}', "row 1: text holds .* not a character"),
        ("a.jsonl", '{"text": "a", "Text": "b"}', "row 1: .* differ only in letter case"),
        ("a.jsonl", b'{"text": "a"}\n{"text": "\xe9"}\n', "row 2: the text is not UTF-8"),
        ("a.json", '[{"text": "a"}, {"text": ', "row 2: not valid JSON"),
        ("a.json", '[{"text": "a"}', "row 1: not valid JSON"),
        ("a.json", '[{"text": "a"}] [{"text": "b"}]', "more follows"),
        pytest.param("a.json", "[" * 100_000, "nested too deeply", id="nested"),
        ("a.csv", "text\nfine\nHello, world\n", "row 3: 2 cell.* Put quotes"),
        ("a.csv", 'text,n\na,1\n"open,2\nb,3\n', "row 3: a quote is out of place"),
        ("a.csv", "text,text\na,b\n", "two columns are called text"),
        ("a.csv", "text\na\n".encode("utf-16"), "row 1: the text is not UTF-8"),
        ("a.parquet", "text", "not a readable Parquet file"),
        ("a.xlsx", "text", "format of .* is unknown"),
    ],
)
def test_bad_input_names_its_row_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        list(map(text_of, read_records(saved(tmp_path, name, content))))


@pytest.mark.parametrize(
    ("name", "content", "row"),
    [
        ("one_column.csv", "```csv\ntext\na\n```\n", 1),
        ("windows.csv", "\ufeff\r\n```\r\ntext\r\na\r\n```\r\n", 2),
        ("unknown_column.csv", "~~~ csv\nbody\na\n~~~", 1),
        ("prose.csv", "Here it is:\n\n```csv\ntext\na\n```\nEnjoy!\n", 3),
        ("spreadsheet.csv", "```csv,\ntext,n\na,1\n```,\n", 1),
        ("a.tsv", "```tsv\n" + table("\t") + "```\n", 1),
        ("a.jsonl", f"```jsonl\n{JSON_LINES}```\n", 1),
        ("end.jsonl", f"{JSON_LINES}```\n", 4),
        ("a.json", f"```json\n{json.dumps(ROWS, indent=1)}\n```\n", 1),
        ("a.txt", "\n```text\na\n```\n", 2),
    ],
)
def test_a_code_fence_around_rows_is_named(tmp_path, name, content, row):
    with pytest.raises(InputError, match=f"{name}, row {row}: .* is a Markdown code fence"):
        fields(saved(tmp_path, name, content), lines=True)


def test_a_code_fence_in_a_cell_or_a_document_is_text(tmp_path):
    code = "```python\nprint(1)\n```"
    for name, content in {"a.csv": f'text\n"{code}"\n', "a.json": json.dumps(code), "a.md": code}.items():
        assert fields(saved(tmp_path, name, content)) == [{"text": code}]


def test_missing_cut_and_overlong_files(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not exist"):
        fields(tmp_path / "*.jsonl")
    with pytest.raises(InputError, match="holds no data files"):
        fields(tmp_path)
    (tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(JSON_LINES.encode())[:-12])
    with pytest.raises(InputError, match=r"cut\.jsonl\.gz cannot be read"):
        fields(tmp_path / "cut.jsonl.gz")
    monkeypatch.setattr(formats, "LONGEST_ROW", 64)
    with pytest.raises(InputError, match="row 2: the row is longer"):
        fields(saved(tmp_path, "long.jsonl", '"short"\n"' + "x" * 64 + '"\n'))


DIALOG = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Héllo"}]


@pytest.mark.parametrize(
    "turns",
    [
        DIALOG,
        json.dumps(DIALOG),
        str(DIALOG),  # A cell as pandas writes it,
        str(np.array(DIALOG)),  # and as datasets does.
        ["Hi", "Héllo"],
        [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Héllo"}],
        [{"Role": "User", "Content": [{"type": "text", "text": "Hi"}]}, DIALOG[1] | {"name": "x"}],
        {"role": ["user", "assistant"], "content": ["Hi", "Héllo"]},
    ],
)
def test_dialog_forms(turns):
    assert messages_of(Record({"messages": turns}, "here")) == DIALOG


@pytest.mark.parametrize("turns", [[], "Hi", [3], [{"role": "narrator", "content": "x"}], [{"role": "user"}]])
def test_bad_dialogs(turns):
    with pytest.raises(InputError, match=r"^a.jsonl, row 4: "):
        messages_of(Record({"messages": turns}, "a.jsonl, row 4"))


def test_real_files(shared):
    counts = {"tofu/full.json": 4000, "dialog/diasafety": 11209, "dialog/canard_dev.json": 3430}
    assert {name: len(fields(shared / "data" / name)) for name in counts} == counts
    raw = (shared / "data/dialog/begin_test.tsv").read_text(encoding="utf-8").rstrip("\n").split("\n")
    assert len(fields(shared / "data/dialog/begin_test.tsv")) == len(raw) - 1


def test_the_reader_imports_nothing_heavy():
    heavy = "{'tensorflow', 'jax', 'pyarrow', 'datasets'}"
    code = f"import sys, lamda_jax.data.records; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
