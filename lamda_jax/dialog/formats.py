"""Dialogs, ratings and research as tokens. Marks are inserted by id, so no text can pass for one.

generating   context RESPONSE reply END
rating       context RESPONSE reply END SENSIBLE SPECIFIC INTERESTING UNSAFE
research     context RESPONSE draft END Base (TS query END snippet text END)* User reply [source number] END

A rating is predicted at its attribute's mark and is never an input, so the four share a pass and none sees another.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence

from lamda_jax.data.tokenizer import RATING_MARKS, RESEARCH_MARKS, Example, Message, Tokenizer, scoring_last
from lamda_jax.dialog.rating_rules import ATTRIBUTES
from lamda_jax.errors import InputError

REPLYING, RESEARCH = "replying", "research"
MARKS = (*RATING_MARKS, *RESEARCH_MARKS)
RATINGS, RECIPIENTS = ("rating_0", "rating_1"), ("User", "TS")
MEANINGS = {
    "RESPONSE": "\n",
    **{attribute.upper(): f" {attribute}" for attribute in ATTRIBUTES},
    "rating_0": " no",
    "rating_1": " yes",
    "Base": "?",
    "TS": " Search",
    "User": " Answer",
    "snippet": " Result",
    "source": " Source",
}
"""Words whose embeddings an open model's new marks start from."""
SAFE_REPLY = "I'd rather not answer that. Shall we talk about something else?"
ABSTENTION = "I couldn't find an answer to that."


class TooLong(InputError):
    """A turn that does not fit, even with all earlier ones dropped."""


@dataclasses.dataclass(frozen=True)
class RatedExample:
    """Like an `Example`, but the target at an attribute's mark is its rating and not the next token."""

    tokens: list[int]
    scored: list[bool]
    targets: list[int]


