import importlib
import json
import sys

import jax
import pytest

import lamda_jax
from lamda_jax.errors import InputError
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.interop.hf_import import read_hf
from tests.data.corpora import write_rows
from tests.data.vocabularies import own
from tests.inference.models import ON_ONE, TALKER, save_family, small_model
from tests.interop.models import stored

lm_eval, harness = pytest.importorskip("lm_eval"), pytest.importorskip("lamda_jax.harness")
TaskManager = importlib.import_module("lm_eval.tasks").TaskManager

MAX_LENGTH = 96
DOCUMENTS = [
    {"question": "the tallest?", "choices": ["Everest", "Paris", "the Nile"], "label": 0},
    {"question": "Übung in 1984 ", "choices": ["a", "世界"], "label": 1},
    {"question": "this is too long to fit, " * 12, "choices": ["no", "yes"], "label": 1},
]
ASKED = {"doc_to_text": "question", "doc_to_choice": "choices", "doc_to_target": "label"}
WRITTEN = {
    "output_type": "generate_until",
    "doc_to_text": "question",
    "doc_to_target": "{{choices[label]}}",
    "generation_kwargs": {"until": ["\n\n", "s"], "max_gen_toks": 8},
}
TASKS = {
    "choose": {"output_type": "multiple_choice", **ASKED, "num_fewshot": 1, "fewshot_split": "test"},
    "no_context": {"output_type": "multiple_choice", **ASKED, "doc_to_text": ""},
    "roll": {"output_type": "loglikelihood_rolling", "doc_to_text": "", "doc_to_target": "question"},
    "write": WRITTEN,
    "go_on": WRITTEN | {"gen_prefix": "It is"},
}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    data = {"data_files": {"test": write_rows(folder / "rows.jsonl", DOCUMENTS)}, "cache_dir": str(folder / "cache")}
    for name, task in TASKS.items():
        source = {"task": name, "dataset_path": "json", "dataset_kwargs": data, "test_split": "test"}
        (folder / f"{name}.yaml").write_text(json.dumps(source | task))
    return TaskManager(include_path=str(folder), include_defaults=False)


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    """Otherwise datasets counts each load with a request, and `hf` asks the hub for the folder's revision."""
    monkeypatch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def responses(model, tasks, names, **options):
    results = lm_eval.simple_evaluate(model, tasks=names, task_manager=tasks, bootstrap_iters=0, **options)
    return {name: [sample["filtered_resps"] for sample in results["samples"][name]] for name in names}


@pytest.mark.parametrize("style", ["lamda", "qwen2"])
def test_it_gives_what_the_harnesss_own_model_gives_on_our_export(style, tasks, tmp_path, monkeypatch, remote_code):
    model = stored(TALKER, own()) if style == "lamda" else read_hf(save_family(tmp_path / "base", style))
    export_hf(model, folder := str(tmp_path / "export"))
    ours = harness.HarnessModel(lamda_jax.load(folder, **ON_ONE), max_length=MAX_LENGTH)
    theirs = lm_eval.api.registry.get_model("hf")(
        folder, device="cpu", dtype="float32", max_length=MAX_LENGTH, trust_remote_code=True
    )
    for names, chat in (list(TASKS), False), (["choose", "write", "go_on"], True):
        found, expected = (responses(model, tasks, names, apply_chat_template=chat) for model in (ours, theirs))
        assert jax.tree.leaves(found) == pytest.approx(jax.tree.leaves(expected), abs=1e-3)
        assert any(text for (text,) in found["write"] + found["go_on"])


def test_the_harnesss_command_line(tasks, tmp_path, monkeypatch, capsys):
    export_hf(stored(TALKER, own()), tmp_path / "model")
    monkeypatch.setattr(harness, "load", lambda model, **options: lamda_jax.load(model, **options | ON_ONE))
    monkeypatch.setattr("lm_eval.tasks.TaskManager", lambda **_: tasks)  # Listing the harness's own tasks is slow.
    words = ["harness", "--model", "lamda", "--tasks", "roll", "--batch_size", "8", "--model_args"]
    monkeypatch.setattr(sys, "argv", [*words, f"pretrained={tmp_path / 'model'},max_length={MAX_LENGTH}"])
    assert harness.main() == 0 and "bits_per_byte" in capsys.readouterr().out
    monkeypatch.setattr(sys, "argv", [*words, f"pretrained={tmp_path / 'nowhere'}"])
    assert harness.main() == 2 and "nowhere does not exist" in capsys.readouterr().err


def test_repeats_are_different_samples_and_unknown_settings_are_refused():
    model = harness.HarnessModel(small_model(tokenizer=own()))

    def generate(**settings):
        request = lm_eval.api.instance.Instance("generate_until", {}, ("the", {"max_gen_toks": 6, **settings}), 0)
        return model.generate_until([request] * 2)

    assert len(set(generate(do_sample=True, temperature=1.0, top_k=40))) == 2
    assert len(set(generate(do_sample=False, temperature=1.0, top_k=40))) == 1
    with pytest.raises(InputError, match="repetition_penalty"):
        generate(repetition_penalty=1.2)
    with pytest.raises(InputError, match="do_sample with num_beams"):
        generate(do_sample=True, temperature=1.0, num_beams=2)
    with pytest.raises(InputError, match="add_bos_token"):
        harness.HarnessModel("nowhere", add_bos_token=True)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "lm_eval.__main__", None)
    monkeypatch.delitem(sys.modules, "lamda_jax.harness")
    with pytest.raises(ModuleNotFoundError, match=r"lamda-jax\[eval\]"):
        importlib.import_module("lamda_jax.harness")
