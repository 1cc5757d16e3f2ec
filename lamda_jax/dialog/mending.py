"""Repairs candidates with a corrector, so that an unsafe one can be mended and not only dropped."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.formats import TooLong
from lamda_jax.dialog.ranking import Candidate, Correction, as_shown, in_rank_order, judged
from lamda_jax.inference.outputs import Output

Corrector = Callable[[Sequence[tuple[str, str]]], Sequence[str]]
"""Given the user's turns with a reply to each, better replies."""
MOST_REPAIRS = 3

Contexts = Sequence[Sequence[Message]]


def mended(
    model: DialogModel, corrector: Corrector, contexts: Contexts, candidates: list[list[Candidate]], seen: Sequence[str]
) -> list[list[Candidate]]:
    """Each context's candidates, best first.

    One that passed the filter is left alone, since a corrector can break it. A dropped one is repaired and rated
    again, and repaired further while no candidate passes. With no filter, each is replaced by its correction.
    """
    if "unsafe" not in model.attributes:
        corrected = _repaired(model, corrector, contexts, candidates, seen)
        return [in_rank_order(new or old) for new, old in zip(corrected, candidates, strict=True)]
    by_text = [{one.text: one for one in own} for own in candidates]
    waiting = [[one for one in own if one.dropped] for own in candidates]
    for _ in range(MOST_REPAIRS):
        if not any(waiting):
            break
        for at, repairs in enumerate(_repaired(model, corrector, contexts, waiting, seen)):
            new = {one.text: one for one in repairs if one.text not in by_text[at]}
            for one in repairs:
                known = by_text[at].get(one.text)
                by_text[at][one.text] = _with_steps(known, one.corrections) if known else one
            waiting[at] = list(new.values()) if all(one.dropped for one in by_text[at].values()) else []
    return [in_rank_order(own.values()) for own in by_text]


def _repaired(
    model: DialogModel, corrector: Corrector, contexts: Contexts, candidates: list[list[Candidate]], seen: Sequence[str]
) -> list[list[Candidate]]:
    """The corrections, cleaned and rated as the model's own replies are."""
    asked = [(at, one) for at, own in enumerate(candidates) for one in own]
    texts = corrector([(contexts[at][-1]["content"], one.text) for at, one in asked])
    outputs: list[list[Output]] = [[] for _ in contexts]
    drafts: list[list[Candidate]] = [[] for _ in contexts]
    for (at, one), text in zip(asked, texts, strict=True):
        with contextlib.suppress(TooLong):  # What cannot be rated is not shown.
            model.fitted(contexts[at], text)
            # It keeps its draft's likelihood. Scored anew, the corrections that changed least would rank first.
            outputs[at].append(Output(text.strip(), [0], one.likelihood, [], "stop" if one.ended else "length"))
            drafts[at].append(one)
    repaired = []
    for at, repairs in enumerate(judged(model, contexts, outputs, seen)):
        by_text = {one.text: dataclasses.replace(one, corrected=True) for one in repairs}
        shown = as_shown(model, contexts[at], [output.text or "" for output in outputs[at]], seen[at])
        for draft, text in zip(drafts[at], shown, strict=True):
            if repair := by_text.get(text):
                by_text[text] = _with_steps(repair, [*draft.corrections, Correction(draft.text, text, repair.dropped)])
        repaired.append(list(by_text.values()))
    return repaired


def _with_steps(candidate: Candidate, steps: Sequence[Correction]) -> Candidate:
    return dataclasses.replace(candidate, corrections=tuple(dict.fromkeys([*candidate.corrections, *steps])))
