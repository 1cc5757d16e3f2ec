"""The research loop: the model checks its draft with the toolset until it addresses the user."""

import dataclasses
from collections.abc import Sequence

from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.formats import RECIPIENTS
from lamda_jax.dialog.tools import Consultation, Snippet, Step, Toolset
from lamda_jax.inference.outputs import Output
from lamda_jax.inference.sampling import Likeliest
from lamda_jax.inference.score import choice_probabilities, score

QUERY_TOKENS, SNIPPET_TOKENS = 48, 320


@dataclasses.dataclass
class Inquiry:
    """One turn's research."""

    tokens: list[int]
    consultation: Consultation
    steps: list[Step] = dataclasses.field(default_factory=list)
    reply: Output | None = None
    """None if the model asked nothing, and so lets its draft stand."""
    cited: Snippet | None = None


def research(
    model: DialogModel, drafts: Sequence[tuple[Sequence[Message], str]], toolset: Toolset, max_queries: int, most: int
) -> list[Inquiry]:
    """The model picks each recipient and writes each query. At the cap, or out of room, it must address the user."""
    layout, longest = model.format, model.engine.max_length
    query_tokens, snippet_tokens = min(QUERY_TOKENS, longest // 16), min(SNIPPET_TOKENS, longest // 8)
    inquiries = [Inquiry(layout.research(*draft), Consultation(toolset)) for draft in drafts]
    asking = inquiries
    for number in range(1, max_queries + 1):
        asking = [one for one in asking if len(one.tokens) + query_tokens + snippet_tokens + most + 8 <= longest]
        choices = choice_probabilities(model.engine, [one.tokens for one in asking], layout.marks(*RECIPIENTS))
        asking = [one for one, ((to_user, to_tools),) in zip(asking, choices, strict=True) if to_tools > to_user]
        for one, output in zip(asking, _continued(model, asking, "TS", query_tokens), strict=True):
            query = (output.text or "").strip()
            one.steps.append(Step(query, snippet := one.consultation.ask(query)))
            one.tokens += layout.query(query) + layout.snippet(number, snippet and snippet.text, snippet_tokens)

    researched = [one for one in inquiries if one.steps]
    for one, output in zip(researched, _continued(model, researched, "User", most), strict=True):
        one.reply = output
        if output.tokens[-1:] == layout.marks("source"):
            one.cited = _cited(model, one.tokens + layout.marks("User") + output.tokens, one.steps)
    return inquiries


def _continued(model: DialogModel, inquiries: list[Inquiry], recipient: str, most: int) -> list[Output]:
    prompts = [one.tokens + model.format.marks(recipient) for one in inquiries]
    return [output for (output,) in model.write(prompts, Likeliest(), most)]


def _cited(model: DialogModel, before: list[int], steps: list[Step]) -> Snippet | None:
    """The model chooses among the snippets that came with a source, and never spells one."""
    sourced = {number: snippet for number, (_, snippet) in enumerate(steps, 1) if snippet and snippet.source}
    if len(sourced) < 2:
        return next(iter(sourced.values()), None)
    scores = score(model.engine, [model.format.citation(before, number) for number in sourced])
    return max(zip(sourced.values(), scores, strict=True), key=lambda pair: pair[1].logprob)[0]
