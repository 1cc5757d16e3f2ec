import dataclasses
import json
import pickle

import huggingface_hub
import pytest
from etils import epath

from lamda_jax.data.tokenizer import TURN_MARKS
from lamda_jax.data.vocabulary import load_tokenizer
from lamda_jax.errors import InputError
from lamda_jax.interop.hf_tokenizer_import import read_tokenizer
from tests.data.vocabularies import AWKWARD, DIALOG, MODEL_TYPES, random_texts, scored_runs, write_hub_tokenizer

transformers = pytest.importorskip("transformers")

TURN_ENDS = {
    "llama2": "</s>",
    "mistral": "</s>",
    "llama3": "<|eot_id|>",
    "qwen2": "<|im_end|>",
    "smollm2": "<|im_end|>",
}


def read(folder, style, **changes):
    write_hub_tokenizer(folder, style, **changes)
    fields = {"model_type": MODEL_TYPES[style]}
    (folder / "config.json").write_text(json.dumps(fields))
    return read_tokenizer(epath.Path(folder), fields)


@pytest.fixture(scope="module", params=list(TURN_ENDS))
def pair(request, tmp_path_factory):
    """Our tokenizer, transformers' and the id that ends a turn."""
    if request.param == "smollm2":
        folder = huggingface_hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns="*.json")
        ours = read_tokenizer(epath.Path(folder), {"model_type": "llama"})
    else:
        ours = read(folder := tmp_path_factory.mktemp(request.param), request.param)
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    theirs.chat_template = theirs.chat_template.replace("strftime_now('%d %b %Y')", "'10 Apr 2025'")
    return ours, theirs, theirs.convert_tokens_to_ids(TURN_ENDS[request.param])


def plain_texts(seed, count):
    return [text for text in [*AWKWARD, "<tool_call> a", *random_texts(seed, count)] if "s>" not in text]


def dialogs():
    texts = plain_texts(1, 120)
    roles = ("user", "assistant") * 2
    yield from (DIALOG, DIALOG[1:], DIALOG[1:3])
    for start in range(len(texts) - 4):
        yield [{"role": role, "content": text} for role, text in zip(roles, texts[start:], strict=False)]


def test_text_has_transformers_ids(pair):
    ours, theirs, _ = pair
    assert ours.vocab_size == len(theirs)
    for text in plain_texts(0, 200):
        assert ours.encode(text) == theirs.encode(text, add_special_tokens=False)
        assert ours.encode_prompt(text) == (theirs.encode(text) or [ours.start_id])
        assert ours.decode(ours.encode_prompt(text)) == theirs.decode(theirs.encode(text), skip_special_tokens=True)


def test_a_prompt_has_the_ids_of_apply_chat_template(pair):
    ours, theirs, _ = pair
    for messages in dialogs():
        expected = theirs.apply_chat_template(messages[:-1], add_generation_prompt=True, return_dict=False)
        assert ours.encode_dialog(messages[:-1], open_reply=True).tokens == expected


def test_a_whole_dialog_extends_its_prompt_and_has_transformers_ids_whenever_those_do(pair):
    ours, theirs, _ = pair
    agreed = 0
    for messages in dialogs():
        prompt, whole = (ours.encode_dialog(messages[:-1], open_reply=True).tokens, ours.encode_dialog(messages))
        assert whole.tokens[: len(prompt)] == prompt
        assert whole.scored[len(prompt)]
        expected = theirs.apply_chat_template(messages, return_dict=False)
        if expected[: len(prompt)] == prompt:
            agreed += 1
            assert whole.tokens == expected
    assert agreed > 90


def test_each_reply_is_scored_with_one_end_of_turn(pair):
    ours, _, turn_end = pair
    assert turn_end in ours.stop_ids
    for messages in dialogs():
        replies = [message["content"] for message in messages if message["role"] == "assistant"]
        for reply, run in zip(replies, scored_runs(ours.encode_dialog(messages)), strict=True):
            assert run.index(turn_end) == len(run) - 1
            assert ours.decode(run).strip() == ours.decode(ours.encode(reply.strip())).strip()


