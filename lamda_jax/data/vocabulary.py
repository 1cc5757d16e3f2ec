"""Training a vocabulary, and opening a saved one."""

import collections
import io
import os
import re
from collections.abc import Iterable
from typing import Any

import sentencepiece
from etils import epath

from lamda_jax import storage
from lamda_jax.data.sentencepiece_tokenizer import MODEL_FILE, SentencePieceTokenizer, parse_model
from lamda_jax.data.tokenizer import CONTROL_NAMES, DESCRIPTION_FILE, FORMAT_VERSION, Tokenizer, control_spelling
from lamda_jax.errors import InputError

RESERVED = 3 + len(CONTROL_NAMES) + 256  # Padding, end and unknown; control tokens; bytes.
SMALLEST = RESERVED + 1
CHARACTER_COVERAGE = 0.9999

# No piece crosses from a word into the spaces after it. The bounds keep merging cheap in text without spaces.
_WORD = re.compile(r" {0,64}[^ ]{1,256}| {1,64}")
# The trainer gives tabs and a few other characters meanings of its own. Tabs are learnt under a stand-in, and
# the rest are left to bytes.
_SPACE, _TAB = "\u2581", "\x1c"
_UNLEARNABLE = {_SPACE, _TAB, "\u2585", "\x1f", "\0"}


def train_vocabulary(texts: Iterable[str], vocab_size: int) -> SentencePieceTokenizer:
    """A BPE vocabulary under which any text round-trips. Memory grows only with the distinct words."""
    if vocab_size < SMALLEST:
        raise InputError(
            f"A vocabulary of {vocab_size} is too small: bytes and control tokens take {RESERVED}. "
            f"Set VOCAB_SIZE to at least {SMALLEST}."
        )
    words: collections.Counter[str] = collections.Counter()
    for text in texts:
        words.update(_WORD.findall(text))
    proto = _train(words, vocab_size)
    if (fits := len(proto.pieces)) < vocab_size:
        while (found := len(_train(words, fits).pieces)) < fits:  # A smaller size may mean a smaller alphabet.
            fits = found
        raise InputError(
            f"A vocabulary of {vocab_size} is too large for this text. "
            f"Set VOCAB_SIZE to at most {fits}, or give more text."
        )
    # SentencePiece writes a space as U+2581, and so reads a real U+2581 back as a space. With real spaces in
    # the pieces the model file is lossless by itself, in SeqIO too.
    proto.normalizer_spec.escape_whitespaces = False
    for piece in proto.pieces:
        piece.piece = piece.piece.replace(_SPACE, " ").replace(_TAB, "\t")
    proto.trainer_spec.ClearField("num_threads")  # The same file on every machine.
    return SentencePieceTokenizer(proto.SerializeToString())


def _train(words: collections.Counter[str], vocab_size: int) -> Any:
    """SentencePiece's model, with fewer pieces than asked for if the text has no more."""
    alphabet = _alphabet(words, limit=(vocab_size - RESERVED + 1) // 2)
    if not alphabet:
        raise InputError("There is no text to train a vocabulary on.")

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(_counted_lines(words, alphabet)),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=vocab_size,
        hard_vocab_limit=False,
        byte_fallback=True,
        character_coverage=1.0,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        split_digits=True,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        control_symbols=[control_spelling(name) for name in CONTROL_NAMES],
        num_threads=os.cpu_count(),
        minloglevel=2,
    )
    return parse_model(model.getvalue())


def _alphabet(words: collections.Counter[str], limit: int) -> set[str]:
    """The commonest characters, which get a piece each. The rest are spelt in bytes."""
    by_count = collections.defaultdict(list)
    for word, count in words.items():
        by_count[count].append(word)
    characters: collections.Counter[str] = collections.Counter()
    for count, group in by_count.items():
        characters.update({one: count * times for one, times in collections.Counter("".join(group)).items()})
    ranked = sorted(characters.keys() - _UNLEARNABLE, key=lambda one: (-characters[one], one))
    alphabet, uncovered = set(), CHARACTER_COVERAGE * sum(characters[one] for one in ranked)
    for one in ranked[:limit]:
        if uncovered > 0:
            alphabet.add(one)
            uncovered -= characters[one]
    return alphabet


def _counted_lines(words: collections.Counter[str], alphabet: set[str]) -> list[str]:
    """The trainer's input: each run of the alphabet's characters, a tab, and its count."""
    run = re.compile(f"[{re.escape(''.join(alphabet))}]+")
    runs: collections.Counter[str] = collections.Counter()
    for word, count in words.items():
        for part in run.findall(word):
            runs[part.replace("\t", _TAB)] += count
    return [f"{part}\t{count}" for part, count in sorted(runs.items())]


def load_tokenizer(path: epath.PathLike) -> Tokenizer:
    """Opens a folder that `Tokenizer.save` wrote, or any SentencePiece model file."""
    path = storage.absolute(path)
    if path.is_dir():
        if not (path / DESCRIPTION_FILE).exists():
            raise InputError(f"{path} holds no saved tokenizer. To use a SentencePiece model, name its file.")
        description = storage.read_versioned(path / DESCRIPTION_FILE, FORMAT_VERSION)
        if description.get("kind") == "hub":
            from lamda_jax.data.hub_tokenizer import PIPELINE_FILE, HubTokenizer

            pipeline = storage.read_json(path / PIPELINE_FILE)
            with storage.interpreting(path / DESCRIPTION_FILE):
                return HubTokenizer(pipeline, **description["fields"])
        path /= MODEL_FILE
    if not path.exists():
        raise InputError(f"The vocabulary {path} does not exist.")
    if not (model := path.read_bytes()):
        raise InputError(f"The vocabulary {path} is empty.")
    try:
        tokenizer = SentencePieceTokenizer(model)
    except (RuntimeError, ValueError):
        raise InputError(f"{path} is not a SentencePiece model.") from None
    if tokenizer.end_id < 0:
        raise InputError(f"The vocabulary {path} has no end-of-sequence piece.")
    return tokenizer
