"""Which replies belong to one conversation, where no column says it."""

import collections
import hashlib
from collections.abc import Sequence

from lamda_jax.data.tokenizer import Message
from lamda_jax.dialog.rating_rows import comparable

_OPENING = 1
"""So many of the user's turns may be a greeting that unrelated conversations share."""


def infer_dialogs(exchanges: Sequence[tuple[list[Message], str]]) -> list[str]:
    """A name for the conversation of each (context, reply): a digest of the context of its earliest reply.

    Replies to one context are one conversation, with all that continue them. A first reply joins the
    conversation that continues it only if there is just one.
    """
    digests = [_digests([*context, {"role": "assistant", "content": reply}]) for context, reply in exchanges]
    is_opening = [sum(turn["role"] == "user" for turn in context) <= _OPENING for context, _ in exchanges]
    later = [prefixes for prefixes, opening in zip(digests, is_opening, strict=True) if not opening]
    context_of = {prefixes[-1]: prefixes[-2] for prefixes in later}
    openings = {prefixes[-1]: prefixes[-2] for prefixes in digests if prefixes[-1] not in context_of}

    names, continued = {}, collections.defaultdict(set)
    for prefixes in later:
        name = names[prefixes[-2]] = next(context_of[prefix] for prefix in prefixes if prefix in context_of)
        for prefix in openings.keys() & prefixes:
            continued[openings[prefix]].add(name)
    names |= {context: found.pop() for context, found in continued.items() if len(found) == 1}
    # Replies that follow nothing have nothing in common.
    own = [prefixes[-2] if len(prefixes) > 2 else prefixes[-1] for prefixes in digests]
    return [names.get(prefixes[-2], alone).hex() for prefixes, alone in zip(digests, own, strict=True)]


def _digests(turns: list[Message]) -> list[bytes]:
    """Of each beginning of a conversation, from the empty one to the whole."""
    digests = [bytes(8)]
    for turn in turns:
        text = f"{turn['role']}:{comparable(turn['content'])}"
        digests.append(hashlib.blake2b(digests[-1] + text.encode(), digest_size=8).digest())
    return digests
