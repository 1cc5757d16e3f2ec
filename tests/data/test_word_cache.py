import random

import pytest

from lamda_jax.data import word_cache
from lamda_jax.data.sentencepiece_tokenizer import SentencePieceTokenizer, parse_model
from lamda_jax.data.vocabulary import train_vocabulary


def texts(seed, count):
    rng = random.Random(seed)
    parts = ["a", "b", "ab", " ", " ", "  ", " " * 70, "\n", "\t", "\r", "é", "ÿ", "語", "▁", "\0", "7", "<unk>"]
    return ["".join(rng.choices(parts, k=rng.randrange(40))) for _ in range(count)]


@pytest.fixture(scope="module")
def tokenizer():
    return train_vocabulary(texts(0, 1000), 600)


def test_the_cache_changes_no_id(tokenizer, monkeypatch):
    monkeypatch.setattr(word_cache, "_MOST_WORDS", 100)
    cached = word_cache.with_word_cache(tokenizer)
    assert cached is not tokenizer
    assert list(map(cached.encode, texts(1, 3000))) == list(map(tokenizer.encode, texts(1, 3000)))


def test_a_vocabulary_whose_words_interact_is_not_cached(tokenizer):
    crossing, prefixed = parse_model(tokenizer.model), parse_model(tokenizer.model)
    crossing.pieces.add(piece="a b")
    prefixed.normalizer_spec.add_dummy_prefix = True
    for model in crossing, prefixed:
        other = SentencePieceTokenizer(model.SerializeToString())
        assert word_cache.with_word_cache(other) is other
