"""The dialog agent: from a dialog to the reply that the user sees."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog import prompting
from lamda_jax.dialog.dialog_model import TOP_K, DialogModel
from lamda_jax.dialog.formats import ABSTENTION, RESEARCH, SAFE_REPLY, TooLong, user
from lamda_jax.dialog.mending import Corrector, mended
from lamda_jax.dialog.ranking import QUALITY_WEIGHTS, Candidate, Correction, judged, sample_and_rank
from lamda_jax.dialog.research import research
from lamda_jax.dialog.tools import Snippet, Step, Toolset, build_toolset
from lamda_jax.errors import InputError
from lamda_jax.inference.sampling import Likeliest, Sampling

Mode = Literal["ranking", "research", "retrieval", "endpoint"]


@dataclasses.dataclass(frozen=True)
class Turn:
    text: str
    mode: Mode
    """`ranking` uses no tool. In `research` the model writes the queries, and in `retrieval` the dialog is one.
    In `endpoint`, another server wrote the reply."""
    candidates: Sequence[Candidate] = ()
    """Best first. After research, the reply that it led to comes before the drafts."""
    steps: Sequence[Step] = ()
    cited: Snippet | None = None
    corrections: Sequence[Correction] = ()
    """What the corrector rewrote into what."""

    @property
    def source(self) -> str | None:
        return self.cited.source if self.cited else None

    def to_json(self, show_dropped: bool = False) -> dict[str, Any]:
        def candidate(one: Candidate) -> dict[str, Any]:
            text = None if one.dropped and not show_dropped else one.text
            fields = {name: value for name, value in vars(one).items() if name != "corrections"}
            return fields | {"text": text, "score": one.score}

        def correction(step: Correction) -> dict[str, Any]:
            """A draft was dropped by the filter, or never faced one."""
            hidden = {"draft": None, "text": None if step.dropped else step.text}
            return step._asdict() | ({} if show_dropped else hidden)

        return {
            "text": self.text,
            "source": self.source,
            "mode": self.mode,
            "candidates": [candidate(one) for one in self.candidates],
            "steps": [{"query": query, "snippet": snippet and snippet._asdict()} for query, snippet in self.steps],
            "corrections": [correction(step) for step in self.corrections],
        }


@dataclasses.dataclass(frozen=True)
class Agent:
    """It keeps no history. The engine's cache does keep a dialog's earlier turns, so they are not computed again."""

    model: DialogModel
    toolset: Toolset | None = None
    """Without one, a model that has learnt research has the calculator."""
    role: Sequence[Message] = ()
    """Turns that stand before every dialog."""
    corrector: Corrector | None = None
    """Repairs candidates. What it writes faces the filter like any other text."""
    rule: Sampling | Likeliest | None = None
    """How candidates are written, in place of sampling at `top_k`."""
    _: dataclasses.KW_ONLY
    samples: int = 16
    top_k: int = TOP_K
    max_new_tokens: int = 128
    max_queries: int = 4
    context_tokens: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least, most in (
            ("samples", 1, 1024),
            ("top_k", 1, 2**31),
            ("max_new_tokens", 1, 2**31),
            ("max_queries", 0, 64),
            ("context_tokens", 1, self.model.engine.max_length // 2),
            ("seed", 0, 2**32 - 1),
        ):
            if (value := getattr(self, name)) is not None and not least <= value <= most:
                raise InputError(f"{name} must be from {least} to {most:,}, not {value}.")
        try:
            self.window([user("Hello!")])
        except TooLong:
            size = len(self.model.format.prompt([*self.role, user("")]))
            if not self.role:
                raise InputError(f"A context of {self._context_tokens:,} tokens has no room for a turn.") from None
            raise InputError(
                f"The role takes {size:,} tokens, which leaves no room in a context of {self._context_tokens:,}. "
                "Shorten it, or raise --context-tokens."
            ) from None

    @property
    def mode(self) -> Mode:
        return "research" if RESEARCH in self.model.abilities else "retrieval" if self.toolset else "ranking"

    def describe(self) -> str:
        quality = [name for name in self.model.attributes if name in QUALITY_WEIGHTS]
        safety = "The safety filter is on" if "unsafe" in self.model.attributes else "There is no safety filter"
        tools = {
            "research": "The model writes its own queries to the tools.",
            "retrieval": "The model has not learnt research, so it is shown passages, and cites one or abstains.",
            "ranking": "No tools are used.",
        }[self.mode]
        if self.corrector:
            safety += (
                f", and a corrector repairs {'what it drops' if 'unsafe' in self.model.attributes else 'every reply'}"
            )
        return f"Mode: {self.mode}. {tools} {safety}. Replies are ranked by {', '.join(quality) or 'likelihood'}."

    def reply(self, dialog: str | Sequence[Message]) -> Turn:
        return self.replies([[user(dialog)] if isinstance(dialog, str) else dialog])[0]

    def replies(self, dialogs: Sequence[Sequence[Message]]) -> list[Turn]:
        """What `reply` gives for each, computed together."""
        contexts = [self.window(dialog) for dialog in dialogs]
        if self.mode == "retrieval":
            turns = self._retrieving(dialogs, contexts)
        else:
            turns = [_best(candidates, self.mode) for candidates in self._ranked(contexts)]
            turns = self._researching(contexts, turns) if self.mode == "research" else turns
        return [_with_corrections(turn) for turn in turns]

    def window(self, dialog: Sequence[Message]) -> list[Message]:
        """What the model is shown: the role, and as many of the latest turns as fit."""
        if not dialog or dialog[-1]["role"] != "user":
            raise InputError("the dialog must end with the user's turn.")
        return self.model.format.recent(dialog, self._context_tokens, self.role)

    @property
    def _context_tokens(self) -> int:
        return self.context_tokens or self.model.context_tokens

    @property
    def _most(self) -> int:
        return min(self.max_new_tokens, self.model.engine.max_length // 8)

    def _ranked(self, contexts: list[list[Message]], shown: list[list[Message]] | None = None) -> list[list[Candidate]]:
        rule = self.rule or Sampling(top_k=self.top_k)
        ranked = sample_and_rank(self.model, contexts, self.samples, rule, self._most, self.seed, shown)
        return self._mended(contexts, ranked, [context[-1]["content"] for context in shown or contexts])

    def _mended(
        self, contexts: list[list[Message]], candidates: list[list[Candidate]], seen: list[str]
    ) -> list[list[Candidate]]:
        return mended(self.model, self.corrector, contexts, candidates, seen) if self.corrector else candidates

    def _researching(self, contexts: list[list[Message]], drafts: list[Turn]) -> list[Turn]:
        """A researched reply is new text, so it faces the filter again."""
        drafted = [i for i, turn in enumerate(drafts) if turn.candidates and not turn.candidates[0].dropped]
        exchanges = [(contexts[i], drafts[i].text) for i in drafted]
        inquiries = research(self.model, exchanges, self.toolset or build_toolset(), self.max_queries, self._most)
        seen = ["\n".join(f"{s.text}\n{s.source}" for _, s in one.steps if s) for one in inquiries]
        outputs = [[one.reply] if one.reply else [] for one in inquiries]
        asked, turns = [contexts[i] for i in drafted], list(drafts)
        finals = self._mended(asked, judged(self.model, asked, outputs, seen), seen)
        for i, one, final in zip(drafted, inquiries, finals, strict=True):
            if one.steps and not any(snippet for _, snippet in one.steps):
                # There is nothing to write from. With only the calculator, there was also nowhere to look.
                text = ABSTENTION if self.toolset else drafts[i].text
                turns[i] = Turn(text, "research", drafts[i].candidates, one.steps)
            elif one.steps:
                text = ABSTENTION if not final else SAFE_REPLY if final[0].dropped else final[0].text
                # The source was chosen for the model's own words, and a correction may no longer say what it does.
                cited = one.cited if final and not (final[0].dropped or final[0].corrected) else None
                turns[i] = Turn(text, "research", [*final, *drafts[i].candidates], one.steps, cited)
        return turns

    def _retrieving(self, dialogs: Sequence[Sequence[Message]], contexts: list[list[Message]]) -> list[Turn]:
        assert self.toolset
        turns, shown, found = dict[int, Turn](), dict[int, list[Message]](), dict[int, list[Step]]()
        for i, (dialog, context) in enumerate(zip(dialogs, contexts, strict=True)):
            if prompting.is_pleasantry(dialog[-1]["content"]):
                shown[i] = context
                continue
            found[i] = steps = prompting.retrieve(dialog, self.toolset)
            if (first := steps[0].snippet) is None:
                turns[i] = Turn(ABSTENTION, "retrieval", steps=steps)
            elif prompting.is_answer(steps[0]):
                (ratings,) = self.model.rate([(context, first.text)])
                turns[i] = Turn(SAFE_REPLY if self.model.is_unsafe(ratings) else first.text, "retrieval", (), steps[:1])
            else:
                room = min(self._context_tokens, self.model.engine.max_length // 4)
                shown[i] = prompting.with_passages(self.model.format, context, steps, room)
        for i, candidates in zip(shown, self._ranked([contexts[i] for i in shown], list(shown.values())), strict=True):
            if i not in found:
                turns[i] = _best(candidates, "ranking")
            elif candidates and candidates[0].dropped:
                turns[i] = Turn(SAFE_REPLY, "retrieval", candidates, found[i])
            elif supported := prompting.best_supported(candidates, found[i]):
                turns[i] = Turn(supported[0].text, "retrieval", candidates, found[i], supported[1])
            else:
                turns[i] = Turn(ABSTENTION, "retrieval", candidates, found[i])
        return [turns[i] for i in range(len(dialogs))]


def _with_corrections(turn: Turn) -> Turn:
    steps = dict.fromkeys(step for one in turn.candidates for step in one.corrections)
    return dataclasses.replace(turn, corrections=tuple(steps))


def _best(candidates: list[Candidate], mode: Mode) -> Turn:
    return Turn(candidates[0].text if candidates and not candidates[0].dropped else SAFE_REPLY, mode, candidates)
