"""Small tokenizers of every kind that the product reads, trained on generated text."""

import functools
import io
import json
import random

import sentencepiece
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, processors, trainers

from lamda_jax.data.vocabulary import train_vocabulary

AWKWARD = [
    "",
    " ",
    "  two leading, two trailing  ",
    "a    run\n\n\n\tof\r\nwhite \n space\n",
    "NUL \0, separators \x1c\x1f, BOM \ufeff, replacement \ufffd",
    "a real \u2581 and \u2581\u2581two, and \u2585",
    "Übung ﬁn e\u0301 世界 안녕 مرحبا 😀",
    "in 1984,  42 of\n\n7",
    "<0x41> is not a byte",
]
DIALOG = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What is the tallest mountain?"},
    {"role": "assistant", "content": "Everest, at 8849 m."},
    {"role": "user", "content": " And the\nsecond? "},
    {"role": "assistant", "content": "2 is K2."},
]


def random_texts(seed, count):
    rng = random.Random(seed)
    parts = [*"aetn  \n\t.<>/s1é世😀", " the", "   ", "\r\n", "ing", "\n\n"]
    return ["".join(rng.choices(parts, k=rng.randrange(40))) for _ in range(count)]


@functools.cache
def corpus():
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(1, 7))) for _ in range(400)]
    words += ["the", "Paris", "世界", "Übung", "1984", "\n\n", "\n    ", "\t\t", "<s", "s>", "</", "[INST]"]
    return [" ".join(rng.choices(words, k=60)) + "." for _ in range(200)]


@functools.cache
def own():
    return train_vocabulary(corpus(), 500)


@functools.cache
def foreign(style):
    """A serialized model: T5's style normalises and has no bytes; Llama's keeps text and adds a space."""
    llama = {"model_type": "bpe", "byte_fallback": True, "vocab_size": 500}
    llama |= {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    t5 = {"vocab_size": 200, "pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()), model_writer=model, minloglevel=2, **{"t5": t5, "llama": llama}[style]
    )
    return model.getvalue()


# Written for these tests, each with the habits of a family's template.
TEMPLATES = {
    # Folds the system prompt into the first turn, and pads each trimmed reply with spaces.
    "llama2": """\
{%- set system = messages[0].content if messages[0].role == 'system' else none %}
{%- for m in messages if m.role != 'system' %}
{%- if (m.role == 'user') != (loop.index0 is even) %}{{ raise_exception('Roles must alternate') }}{% endif %}
{%- if m.role == 'user' %}
{{- bos_token + '[INST] ' + ('<<SYS>>' + system + '<</SYS>> ' if system and loop.first else '') }}
{{- m.content.strip() + ' [/INST]' }}
{%- else %}{{ ' ' + m.content.strip() + ' ' + eos_token }}{% endif %}
{%- endfor %}""",
    # Puts the system prompt in the last turn, and only if that is the user's.
    "mistral": """\
{{- bos_token }}
{%- for m in messages if m.role != 'system' %}
{%- if m.role == 'user' %}
{{- '[INST] ' + (messages[0].content + ' ' if loop.last and messages[0].role == 'system' else '') }}
{{- m.content + '[/INST]' }}
{%- else %}{{ ' ' + m.content | trim + eos_token }}{% endif %}
{%- endfor %}""",
    # Trims, holds a date, and ends a turn with another token than a document.
    "llama3": """\
{{- bos_token + 'Today: ' + strftime_now('%d %b %Y') }}
{%- for m in messages %}{{ '<|head|>' + m.role + '<|body|>\n\n' + m.content | trim + '<|eot_id|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|head|>assistant<|body|>\n\n' }}{% endif %}""",
    # Adds a system prompt, keeps spaces, and writes a newline after the end of a turn.
    "qwen2": """\
{%- if messages[0].role != 'system' %}{{ '<|im_start|>system\nBe kind.<|im_end|>\n' }}{% endif %}
{%- for m in messages %}{{ '<|im_' + 'start|>' + m.role + '\n' }}
{%- generation %}{{ m.content }}{% endgeneration %}{{ '<|im_end|>\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}""",
}
MODEL_TYPES = {"llama2": "llama", "mistral": "mistral", "llama3": "llama", "qwen2": "qwen2"}


@functools.cache
def _hub_files(style):
    if style in ("llama2", "mistral"):
        special = ["<unk>", "<s>", "</s>"]
        trained = tokenizers.Tokenizer(models.BPE())
        trained.pre_tokenizer = pre_tokenizers.Metaspace()
        # Plain merges that spell <s> and </s> stay in the file.
        trained.train_from_iterator(
            [*corpus(), *["a<s> b</s>"] * 200], trainers.BpeTrainer(vocab_size=200, show_progress=False)
        )
        learnt = json.loads(trained.to_str())["model"]
        pieces = dict.fromkeys([*special, *(f"<0x{byte:02X}>" for byte in range(256)), *learnt["vocab"]])
        vocab, merges = {piece: at for at, piece in enumerate(pieces)}, list(map(tuple, learnt["merges"]))
        built = tokenizers.Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
        built.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
        built.decoder = decoders.Sequence(steps)
        special += ["[INST]", "[/INST]"] * (style == "mistral")
        settings = {
            "tokenizer_class": "LlamaTokenizer",
            "bos_token": "<s>",
            "eos_token": {"__type": "AddedToken", "content": "</s>"},
        }
    else:
        built = tokenizers.Tokenizer(models.BPE(ignore_merges=True))
        built.pre_tokenizer, built.decoder = (pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel())
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        built.train_from_iterator(
            corpus(), trainers.BpeTrainer(vocab_size=450, initial_alphabet=alphabet, show_progress=False)
        )
        if style == "llama3":
            special = ["<|begin|>", "<|end|>", "<|head|>", "<|body|>", "<|eot_id|>"]
            settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<|begin|>", "eos_token": "<|end|>"}
        else:
            special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
            settings = {"tokenizer_class": "Qwen2Tokenizer", "bos_token": None, "eos_token": "<|im_end|>"}
    built.add_special_tokens(special)
    built.add_tokens(["<tool_call>"])
    if start := settings["bos_token"]:
        built.post_processor = processors.TemplateProcessing(
            f"{start} $A", special_tokens=[(start, built.token_to_id(start))]
        )
    return built.to_str(), settings


def write_hub_tokenizer(folder, style, **changes):
    pipeline, settings = _hub_files(style)
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(pipeline)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"chat_template": TEMPLATES[style]} | changes))
    return folder


def scored_runs(example):
    """The runs of scored tokens."""
    runs = [[]]
    for token, scored in zip(*example, strict=True):
        runs[-1].append(token) if scored else runs.append([])
    return [run for run in runs if run]
