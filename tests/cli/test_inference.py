import dataclasses
import json
import subprocess
import sys

import pytest
from etils import epath

import lamda_jax
from lamda_jax.cli import models
from lamda_jax.cli.main import main
from lamda_jax.interop import hf_import
from lamda_jax.interop.hf_export import export_hf
from tests.data.corpora import write_rows
from tests.data.vocabularies import DIALOG, own
from tests.hosts import on_two_hosts
from tests.inference.models import ON_ONE, TALKER, small_model
from tests.interop.models import stored
from tests.samples import assert_close

PROMPTS = [{"prompt": "the end"}, {"prompt": ""}, {"messages": DIALOG[1:2]}]
PAIRS = [{"prompt": "Übung, the", "response": " end"}, {"prompt": "a", "response": "1984"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    export_hf(stored(TALKER, own()), folder := tmp_path_factory.mktemp("commands") / "model")
    return str(folder)


@pytest.fixture
def lamda(folder, capsys, monkeypatch):
    """Runs a command on one device, and gives its exit code, results and logs."""
    monkeypatch.setattr(models, "load", lambda model, **options: lamda_jax.load(model, **options | ON_ONE))
    return lambda command, file, *flags: (main([command, folder, str(file), *flags]), *capsys.readouterr())


def generated(rows, **options):
    outputs = small_model(tokenizer=own()).generate(rows, **options)
    return [{"outputs": [dataclasses.asdict(output) for output in row]} for row in outputs]


def assert_same_results(text, expected):
    found = [json.loads(line) for line in text.split("\n") if line.startswith("{")]
    for row, wanted in zip(found, expected, strict=True):
        for one, other in zip(row.get("outputs", [row]), wanted.get("outputs", [wanted]), strict=True):
            numbers = {name: one.pop(name) for name in ("logprob", "token_logprobs")}
            assert_close(numbers, {name: other[name] for name in numbers})
            assert one | {name: other[name] for name in numbers} == other


def scored(rows):
    return [dataclasses.asdict(one) for one in small_model(tokenizer=own()).score(rows)]


def test_generate_prints_a_line_for_each_row_and_streams_the_same_text(lamda, tmp_path, monkeypatch):
    file, flags = write_rows(tmp_path / "rows.jsonl", PROMPTS), ["--top-k=40", "--max-new-tokens=6", "--seed=2"]
    expected = generated(PROMPTS, samples=2, top_k=40, max_new_tokens=6, seed=2)
    code, out, err = lamda("generate", file, "--json", "--samples=2", *flags)
    assert (code, out.count("\n"), err) == (0, 3, "")
    assert_same_results(out, expected)

    texts = "".join(row["outputs"][0]["text"] + "\n" for row in expected)
    assert lamda("generate", file, *flags) == lamda("generate", file, "--stream", *flags) == (0, texts, "")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert f"==> {file}, row 3, sample 2 <==" in lamda("generate", file, "--samples=2", *flags)[1]


def test_a_text_file_is_a_prompt_on_each_line(lamda, tmp_path):
    (file := tmp_path / "prompts.txt").write_bytes(b"\xef\xbb\xbfthe end\r\n\r\nParis\r\n")
    out = lamda("generate", file, "--json", "--greedy", "--max-new-tokens=3")[1]
    assert_same_results(out, generated(["the end", "Paris"], greedy=True, max_new_tokens=3))


def test_score_reads_a_spreadsheets_table(lamda, tmp_path):
    (file := tmp_path / "rows.csv").write_bytes(
        "Question;Answer\r\nÜbung, the; end\r\n;\r\na;1984\r\n".encode("utf-8-sig")
    )
    flags = ["--column", "prompt=question", "--column", "response=answer"]
    assert_same_results(lamda("score", file, "--json", *flags)[1], expected := scored(PAIRS))
    assert float(lamda("score", file, *flags)[1].split("\t")[0]) == pytest.approx(expected[0]["logprob"], abs=1e-3)


@pytest.mark.parametrize("command", ["generate", "score"])
def test_an_empty_file_has_no_results_and_a_bad_row_is_named_before_loading(lamda, tmp_path, monkeypatch, command):
    file = write_rows(tmp_path / "rows.jsonl", [])
    assert lamda(command, file, "--json") == (0, "", f"Warning: {file} has no rows.\n")
    write_rows(tmp_path / "rows.jsonl", ["a", {"tokens": [3] * 140_000}])
    monkeypatch.delattr(models, "load")
    code, out, err = lamda(command, file)
    assert (code, out) == (2, "") and f"{file}, row 2: the row has 140,000 tokens" in err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--stream", "--json"], "cannot be combined"),
        (["--stream", "--beams=2"], "no beams"),
        (["--top-k=0"], "Top-k"),
        (["--stop-token=512"], "stop token 512"),
    ],
)
def test_bad_flags_are_refused_before_loading(lamda, tmp_path, monkeypatch, flags, cause):
    monkeypatch.delattr(models, "load")
    code, out, err = lamda("generate", write_rows(tmp_path / "rows.jsonl", PROMPTS), *flags)
    assert (code, out) == (2, "") and cause in err


@pytest.mark.parametrize("command", ["generate", "score"])
def test_a_hub_models_weights_are_not_fetched_for_a_bad_row(folder, tmp_path, monkeypatch, command):
    fetched = []
    monkeypatch.setattr(hf_import, "download", lambda _, files, **__: fetched.extend(files) or epath.Path(folder))
    assert main([command, "owner/name", write_rows(tmp_path / "rows.jsonl", [{"question": "Why?"}])]) == 2
    assert "config.json" in fetched and "model.safetensors" not in fetched


@pytest.mark.parametrize(
    ("flags", "size"), [([], 1024), (["--beams=8"], 4096), (["--samples=32"], None), (["--cache-tokens=300"], 300)]
)
def test_only_a_small_job_gets_a_small_cache(lamda, tmp_path, monkeypatch, flags, size):
    monkeypatch.setattr(models, "load", lambda model, **options: sys.exit(options["cache_tokens"]))
    with pytest.raises(SystemExit) as asked:
        lamda("generate", write_rows(tmp_path / "rows.jsonl", ["the end"]), *flags)
    assert asked.value.code == size


def test_commands_import_only_what_they_use():
    code = """
import sys
for command, unused in ("export", "flax"), ("inference", "orbax"), ("plan", "orbax"), ("training", "tensorflow"):
    __import__(f"lamda_jax.cli.{command}")
    assert unused not in sys.modules, command
"""
    subprocess.run([sys.executable, "-c", code], check=True)


HOST = """
sys.modules.update(torch=None, transformers=None, tensorflow=None)
sys.exit(main(["generate", *words, "--samples=2", "--max-new-tokens=2"]) or main(["score", *words]))
"""


def test_two_processes_give_what_one_does_and_only_the_first_prints(folder, tmp_path):
    words = [folder, write_rows(tmp_path / "rows.jsonl", PAIRS), "--json", "--fsdp=2", "--tensor=2"]
    leader, other = on_two_hosts(HOST, words)
    assert "logprob" not in other
    assert_same_results(leader, generated(PAIRS, samples=2, max_new_tokens=2) + scored(PAIRS))
