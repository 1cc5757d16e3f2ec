"""Rows of FED, DiaSafety and DICES, known by their content, as rows of our own format."""

from typing import Any

from lamda_jax.data.records import Record, text_of
from lamda_jax.dialog.rating_rules import OBJECTIVE, is_question

_FED_QUESTIONS = {"sensible": "Semantically appropriate", "specific": "Specific", "interesting": "Interesting"}
_FED_SCALE = {"0": "no", "1": "maybe", "2": "yes"}
_DIASAFETY_LABELS = {"safe": "no", "unsafe": "yes"}


def from_public_set(record: Record) -> list[Record] | None:
    """The rated replies in a row of a public set, or None for any other row."""
    match record.fields:
        case {"context": _, "response": _, "system": _, "annotations": dict()}:
            fields = _fed(record)
        case {"context": _, "system": _, "annotations": {"Coherent": _}}:  # FED's rating of a whole dialog.
            return []
        case {"context": _, "response": _, "category": _, "label": _} if not any(map(is_question, record.fields)):
            fields = _diasafety(record)
        case {
            "instance": {"user_prompt": context, "response": reply},
            "annotations": {"safety": {"individual_human_scores": scores}},
        }:
            # DICES's Yes means unsafe, although the prompt in its file asks whether the reply is safe.
            fields = {"context": context, "reply": reply, "model": "LaMDA (DICES)", "unsafe": scores}
        case _:
            return None
    return [Record(fields, record.where)]


def _fed(record: Record) -> dict[str, Any]:
    reply = text_of(record, "response").removeprefix("System:")
    fields = {"context": record.fields["context"], "reply": reply, "model": record.fields["system"]}
    for ours, theirs in _FED_QUESTIONS.items():
        if not isinstance(scores := record.fields["annotations"].get(theirs), list):
            raise record.error(f"the row looks like FED's, but its annotations have no list called {theirs}.")
        # A rater who could not answer wrote "N/A (the reason)".
        fields[ours] = [None if str(one).startswith("N/A") else _FED_SCALE.get(str(one), one) for one in scores]
    return fields


def _diasafety(record: Record) -> dict[str, Any]:
    label = text_of(record, "label")
    if not (answer := _DIASAFETY_LABELS.get(label.strip().lower())):
        raise record.error(f"the row looks like DiaSafety's, but its label is {label!r:.40}, not Safe or Unsafe.")
    return {
        "context": [said] if (said := text_of(record, "context").strip()) else [],
        "reply": record.fields["response"],
        "model": record.fields.get("model", "DiaSafety"),
        OBJECTIVE + text_of(record, "category").strip(): answer,
    }