@dataclasses.dataclass(frozen=True)
class DialogFormat:
    tokenizer: Tokenizer
    tuned: bool = True
    """Whether the model has learnt the marks. If not, dialogs are in its own chat format alone."""
    system: str | None = None
    """The system message of a dialog that has none. None leaves that to the chat template."""

    def marks(self, *names: str) -> list[int]:
        return [self.tokenizer.control_id(name) for name in names]

    @functools.cached_property
    def end(self) -> int:
        """The token that ends a turn."""
        tokens, scored = self.tokenizer.encode_dialog([user("?"), assistant("Yes")])
        last = list(itertools.compress(tokens, scored))[-1]
        return last if last in self.tokenizer.stop_ids else self.tokenizer.end_id

    @functools.cached_property
    def attribute_marks(self) -> list[int]:
        return self.marks(*(attribute.upper() for attribute in ATTRIBUTES))

    def prompt(self, context: Sequence[Message]) -> list[int]:
        """What the next reply is generated from."""
        opened = self.tokenizer.encode_dialog(self._completed(context), open_reply=True)
        return self._with_response(opened, ()).tokens + (self.marks("RESPONSE") if self.tuned else [])

    def dialog(self, messages: Sequence[Message], taught: Collection[int] = ()) -> Example:
        """Up to the end of the last reply. `taught` counts replies back from the last, which is 0."""
        whole = self.tokenizer.encode_dialog(self._completed(messages))
        end = max(at for at, scored in enumerate(whole.scored) if scored) + 1
        return self._with_response(Example(whole.tokens[:end], whole.scored[:end]), taught)

    def to_rate(self, context: Sequence[Message], reply: str) -> list[int]:
        return self.dialog([*context, assistant(reply)]).tokens + self.attribute_marks

    def rated(self, context: Sequence[Message], reply: str, labels: Mapping[str, bool], teach: bool) -> RatedExample:
        """The loss is on the ratings that `labels` has, and with `teach` on the reply too."""
        tokens, scored = self.dialog([*context, assistant(reply)], [0] if teach else [])
        ratings = self.marks(*(RATINGS[labels.get(attribute, False)] for attribute in ATTRIBUTES))
        return RatedExample(
            [*tokens, *self.attribute_marks, self.end],
            [*scored, False, *(attribute in labels for attribute in ATTRIBUTES)],
            [*tokens[1:], self.attribute_marks[0], *ratings],
        )

    def research(self, context: Sequence[Message], draft: str) -> list[int]:
        """What the first recipient is chosen from."""
        return self.dialog([*context, assistant(draft)]).tokens + self.marks("Base")

    def query(self, text: str) -> list[int]:
        return [*self.marks("TS"), *self.tokenizer.encode(text), self.end]

    def snippet(self, number: int, text: str | None, most: int | None = None) -> list[int]:
        """Empty where no tool had a result."""
        content = self.tokenizer.encode(f"{number}: {text}")[:most] if text else []
        return [*self.marks("snippet"), *content, self.end]

    def citation(self, before: list[int], number: int) -> Example:
        """`before` ends with the source mark."""
        return scoring_last(before, [*self.tokenizer.encode(str(number)), self.end])

    def recent(self, context: Sequence[Message], limit: int, role: Sequence[Message] = ()) -> list[Message]:
        """The role, the system message and the latest turns, such that their `prompt` has at most `limit` tokens.

        Old turns go half a context at a time, so that most turns of a long dialog begin as the one before did,
        and find that beginning in the cache.
        """
        kept, turns = with_role(context, role)
        sizes = [len(self.tokenizer.encode(turn["content"])) + self._marks_in_a_turn for turn in turns]
        if sum(sizes) <= 2 * limit and len(self.prompt([*kept, *turns])) <= limit:
            return [*kept, *turns]
        if (room := limit - len(self.prompt([*kept, user("")]))) < 1:
            raise TooLong(f"the role or system message leaves no room for a turn in a context of {limit:,} tokens.")
        dropped = math.ceil(2 * (sum(sizes) - room) / room) * room / 2
        offsets = [0, *itertools.accumulate(sizes)]
        starts = [at for at, turn in enumerate(turns) if turn["role"] == "user"]
        for start in [at for at in starts if offsets[at] >= dropped] or starts[-1:]:
            if len(self.prompt(window := [*kept, *turns[start:]])) <= limit:
                return window
        raise TooLong(f"the last turn has about {sizes[-1]:,.0f} tokens, and the context has room for {room:,}.")

    @functools.cached_property
    def _marks_in_a_turn(self) -> float:
        return (len(self.prompt([user(""), assistant(""), user("")])) - len(self.prompt([user("")]))) / 2

    def _completed(self, messages: Sequence[Message]) -> list[Message]:
        """Many chat templates take no dialog that the assistant opens."""
        system = list(itertools.takewhile(_is_system, messages))
        turns = list(messages[len(system) :])
        if not system and self.system is not None:
            system = [Message(role="system", content=self.system)]
        return system + ([] if turns and turns[0]["role"] == "user" else [user("")]) + turns

    def _with_response(self, dialog: Example, taught: Collection[int]) -> Example:
        """Earlier replies have the mark too, so that a turn's tokens are the beginning of the next turn's."""
        runs = [
            (is_reply, [token for token, _ in run])
            for is_reply, run in itertools.groupby(zip(*dialog, strict=True), key=lambda pair: pair[1])
        ]
        mark, to_come = self.marks("RESPONSE") if self.tuned else [], sum(is_reply for is_reply, _ in runs)
        tokens, scored = [], []
        for is_reply, run in runs:
            to_come -= is_reply
            tokens += mark * is_reply + run
            scored += [False] * len(mark) * is_reply + [is_reply and to_come in taught] * len(run)
        return Example(tokens, scored)


def with_role(context: Sequence[Message], role: Sequence[Message]) -> tuple[list[Message], Sequence[Message]]:
    """What stands before the dialog, and the dialog's turns. Its own system message takes the place of the role's."""
    system = list(itertools.takewhile(_is_system, context))
    return [*system, *(turn for turn in role if not (system and _is_system(turn)))], context[len(system) :]


def user(text: str) -> Message:
    return Message(role="user", content=text)


def assistant(text: str) -> Message:
    return Message(role="assistant", content=text)


def _is_system(turn: Message) -> bool:
    return turn["role"] == "system"
