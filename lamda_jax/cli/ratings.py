"""`lamda dialog queue`, `new-code` and `export`."""

import argparse

from lamda_jax.cli.output import emit
from lamda_jax.dialog.rating_export import export_ratings
from lamda_jax.dialog.rating_queue import read_replies
from lamda_jax.dialog.rating_store import RatingStore


def queue(options: argparse.Namespace) -> None:
    replies = [reply for file in options.files for reply in read_replies(file, options.model)]
    with RatingStore(options.database) as store:
        added = store.add(replies)
    known = len(replies) - added
    text = f"Added {added:,} replies to {options.database}."
    text += f" Another {known:,} were there already, or repeated." * bool(known)
    emit(options, {"database": options.database, "added": added, "already_there": known}, text)


def new_code(options: argparse.Namespace) -> None:
    with RatingStore(options.database, create=False) as store:
        code = store.new_code(options.rater)
    emit(options, {"rater": options.rater, "code": code}, f"The code of {options.rater} is now {code}")


def export(options: argparse.Namespace) -> None:
    rows = export_ratings(options.database, options.out, options.rater)
    raters, by_models = sorted({row["rater"] for row in rows}), sum(row["rated_by"] == "model" for row in rows)
    text = f"Wrote {len(rows):,} ratings by {len(raters):,} rater(s) to {options.out}."
    result = {"out": options.out, "ratings": len(rows), "model_labelled": by_models, "raters": raters}
    emit(options, result, text + f" {by_models:,} are model-labelled." * bool(by_models))
