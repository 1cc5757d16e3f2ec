"""A user's own SeqIO task as shards of documents."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import seqio
import tensorflow as tf

from lamda_jax.data import shards
from lamda_jax.data.corpus import Corpus
from lamda_jax.data.documents import Document, Shard
from lamda_jax.data.formats import Part
from lamda_jax.errors import InputError
from lamda_jax.user_code import import_user_code

_NO_TRIMMING = 1 << 24
_OPENING = 1 << 24


@dataclasses.dataclass(frozen=True)
class TaskShard:
    """The task's examples as text, `inputs` before `targets`, so that they take the run's vocabulary."""

    imports: Sequence[str]
    task: str
    part: Part
    seed: int

    def documents(self) -> Iterator[Document]:
        for name in self.imports:
            import_user_code(name)
        task = _find(self.task)
        features = {name: task.output_features[name] for name in ("inputs", "targets") if name in task.output_features}
        try:
            examples = task.get_dataset(
                dict.fromkeys(task.output_features, _NO_TRIMMING),
                use_cached=task.requires_caching,
                shuffle=False,
                seed=self.seed,
                shard_info=seqio.ShardInfo(*self.part) if self.part.total > 1 else None,
                trim_output_features=False,
                try_in_mem_cache=False,
            )
            for example in examples.as_numpy_iterator():
                texts = [_text(example, name, feature) for name, feature in features.items() if name in example]
                if not (document := Document("\n".join(filter(None, texts)))).is_blank:
                    yield document
        except (tf.errors.OpError, ValueError, TypeError, KeyError) as error:
            raise InputError(f"The SeqIO task {self.task} failed: {error}") from None


def _find(name: str) -> seqio.Task:
    """A mixture may hold tasks that are not registered themselves."""
    if name in seqio.TaskRegistry.names():
        return seqio.TaskRegistry.get(name)
    mixtures = map(seqio.MixtureRegistry.get, seqio.MixtureRegistry.names())
    return next(task for mixture in mixtures for task in mixture.tasks if task.name == name)


def _text(example: Mapping[str, Any], name: str, feature: seqio.Feature) -> str:
    original = example.get(f"{name}_pretokenized")
    text = original if isinstance(original, bytes) else feature.vocabulary.decode(example[name].tolist())
    if not isinstance(text, str | bytes):
        raise ValueError(f"its vocabulary cannot turn {name} back into text.")
    return text.decode() if isinstance(text, bytes) else text


def task_shards(corpus: Corpus, name: str) -> list[Shard]:
    task = _find(name)
    if "train" not in task.splits or "targets" not in task.output_features:
        raise InputError(f"The SeqIO task {name} needs a split called train and a feature called targets.")
    try:
        total = 1 if task.requires_caching else len(task.source.list_shards("train"))
    except (tf.errors.OpError, OSError, ValueError, AssertionError) as error:
        raise InputError(f"The SeqIO task {name} has no data: {error}") from None
    parts = shards.shuffled([Part(number, total) for number in range(total)], corpus.seed)
    return [TaskShard(tuple(corpus.imports), name, part, corpus.seed) for part in parts]


def watch(corpus: Corpus, name: str) -> dict[str, Any]:
    """How to tell later that a task's data has changed: by its files, or failing that by how it begins."""
    source = _find(name).source
    if isinstance(source, seqio.FileDataSource) and (given := source._split_to_filepattern.get("train")):
        patterns = [str(one) for one in ([given] if isinstance(given, str | os.PathLike) else given)]
        if not any("@" in pattern for pattern in patterns):  # SeqIO's own notation for shards is not a glob.
            return {"patterns": patterns, "opening": None}
    digest, size = hashlib.sha256(), 0
    for document in shards.interleaved(task_shards(corpus, name)[:1]):
        digest.update(document.digests()[0].encode())
        if (size := size + max(document.characters, 1000)) >= _OPENING:
            break
    return {"patterns": [], "opening": digest.hexdigest()[:16]}
