"""`lamda generate` and `lamda score`."""

import argparse
import dataclasses
import hashlib
import logging
import sys
from collections.abc import Callable

import jax
from tqdm import tqdm

from lamda_jax import hosts
from lamda_jax.cli.models import given, load_model, stored_model
from lamda_jax.cli.output import emit, write
from lamda_jax.data.records import Record, read_records
from lamda_jax.errors import InputError
from lamda_jax.language_model import Decoding, LanguageModel, Requests

logger = logging.getLogger(__name__)


def generate(options: argparse.Namespace) -> None:
    decoding = given(options, Decoding)
    Decoding(**decoding)  # Refuses a bad option before the model is read.
    if options.stream and options.json:
        raise InputError("--stream prints text as it comes, and cannot be combined with --json.")
    records = _rows(options)

    def tokens(requests: Requests) -> int:
        checked = requests.options(decoding, options.stream)
        new = max(checked.samples, checked.beams) * checked.max_new_tokens
        return sum(len(requests.prompt(record, checked)[0]) + new for record in records)

    model = _model_for(options, tokens)
    if options.stream:
        for index, record in enumerate(records):
            write(_heading(record.where, len(records)))
            for piece in model.stream(record, index=index, **decoding):
                write(piece)
            write("\n")
        return
    with _progress(records) as bar:
        for record, outputs in zip(records, model.generate_each(records, **decoding), strict=True):
            texts = [
                _heading(record.where + f", sample {number}" * (len(outputs) > 1), len(records) * len(outputs))
                + (str(output.tokens) if output.text is None else output.text)
                for number, output in enumerate(outputs, 1)
            ]
            with bar.external_write_mode(sys.stdout):
                emit(options, {"outputs": [dataclasses.asdict(output) for output in outputs]}, "\n".join(texts))
            bar.update()


def score(options: argparse.Namespace) -> None:
    records = _rows(options)
    model = _model_for(options, lambda requests: sum(len(requests.example(record).tokens) for record in records))
    with _progress(records) as bar:
        scores = model.score(records, bar.update)
    for one in scores:
        emit(
            options,
            dataclasses.asdict(one),
            f"{one.logprob:.4f}\t{len(one.token_logprobs)} tokens" + "\tgreedy" * one.is_greedy,
        )


def _model_for(options: argparse.Namespace, tokens: Callable[[Requests], int]) -> LanguageModel:
    """Counting the rows' tokens checks them. Tokenizing twice costs little beside fetching weights for a bad row."""
    counted = []
    stored = stored_model(options, lambda config, tokenizer: counted.append(tokens(Requests(config, tokenizer))))
    return load_model(options, stored, *counted)


def _rows(options: argparse.Namespace) -> list[Record]:
    if not (records := list(read_records(options.file, columns=dict(options.column), lines=True))):
        logger.warning(f"{options.file} has no rows.")
    if jax.process_count() > 1:  # Each host has read its own copy.
        digest = hashlib.sha256(repr([record.fields for record in records]).encode()).hexdigest()[:8]
        hosts.require_alike({options.file: f"{len(records)} row(s) with the digest {digest}"})
    return records


def _heading(name: str, among: int) -> str:
    """Tells outputs of many lines apart on a terminal. A pipe gets the texts alone."""
    return f"==> {name} <==\n" if among > 1 and sys.stdout.isatty() else ""


def _progress(records: list[Record]) -> tqdm:
    return tqdm(total=len(records), unit="row", delay=2, disable=None if hosts.is_leader() else True)
