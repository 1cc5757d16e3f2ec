"""Gives an imported model the control tokens that later stages need."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping

import numpy as np

from lamda_jax.errors import InputError
from lamda_jax.stored import Index, StoredModel

ROW_MULTIPLE = 128  # Keeps the tables divisible by any usual mesh.
_ROWS_AT_ONCE = 8192


def with_control_tokens(model: StoredModel, names: Iterable[str], like: Mapping[str, str] | None = None) -> StoredModel:
    """The model with these control tokens, in spare rows of its tables or in new ones.

    Those rows start as the mean of the others. A new token's logit is then the mean logit, and the model's
    predictions hardly move. A token that `like` gives a word for starts half way to that word's rows, so that a
    short run can tell it from the others.
    """
    if model.tokenizer is None:
        raise InputError(f"{model.origin} has no tokenizer to add control tokens to. --vocab names one.")
    tokenizer = model.tokenizer.with_controls(names)
    used, needed, rows = model.tokenizer.vocab_size, tokenizer.vocab_size, model.config.vocab_size
    if needed == used:
        return dataclasses.replace(model, tokenizer=tokenizer)
    size = rows if needed <= rows else -(-needed // ROW_MULTIPLE) * ROW_MULTIPLE

    @functools.cache
    def mean_row(table: str) -> np.ndarray:
        chunks = (slice(start, min(start + _ROWS_AT_ONCE, used)) for start in range(0, used, _ROWS_AT_ONCE))
        return np.sum([model.read(table, (chunk,)).astype(np.float64).sum(0) for chunk in chunks], 0) / used

    words = {
        token: tokenizer.encode(like[name])
        for name, token in tokenizer.control_ids.items()
        if like and name in like and token >= used
    }

    def first_row(table: str, token: int) -> np.ndarray:
        pieces = [model.read(table, (slice(i, i + 1),))[0].astype(np.float64) for i in words.get(token, ())]
        return (mean_row(table) + np.mean(pieces, 0)) / 2 if pieces else mean_row(table)

    def read(name: str, index: Index) -> np.ndarray:
        if name not in ("embedding", "unembedding"):
            return model.read(name, index)
        wanted, columns = (*index, slice(None), slice(None))[:2]
        tokens = np.arange(size)[wanted]
        start, stop, stride = wanted.indices(size)
        # With no old row in range, one is read all the same, for its type and width.
        old = model.read(name, (slice(start, min(stop, rows), stride) if start < rows else slice(1), columns))
        value = np.empty((len(tokens), old.shape[1]), old.dtype)
        value[: len(old)] = old
        if (new := (tokens >= rows) | ((used <= tokens) & (tokens < needed))).any():
            value[new] = [first_row(name, token)[columns] for token in tokens[new].tolist()]
        return value

    config = dataclasses.replace(model.config, vocab_size=size)
    return dataclasses.replace(model, config=config, tokenizer=tokenizer, read=read)
