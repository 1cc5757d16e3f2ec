"""`lamda dialog transcripts`."""

import argparse
import json

from lamda_jax.cli.output import write
from lamda_jax.data.records import read_records
from lamda_jax.dialog.questions import read_questions
from lamda_jax.dialog.transcript_builder import build_transcripts
from lamda_jax.errors import InputError


def transcripts(options: argparse.Namespace) -> None:
    made = build_transcripts(
        questions=read_questions(options.questions) if options.questions else (),
        rewrites=read_records(options.rewrites) if options.rewrites else (),
        small_talk=list(read_records(options.small_talk)) if options.small_talk else (),
        arithmetic=options.arithmetic,
        unanswerable=options.unanswerable,
        seed=options.seed,
    )
    if not made:
        raise InputError("There is nothing to derive from. Give --questions, --rewrites, --small-talk or --arithmetic.")
    for transcript in made:
        write(json.dumps(transcript.to_json(), ensure_ascii=False) + "\n")