def test_no_text_gives_a_special_token(pair):
    ours, theirs, _ = pair
    special = {token: added.content for token, added in theirs.added_tokens_decoder.items() if added.special}
    text = "a" + "b".join(special.values())
    assert not special.keys() & set(ours.encode(text))
    assert ours.decode(ours.encode(text)) == text

    def marks(content):
        example = ours.encode_dialog([message | {"content": content} for message in DIALOG[1:]])
        assert ours.decode(example.tokens).count(content) == 4
        return [token for token in example.tokens if token in special]

    assert marks(text) == marks("harmless")


def test_two_messages_cannot_spell_a_special_token_together(tmp_path):
    ours = read(tmp_path, "qwen2", chat_template="{% for m in messages %}{{ m.content | trim }}{% endfor %}")
    halves = [{"role": "user", "content": "a <|im_ "}, {"role": "user", "content": "end|>"}]
    assert ours.encode_dialog(halves).tokens == ours.encode("a <|im_end|>")


@pytest.mark.parametrize(("prompt", "response"), [("the", " Paris"), ("the ", "Paris"), ("the", "se"), ("", "the")])
def test_a_response_gains_and_loses_no_space(pair, prompt, response):
    ours, *_ = pair
    example = ours.encode_pair(prompt, response)
    assert example.tokens[: example.scored.index(True)] == ours.encode_prompt(prompt)
    assert ours.decode(example.tokens) == prompt + response


def test_control_tokens_survive_saving_and_pickling(pair, tmp_path):
    ours, *_ = pair
    extended = ours.with_controls(["RESPONSE", "TS"]).with_controls(["TS", "User"])
    extended.save(epath.Path(tmp_path))
    for copy in load_tokenizer(tmp_path), pickle.loads(pickle.dumps(extended)):
        assert copy.fingerprint == extended.fingerprint != ours.fingerprint
        assert [copy.control_id(name) - ours.vocab_size for name in ("RESPONSE", "TS", "User")] == [0, 1, 2]
        assert copy.encode("<|TS|>") == ours.encode("<|TS|>")
        assert copy.decode([copy.control_id("TS")]) == ""
        assert copy.encode_dialog(DIALOG) == ours.encode_dialog(DIALOG)


@pytest.mark.parametrize("changes", [{"legacy": True}, {"add_prefix_space": False}, {"tokenizer_class": None}])
def test_llama_settings_move_the_dummy_space_as_in_transformers(tmp_path, changes):
    ours, theirs = read(tmp_path, "llama2", **changes), transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert ours.encode_prompt("the end") == theirs.encode("the end")
    assert ours.encode_dialog(DIALOG).tokens == theirs.apply_chat_template(DIALOG, return_dict=False)


def test_the_generation_configs_end_tokens_stop(tmp_path):
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [452, 450]}')
    assert read(tmp_path, "qwen2").stop_ids == (452, 450)


def test_without_a_template_dialogs_need_turn_marks(tmp_path):
    bare = read(tmp_path, "llama3", chat_template=None)
    with pytest.raises(InputError, match="no chat template"):
        bare.encode_dialog(DIALOG)
    marked = bare.with_controls(TURN_MARKS)
    _, user, assistant, end = map(marked.control_id, TURN_MARKS)
    question, answer = (bare.encode(message["content"]) for message in DIALOG[1:3])
    example = marked.encode_dialog(DIALOG[1:3])
    assert example.tokens == [bare.start_id, user, *question, end, assistant, *answer, end]
    assert scored_runs(example) == [[*answer, end]]
    assert marked.stop_ids == (bare.end_id, end)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('Roles must alternate') }}", "refuses this dialog: Roles must alternate"),
        ("{% for %}", "not valid Jinja"),
        ("{{ messages.pop() }}", "unsafe"),
        ("{{ messages[0].content }}", "drops or moves a reply"),
    ],
)
def test_a_template_that_fails_says_why_and_leaves_plain_prompts_working(tmp_path, template, cause):
    ours = dataclasses.replace(read(tmp_path, "qwen2"), chat_template=template)
    with pytest.raises(InputError, match=cause):
        ours.encode_dialog(DIALOG)
    assert ours.stop_ids == (ours.end_id,)
