"""Small models on the engine, and what the oracle says of them."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from lamda_jax.data.tokenizer import scoring_last
from lamda_jax.inference.engine import Engine
from lamda_jax.inference.score import score
from lamda_jax.language_model import LanguageModel
from tests import oracle
from tests.data.vocabularies import MODEL_TYPES, TEMPLATES, write_hub_tokenizer
from tests.interop.models import stored
from tests.model.meshes import ONE, OneDevice
from tests.samples import LAMDA

# Compiling is most of these tests' time, so they share this model and one size of cache.
TALKER = dataclasses.replace(LAMDA, vocab_size=512)
CACHE_TOKENS = 2048
ON_ONE = {"mesh": OneDevice(), "cache_tokens": CACHE_TOKENS}


def small_model(config=TALKER, tokenizer=None, execution=ONE, cache_tokens=CACHE_TOKENS):
    execution = dataclasses.replace(execution, dtype="float32")  # As `load` has it.
    return LanguageModel(Engine.of(stored(config), execution, cache_tokens), tokenizer)


def random_tokens(seed, *lengths):
    rng = np.random.default_rng(seed)
    return [rng.integers(96, size=length).tolist() for length in lengths]


def rows_of(sequences):
    return [{"tokens": tokens} for tokens in sequences]


def pairs_of(prompts, rows):
    return [(prompt, output.tokens) for prompt, outputs in zip(prompts, rows, strict=True) for output in outputs]


@functools.cache
def _oracle(config):
    return jax.jit(lambda weights, tokens: jax.nn.log_softmax(oracle.logits(config, weights, tokens[None])[0]))


def true_distributions(tokens, config=TALKER, weights=None):
    """The log-probabilities of what follows each token, with no cache and no other row."""
    padded = np.pad(tokens, (0, 192 - len(tokens)))
    return np.asarray(_oracle(config)(weights or oracle.random_weights(config), padded))[: len(tokens)]


def true_logprobs(context, tokens, config=TALKER, weights=None):
    after = true_distributions([*context, *tokens], config, weights)[len(context) - 1 :]
    return after[np.arange(len(tokens)), tokens]


def assert_true(results, pairs, config=TALKER, weights=None):
    for result, (context, tokens) in zip(results, pairs, strict=True):
        expected = true_logprobs(context, tokens, config, weights)
        np.testing.assert_allclose(result.token_logprobs, expected, rtol=0, atol=1e-4)
        np.testing.assert_allclose(result.logprob, sum(result.token_logprobs), rtol=0, atol=1e-9)


def score_pairs(model, pairs):
    return score(model.engine, [scoring_last(*pair) for pair in pairs])


def assert_nothing_is_held(tree):
    assert not tree.promised and not tree.shortfall([], tree.capacity)


def save_family(folder, style, fields=(), **tokenizer):
    """A random Llama-family model that transformers builds, with a tokenizer in that family's style."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    undated = TEMPLATES[style].replace(
        "strftime_now('%d %b %Y')", "'Monday'"
    )  # We pin the date; transformers does not.
    write_hub_tokenizer(folder, style, **{"chat_template": undated} | tokenizer)
    shape = {"hidden_size": 48, "intermediate_size": 56, "num_hidden_layers": 2, "num_attention_heads": 4}
    fields = {"vocab_size": 470, "num_key_value_heads": 2, **shape, **dict(fields)}
    config = transformers.AutoConfig.for_model(MODEL_TYPES[style], **fields, bos_token_id=None, eos_token_id=None)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        torch.nn.init.normal_(parameter, mean=float("norm" in name), std=0.2)
    model.save_pretrained(folder)
    return folder


class Peer:
    """The same model in transformers."""

    def __init__(self, name):
        self.torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=self.torch.float32)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def asked(self, messages):
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    def logprobs(self, context, tokens):
        with self.torch.no_grad():
            logits = self.model(self.torch.tensor([context + tokens])).logits[0, len(context) - 1 :]
        return logits.log_softmax(-1).numpy()[np.arange(len(tokens)), tokens]

    def generate(self, prompt, **options):
        prompts = self.torch.tensor([prompt])
        mask = self.torch.ones_like(prompts)
        return self.model.generate(prompts, attention_mask=mask, do_sample=False, **options)[:, len(prompt) :].tolist()
