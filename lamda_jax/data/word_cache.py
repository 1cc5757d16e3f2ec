"""Tokenising a corpus faster, since most of its words have been seen before."""

import array
import re

import sentencepiece

from lamda_jax.data.sentencepiece_tokenizer import SentencePieceTokenizer, parse_model
from lamda_jax.data.tokenizer import Tokenizer

_MOST_WORDS = 1 << 18
_LONGEST_WORD = 48


class _Words(dict[bytes, bytes]):
    def __init__(self, processor: sentencepiece.SentencePieceProcessor) -> None:
        self._encode = processor.encode

    def __missing__(self, word: bytes) -> bytes:
        tokens = array.array("i", self._encode(word)).tobytes()
        if len(word) <= _LONGEST_WORD:
            if len(self) == _MOST_WORDS:
                self.clear()
            self[word] = tokens
        return tokens


class _WordByWord(SentencePieceTokenizer):
    def __init__(self, model: bytes) -> None:
        super().__init__(model)
        self._look_up = _Words(self._processor).__getitem__

    def encode(self, text: str) -> list[int]:
        # Cut before each run of spaces, at a byte that UTF-8 never holds.
        words = text.encode().replace(b" ", b"\xff ").replace(b" \xff", b" ").split(b"\xff")
        return array.array("i", b"".join(map(self._look_up, words))).tolist()


def with_word_cache(tokenizer: Tokenizer) -> Tokenizer:
    """The same ids: under BPE, words are independent if no piece runs on from a word into a space."""
    if not isinstance(tokenizer, SentencePieceTokenizer):
        return tokenizer
    model = parse_model(tokenizer.model)
    rules, trainer = model.normalizer_spec, model.trainer_spec
    normalises = (
        rules.precompiled_charsmap
        or rules.add_dummy_prefix
        or rules.remove_extra_whitespaces
        or rules.escape_whitespaces
    )
    crosses = re.search("[^ \0] ", "\0".join(piece.piece.replace("\0", "x") for piece in model.pieces))
    if trainer.model_type != trainer.BPE or not trainer.byte_fallback or normalises or crosses:
        return tokenizer
    return _WordByWord(tokenizer.model)
