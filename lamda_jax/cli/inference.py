"""`lamda generate` and `lamda score`."""

import argparse
import dataclasses
import sys

from tqdm import tqdm

from lamda_jax import hosts
from lamda_jax.cli.output import emit
from lamda_jax.data.records import Record, read_records
from lamda_jax.errors import InputError
from lamda_jax.language_model import Decoding, LanguageModel, load
from lamda_jax.model.sharding import MeshShape


def generate(options: argparse.Namespace) -> None:
    given = {field.name: getattr(options, field.name) for field in dataclasses.fields(Decoding)}
    decoding = {name: value for name, value in given.items() if value is not None}
    Decoding(**decoding)  # Refuses a bad option before the model is read.
    if options.stream and options.json:
        raise InputError("--stream prints text as it comes, and cannot be combined with --json.")
    records, model = _rows(options), _model(options)
    if options.stream:
        for pieces in [model.stream(record, index=index, **decoding) for index, record in enumerate(records)]:
            for piece in pieces:
                print(piece, end="", flush=True)
            print()
        return
    with _progress(records) as bar:
        for outputs in model.generate_each(records, **decoding):
            texts = [str(output.tokens) if output.text is None else output.text for output in outputs]
            with bar.external_write_mode(sys.stdout):
                emit(options, {"outputs": [dataclasses.asdict(output) for output in outputs]}, "\n".join(texts))
            bar.update()


def score(options: argparse.Namespace) -> None:
    records, model = _rows(options), _model(options)
    with _progress(records) as bar:
        scores = model.score(records, bar.update)
    for one in scores:
        emit(
            options,
            dataclasses.asdict(one),
            f"{one.logprob:.4f}\t{len(one.token_logprobs)} tokens" + "\tgreedy" * one.is_greedy,
        )


def _rows(options: argparse.Namespace) -> list[Record]:
    return list(read_records(options.file, columns=dict(options.column), lines=True))


def _model(options: argparse.Namespace) -> LanguageModel:
    mesh = MeshShape(fsdp=options.fsdp, tensor=options.tensor)
    return load(
        options.model,
        dtype=options.dtype,
        mesh=mesh,
        cache_tokens=options.cache_tokens,
        vocab=options.vocab,
        activation=options.activation,
    )


def _progress(records: list[Record]) -> tqdm:
    return tqdm(total=len(records), unit="row", delay=2, disable=None if hosts.is_leader() else True)
