"""LaMDA's six pre-training tasks and their mixture (Thoppilan et al. 2022, appendix E)."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import seqio
import tensorflow as tf
import tensorflow_text

from lamda_jax.data import shards
from lamda_jax.data.corpus import Corpus
from lamda_jax.data.documents import Shard
from lamda_jax.data.sentencepiece_tokenizer import SentencePieceTokenizer
from lamda_jax.data.tokenizer import ROLES, Tokenizer
from lamda_jax.errors import InputError

MIXTURE = "lamda_pretraining"
PREFIX = "lamda_"
RATES = {
    "dialogs": 0.5,
    "c4": 0.125,
    "code": 0.125,
    "wikipedia": 0.125,
    "english_web": 0.0625,
    "non_english_web": 0.0625,
}


@dataclasses.dataclass
class _Binding:
    corpus: Corpus = dataclasses.field(default_factory=Corpus)
    tokenizer: Tokenizer | None = None


_bound = _Binding()


def bind(corpus: Corpus, tokenizer: Tokenizer | None = None) -> None:
    """Tells the tasks where their data is and, for `get_dataset`, how to tokenise it."""
    _bound.corpus, _bound.tokenizer = corpus, tokenizer


class CorpusSource(seqio.DataSource):
    """One source of the bound corpus. An example is `texts` and, if it is a dialog, their `roles`."""

    supports_arbitrary_sharding = False

    def __init__(self, name: str) -> None:
        super().__init__(splits=["train"])
        self.name = name

    def shards(self) -> list[Shard]:
        return shards.shards_of(_bound.corpus.datasets(self.name), _bound.corpus.seed)

    def list_shards(self, split: str) -> Sequence[str]:
        return [f"{self.name}/{number}" for number in range(len(self.shards()))]

    def get_dataset(
        self, split: str = "train", shuffle: bool = True, seed: int | None = None, shard_info: Any = None, **_: Any
    ) -> tf.data.Dataset:
        chosen = self.shards()[shard_info.index :: shard_info.num_shards] if shard_info else self.shards()

        def examples() -> Iterator[dict[str, list[Any]]]:
            for document in shards.interleaved(shards.shuffled(chosen, seed or 0) if shuffle else chosen):
                turns = [] if isinstance(document.content, str) else document.content
                yield {"texts": document.texts, "roles": [ROLES.index(turn["role"]) for turn in turns]}

        signature = {"texts": tf.TensorSpec([None], tf.string), "roles": tf.TensorSpec([None], tf.int32)}
        return tf.data.Dataset.from_generator(examples, output_signature=signature)


class BoundVocabulary(seqio.Vocabulary):
    """The bound tokenizer, which does not exist until the corpus has been sampled."""

    unk_id = None

    @property
    def tokenizer(self) -> SentencePieceTokenizer:
        if not isinstance(_bound.tokenizer, SentencePieceTokenizer):
            raise InputError(
                "To iterate LaMDA's tasks, first call lamda_jax.tasks.bind with a SentencePiece tokenizer."
            )
        return _bound.tokenizer

    @property
    def eos_id(self) -> int:
        return self.tokenizer.end_id

    @property
    def _base_vocab_size(self) -> int:
        return self.tokenizer.vocab_size

    def _encode(self, s: str) -> Sequence[int]:
        return self.tokenizer.encode(s)

    def _decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids)

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor:
        return _graph_tokenizer(self.tokenizer.model).tokenize(s)

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        return _graph_tokenizer(self.tokenizer.model).detokenize(ids)


@functools.cache
def _graph_tokenizer(model: bytes) -> Any:
    with tf.init_scope():
        return tensorflow_text.SentencepieceTokenizer(model)


def tokenize_turns(dataset: tf.data.Dataset, output_features: Mapping[str, seqio.Feature]) -> tf.data.Dataset:
    """`Document.encode` in TensorFlow, less the end token."""
    vocabulary = output_features["targets"].vocabulary
    marks = [vocabulary.tokenizer.control_id(name) for name in (*ROLES, "end_of_turn")]

    def tokenize(example: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        turns = vocabulary.encode_tf(example["texts"])

        def marked() -> tf.Tensor:
            opening = tf.gather(marks, example["roles"])[:, None]
            return tf.concat([opening, turns, tf.fill(tf.shape(opening), marks[-1])], axis=1).flat_values

        return {"targets": tf.cond(tf.size(example["roles"]) > 0, marked, lambda: turns.flat_values)}

    return dataset.map(tokenize, num_parallel_calls=tf.data.AUTOTUNE)


_FEATURES = {"targets": seqio.Feature(BoundVocabulary(), add_eos=True)}


@functools.cache
def corpus_task(source: str) -> seqio.Task:
    """Preparation reads these tasks' shards directly: the same tokens as `get_dataset`, sooner."""
    preprocessors = [tokenize_turns, seqio.preprocessors.append_eos]
    return seqio.TaskRegistry.add(PREFIX + source, CorpusSource(source), _FEATURES, preprocessors)


seqio.MixtureRegistry.add(MIXTURE, [(corpus_task(source).name, rate) for source, rate in RATES.items()])
