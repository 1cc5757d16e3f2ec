"""Examples that teach a model to reply: the loss is on each reply and the token that ends it."""

import logging
from collections.abc import Iterator, Sequence

from lamda_jax.data.examples import dialog_of, has, naming, one_of
from lamda_jax.data.records import Record, text_of
from lamda_jax.data.tokenizer import Example, Message, Tokenizer
from lamda_jax.errors import InputError

logger = logging.getLogger(__name__)


def reply_examples(records: Sequence[Record], tokenizer: Tokenizer, length: int, as_dialog: bool) -> list[Example]:
    """None takes more than `length` positions, and no reply is cut short."""
    kept, split, too_long = [], [], []
    for record in records:
        with naming(record):
            examples = list(_examples(record, tokenizer, length, as_dialog))
        kept += [example for example in examples if _fits(example, length)]
        too_long += [(record.where, len(example.tokens) - 1) for example in examples if not _fits(example, length)]
        split += [record.where] * (len(examples) > 1)
    if split:
        logger.warning(
            f"{len(split):,} dialogs are longer than SEQUENCE_LENGTH={length} and are split between turns. "
            f"The first is {split[0]}."
        )
    if too_long:
        message = (
            f"{len(too_long):,} of {len(too_long) + len(kept):,} examples are longer than SEQUENCE_LENGTH={length} and "
            f"are left out. The first is {too_long[0][0]}; the longest needs {max(size for _, size in too_long):,}."
        )
        if len(too_long) > len(kept):
            raise InputError(message.replace("are left out", "would be left out"))
        logger.warning(message)
    return kept


def _fits(example: Example, length: int) -> bool:
    return len(example.tokens) - 1 <= length


def _examples(record: Record, tokenizer: Tokenizer, length: int, as_dialog: bool) -> Iterator[Example]:
    if has(record, "kept"):
        raise record.error("a filtered dialog's dropped replies would be learnt too. Use dialog_generation.gin.")
    if one_of(record, ("messages", "prompt")) == "messages":
        yield from _windows(dialog_of(record, drop_unanswered=True), tokenizer, length)
        return
    prompt, response = text_of(record, "prompt"), text_of(record, "response")
    if as_dialog:
        yield tokenizer.encode_dialog(
            [Message(role="user", content=prompt), Message(role="assistant", content=response)]
        )
    else:
        tokens, scored = tokenizer.encode_pair(prompt, response)
        yield Example([*tokens, tokenizer.end_id], [*scored, True])


def _windows(messages: list[Message], tokenizer: Tokenizer, length: int) -> Iterator[Example]:
    """The whole dialog if it fits; otherwise runs of whole exchanges, each after the system message."""
    if _fits(whole := tokenizer.encode_dialog(messages), length):
        yield whole
        return
    system = messages[:1] if messages[0]["role"] == "system" else []
    start, last_end, window = len(system), 0, None
    for end in (i + 1 for i, message in enumerate(messages) if message["role"] == "assistant"):
        longer = tokenizer.encode_dialog(system + messages[start:end])
        if window and not _fits(longer, length):
            yield window
            start, longer = last_end, tokenizer.encode_dialog(system + messages[last_end:end])
        window, last_end = longer, end
    assert window
    yield window
