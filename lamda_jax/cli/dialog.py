"""`lamda dialog filter` and `lamda dialog eval`."""

import argparse
import functools
import json
import logging
from collections.abc import Mapping

from tqdm import tqdm

from lamda_jax.cli.models import given, load_model
from lamda_jax.cli.output import emit
from lamda_jax.cli.tools import toolset_from
from lamda_jax.data.records import read_records
from lamda_jax.dialog import mending, questions
from lamda_jax.dialog.agent import Agent
from lamda_jax.dialog.answering import answer, evaluate_answers
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.evaluation import evaluate_ratings
from lamda_jax.dialog.filtering import Filtered, filter_dialogs
from lamda_jax.dialog.ratings import read_rated
from lamda_jax.dialog.roles import read_role
from lamda_jax.dialog.support import load_support_scorer
from lamda_jax.loading import open_model
from lamda_jax.statistics import Estimate

logger = logging.getLogger(__name__)


def agent_from(options: argparse.Namespace) -> Agent:
    role = read_role(options.role) if options.role else ()
    names_a_tool = options.documents or options.search_url or options.translator or options.tools
    toolset = toolset_from(options) if names_a_tool else None
    corrector = corrector_from(options) if options.corrector else None
    return Agent(DialogModel.of(load_model(options)), toolset, role, corrector, **given(options, Agent))


def corrector_from(options: argparse.Namespace) -> mending.Corrector:
    from lamda_jax.correction.corrector import Corrector, training_of

    training_of(stored := open_model(options.corrector))
    most = options.max_new_tokens or Agent.max_new_tokens
    return functools.partial(Corrector(load_model(options, stored)), seed=options.seed or 0, max_new_tokens=most)


def filter(options: argparse.Namespace) -> None:
    records = functools.partial(read_records, options.file, columns=dict(options.column))
    if first := next(records(), None):  # A bad file is refused before the model is read.
        Filtered.of(first)
    model, kept, rated = DialogModel.of(load_model(options)), 0, 0
    for dialog in tqdm(filter_dialogs(model, records(), options.minimum), unit="dialog", delay=2, disable=None):
        kept, rated = kept + len(dialog.kept), rated + len(dialog.ratings)
        if dialog.kept or options.json:
            emit(options, dialog.to_json(), json.dumps(dialog.to_json(), ensure_ascii=False))
    logger.info(f"Kept {kept:,} of {rated:,} replies, by the model's own ratings of {', '.join(model.attributes)}.")


def evaluate(options: argparse.Namespace) -> None:
    asked = {file: questions.read_questions(file) for file in options.files if _holds_questions(file)}
    rated = {file: read_rated(file) for file in options.files if file not in asked}
    support, agent = load_support_scorer(options.support_model), agent_from(options)
    for file in options.files:
        if file in rated:
            by = " and ".join(sorted({one.rated_by for one in rated[file]}))
            measures = {
                f"{attribute}/{name}": estimate
                for attribute, own in evaluate_ratings(agent.model, rated[file]).items()
                for name, estimate in own.items()
            }
            _print(options, file, {"labels_by": by}, measures)
        else:
            logger.info(agent.describe())
            measures = evaluate_answers(asked[file], answer(agent, asked[file]), support)
            _print(options, file, {"mode": agent.mode, "support_scored_by": options.support_model or "words"}, measures)


def _holds_questions(file: str) -> bool:
    first = next(read_records(file), None)
    return first is not None and not first.fields.keys().isdisjoint(questions.COLUMNS)


def _print(options: argparse.Namespace, file: str, facts: dict[str, str], measures: Mapping[str, Estimate]) -> None:
    heading = f"{file} ({', '.join(f'{name} {value}'.replace('_', ' ') for name, value in facts.items())})"
    lines = [f"  {name:32} {estimate:.3f}  n={estimate.n}" for name, estimate in measures.items()]
    result = {"file": file, **facts, "measures": {name: estimate.to_json() for name, estimate in measures.items()}}
    emit(options, result, "\n".join([heading, *lines]))
