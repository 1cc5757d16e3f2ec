import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from etils import epath

from lamda_jax.data.vocabulary import load_tokenizer
from lamda_jax.errors import InputError
from lamda_jax.interop.control_tokens import with_control_tokens
from lamda_jax.interop.hf_config import config_from_hf
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.interop.hf_import import is_hub_name, read_hf
from lamda_jax.interop.safetensors_files import open_tensors
from tests.data.vocabularies import DIALOG, MODEL_TYPES, write_hub_tokenizer
from tests.interop.models import TOKENS, assert_same_weights, assert_slices_agree, logits_of
from tests.samples import assert_close

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
safetensors = pytest.importorskip("safetensors.torch")

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHAPE = {
    "vocab_size": 470,
    "hidden_size": 48,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.5,
    "high_freq_factor": 3.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "llama2": {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 300.0}},
    "llama3": {
        "num_key_value_heads": 2,
        "head_dim": 10,
        "tie_word_embeddings": True,
        "rope_parameters": LLAMA3_ROPE | {"rope_theta": 500.0},
    },
    "mistral": {"num_key_value_heads": 1, "sliding_window": 150, "rms_norm_eps": 0.01},
    "qwen2": {"num_key_value_heads": 2, "tie_word_embeddings": True},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A folder for each family, as transformers writes it. Llama 3's is sharded bfloat16."""
    root = tmp_path_factory.mktemp("families")
    torch.manual_seed(0)
    for style, fields in FAMILIES.items():
        config = transformers.AutoConfig.for_model(
            MODEL_TYPES[style], **SHAPE, **fields, bos_token_id=None, eos_token_id=None
        )
        model = transformers.AutoModelForCausalLM.from_config(config)
        for name, parameter in model.named_parameters():
            torch.nn.init.normal_(parameter, mean=float("norm" in name), std=0.2)
        model.generation_config.update(do_sample=True, temperature=0.6)
        dtype, shard = (torch.bfloat16, "20KB") if style == "llama3" else (torch.float32, "1GB")
        model.to(dtype).save_pretrained(root / style, max_shard_size=shard)
        write_hub_tokenizer(root / style, style)
    return root


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved / "llama2", tmp_path / "model")


def their_logits(folder, tokens=TOKENS):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model(torch.tensor(tokens)).logits.detach().numpy()


def edit_config(folder, without=(), **changes):
    fields = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({name: fields[name] for name in fields.keys() - set(without)}))


def edit_tensors(folder, changes):
    tensors = safetensors.load((folder / "model.safetensors").read_bytes()) | changes
    safetensors.save_file({name: one for name, one in tensors.items() if one is not None}, folder / "model.safetensors")


@pytest.mark.parametrize("style", FAMILIES)
def test_transformers_logits(saved, style):
    model = read_hf(saved / style)
    assert_close(logits_of(model), their_logits(saved / style))
    assert model.read("layers.up", ()).dtype.name == ("bfloat16" if style == "llama3" else "float32")
    assert_slices_agree(model)


@pytest.mark.parametrize("style", FAMILIES)
def test_comes_back_as_the_stock_model_with_its_control_tokens(saved, style, tmp_path):
    names = [f"mark_{number}" for number in range(10)]  # Llama 3 and Qwen2 have that many spare rows.
    model = with_control_tokens(read_hf(saved / style), names)
    model.tokenizer.save(epath.Path(tmp_path / "run"))
    export_hf(dataclasses.replace(model, tokenizer=load_tokenizer(tmp_path / "run")), out := tmp_path / "out")

    again = read_hf(out)
    assert_same_weights(again, model)
    assert again.tokenizer.fingerprint == model.tokenizer.fingerprint
    assert not list(out.glob("*.py"))
    assert transformers.AutoConfig.from_pretrained(out).model_type == MODEL_TYPES[style]
    assert transformers.GenerationConfig.from_pretrained(out).temperature == 0.6
    far = np.tile(TOKENS, 2)  # Past Mistral's window.
    assert_close(their_logits(out, far)[..., :450], their_logits(saved / style, far)[..., :450])

    before, after = map(transformers.AutoTokenizer.from_pretrained, (saved / style, out))
    assert after.apply_chat_template(DIALOG) == before.apply_chat_template(DIALOG)
    assert after.convert_tokens_to_ids("<|mark_9|>") == model.tokenizer.control_id("mark_9")


def test_the_older_spelling_of_the_config(saved, tmp_path):
    folder = shutil.copytree(saved / "llama3", tmp_path / "model")
    edit_config(folder, without=["rope_parameters"], rope_theta=500, rope_scaling=LLAMA3_ROPE)
    assert read_hf(folder).config == read_hf(saved / "llama3").config


