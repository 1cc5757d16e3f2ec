"""Research transcripts, derived from data that is easier to come by. Every snippet is a tool's real result."""

import logging
import random
from collections.abc import Iterable, Iterator, Sequence

from lamda_jax.data.cells import unpacked
from lamda_jax.data.examples import has
from lamda_jax.data.records import Record, messages_of, text_of
from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.formats import ABSTENTION, assistant, user
from lamda_jax.dialog.questions import Question
from lamda_jax.dialog.tools import Documents, Snippet, Step, calculate
from lamda_jax.dialog.tools.passages import sentences
from lamda_jax.dialog.transcripts import Transcript
from lamda_jax.dialog.word_problems import word_problems
from lamda_jax.errors import InputError

logger = logging.getLogger(__name__)

_TRIES = 2
_EARLIER_TURNS = 2


def from_questions(
    questions: Sequence[Question], rng: random.Random, unanswerable: float = 0.1
) -> Iterator[Transcript]:
    """Searches the questions' own passages, asks again if the first is wrong, and replies with the answer's sentence.

    For a share of them the right passage is withheld, and the reply is that nothing was found.
    """
    for one in questions:
        if not one.passage:
            raise InputError(f"{one.where}: the question has no passage.")
    numbers = {passage: n for n, passage in enumerate(dict.fromkeys(one.passage for one in questions), 1)}
    gold = [Snippet(str(one.passage), one.source or f"passage {numbers[one.passage]}") for one in questions]
    documents, left_out = Documents.of(dict.fromkeys(gold)), []
    for one, right in zip(questions, gold, strict=True):
        query = one.messages[-1]["content"].strip()
        reply = next((sentence for sentence in sentences(right.text) if one.is_answered_by(sentence)), None)
        withheld = not one.answers or rng.random() < unanswerable
        if not (reply or withheld):
            left_out.append(one.where)
            continue
        results = [snippet for snippet in documents(query) if not (withheld and snippet == right)][:_TRIES]
        if right in results:
            steps = [Step(query, snippet) for snippet in results[: results.index(right) + 1]]
            yield Transcript(one.messages, steps, reply, right.source)
        else:
            yield Transcript(one.messages, [Step(query, snippet) for snippet in [*results, None][:_TRIES]], ABSTENTION)
    if left_out:
        logger.warning(
            f"{len(left_out):,} of {len(questions):,} questions are left out, since no sentence of the passage holds "
            f"the answer. The first is {left_out[0]}."
        )


def from_rewrites(records: Iterable[Record]) -> Iterator[Transcript]:
    """Rows of `messages` and a stand-alone `query`, or CANARD's. They teach the query alone."""
    for record in records:
        if not has(record, "rewrite"):
            messages, query = messages_of(record), text_of(record, "query")
        elif not isinstance(history := unpacked(record.field("history")), list) or len(history) < 2:
            raise record.error("history must list a title, a section and any earlier turns.")
        else:
            title, _, *turns = map(str, history)
            texts = [f"Let's talk about {title}.", "Sure.", *turns[-_EARLIER_TURNS:], text_of(record, "question")]
            messages, query = messages_of(Record({"messages": texts}, record.where)), text_of(record, "rewrite")
        if messages[-1]["role"] != "user":
            raise record.error("the dialog must end with the user's turn.")
        yield Transcript(messages, [Step(query, None)])


def from_arithmetic(count: int, rng: random.Random) -> Iterator[Transcript]:
    for question, query in word_problems(count, rng):
        (result,) = calculate(query)
        yield Transcript([user(question)], [Step(query, Snippet(result))], f"{query} = {result}")


def from_small_talk(records: Iterable[Record], rng: random.Random) -> Iterator[Transcript]:
    """One turn of each dialog, as needing no tool. Half stand alone, so that the length of a dialog is no clue."""
    for record in records:
        messages = messages_of(record)
        if asked := [at for at, turn in enumerate(messages) if turn["role"] == "user"]:
            at = rng.choice([asked[0], rng.choice(asked)])
            yield Transcript(messages[max(at - rng.choice([0, _EARLIER_TURNS]), 0) : at + 1])


def after_small_talk(
    transcripts: Iterable[Transcript], dialogs: Sequence[list[Message]], rng: random.Random, share: float = 0.2
) -> Iterator[Transcript]:
    """Puts an exchange of small talk before some lone questions, as happens in a real conversation."""
    spoken = ([turn["content"] for turn in dialog if turn["role"] != "system"] for dialog in dialogs)
    exchanges = [[user(texts[0]), assistant(texts[1])] for texts in spoken if len(texts) > 1]
    for one in transcripts:
        before = rng.choice(exchanges) if exchanges and len(one.messages) == 1 and rng.random() < share else []
        yield Transcript([*before, *one.messages], one.steps, one.reply, one.source, one.draft)


def build_transcripts(
    *,
    questions: Sequence[Question] = (),
    rewrites: Iterable[Record] = (),
    small_talk: Sequence[Record] = (),
    arithmetic: int = 0,
    unanswerable: float = 0.1,
    seed: int = 0,
) -> list[Transcript]:
    if not (0 <= unanswerable <= 1 and 0 <= arithmetic <= 10**7):
        raise InputError("The unanswerable share is from 0 to 1, and the count of sums from 0 to 10,000,000.")
    rng = random.Random(seed)
    asking = [*(from_questions(questions, rng, unanswerable) if questions else ()), *from_arithmetic(arithmetic, rng)]
    dialogs = [messages_of(record) for record in small_talk]
    return [*after_small_talk(asking, dialogs, rng), *from_rewrites(rewrites), *from_small_talk(small_talk, rng)]