@pytest.mark.parametrize(
    ("changes", "limit"),
    [
        ({"sliding_window": 8}, 2048),
        ({"model_type": "mistral", "sliding_window": 8}, 8),
        ({"model_type": "mistral", "sliding_window": None}, 2048),
        ({"model_type": "qwen2", "sliding_window": 8, "max_window_layers": 1}, 2048),
        ({"model_type": "qwen2", "sliding_window": 8, "max_window_layers": 1, "use_sliding_window": True}, 8),
    ],
)
def test_a_sliding_window_is_the_limit_on_length(saved, changes, limit):
    fields = json.loads((saved / "llama2/config.json").read_text()) | {"architectures": None}
    assert config_from_hf(fields | changes).max_length == limit


def test_two_different_tables_stay_untied_as_in_transformers(folder):
    edit_config(folder, tie_word_embeddings=True)
    edit_tensors(folder, {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(6)})
    assert_close(logits_of(read_hf(folder)), their_logits(folder))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gpt2"}, "model_type is 'gpt2'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"auto_map": {"AutoModelForCausalLM": "mine.Model"}}, "auto_map"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"hidden_act": "gelu"}, "hidden_act 'gelu'"),
        ({"rope_scaling": {"type": "yarn", "factor": 4.0}}, "'yarn'"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 8.0}}, "low_freq_factor"),
        ({"hidden_size": "48"}, "hidden_size must be"),
        ({"num_key_value_heads": 3}, "num_key_value_heads"),
        ({"intermediate_size": 64}, r"up_proj.weight has shape \(56, 48\) where the model needs \(64, 48\)"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "holds the tensor model.layers.1"),
        ({"vocab_size": 300}, "tokenizer does not fit"),
        ({"vocab_size": 32_000}, "tokenizer does not fit"),
    ],
)
def test_a_config_is_refused_by_name(folder, changes, cause):
    edit_config(folder, **changes)
    with pytest.raises(InputError, match=cause):
        read_hf(folder)


def test_tensors_are_refused_by_name(folder):
    edit_config(folder, attention_bias=True)
    edit_tensors(folder, {"model.layers.1.self_attn.o_proj.bias": torch.ones(48)})
    with pytest.raises(InputError, match="attention_bias"):
        read_hf(folder)
    edit_tensors(folder, {"lm_head.weight": torch.ones(470, 48, dtype=torch.int8)})
    with pytest.raises(InputError, match=r"lm_head\.weight is I8"):
        read_hf(folder)


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("model.safetensors", lambda file: file.rename(file.with_name("pytorch_model.bin")), "Pickled weights"),
        ("model.safetensors", lambda file: file.write_bytes(file.read_bytes()[:-1]), "cut short"),
        ("model.safetensors", lambda file: file.write_text("version 1\noid sha256:0"), "Git LFS pointer"),
        ("config.json", lambda file: file.unlink(), "no config.json"),
        ("config.json", lambda file: file.write_text("[]"), "JSON object"),
        ("tokenizer.json", lambda file: file.unlink(), "no tokenizer.json"),
        ("tokenizer.json", lambda file: file.write_text("{}"), "damaged"),
    ],
)
def test_a_damaged_folder(folder, name, damage, cause):
    damage(folder / name)
    with pytest.raises(InputError, match=cause):
        read_hf(folder)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("generation_config.json", b'{"eos_token_id": ["2"]}', "eos_token_id must be a whole number"),
        ("chat_template.jinja", "{{ messages }}".encode("utf-16"), "chat_template.jinja is not UTF-8"),
    ],
)
def test_a_file_that_was_edited_by_hand(folder, name, content, cause):
    (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_hf(folder)


def test_a_missing_shard(saved, tmp_path):
    shard = min(shutil.copytree(saved / "llama3", tmp_path / "model").glob("model-*"))
    shard.unlink()
    with pytest.raises(InputError, match=f"lacks {shard.name}"):
        read_hf(shard.parent)


def test_ranged_reads_for_object_storage_equal_mapped_ones(saved, monkeypatch):
    path, name = epath.Path(saved / "llama2/model.safetensors"), "lm_head.weight"
    mapped = open_tensors(path)[name]
    monkeypatch.setattr("lamda_jax.storage.is_remote", lambda _: True)
    for index in (), (slice(400, 999),), (slice(3, 9, 2), slice(5, 7)):
        np.testing.assert_array_equal(open_tensors(path)[name].read(index), mapped.read(index))


def test_a_misspelt_path_is_not_sent_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert [is_hub_name(name) for name in ("owner/name", "runs/frist", "./a", "a/b/c", "a")] == [True] + [False] * 4
    with pytest.raises(InputError, match="runs/frist is not a folder"):
        read_hf("runs/frist")


def test_a_hub_name_loads_from_the_cache_without_the_network_or_any_framework():
    assert read_hf(SMOLLM2).config.num_parameters == 134_515_008
    script = f"""
import socket, sys
sys.modules.update(dict.fromkeys(["torch", "transformers", "jax", "tensorflow"]))
socket.socket.connect = socket.getaddrinfo = lambda *_, **__: sys.exit("It used the network.")
from lamda_jax.interop.hf_import import read_hf
model = read_hf({SMOLLM2!r})
print(model.tokenizer.stop_ids, model.read("final_norm", ()).dtype)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout == "(2,) bfloat16\n", process.stderr
