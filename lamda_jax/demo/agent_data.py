"""Ratings and research transcripts about the demo's towns. Templates make them all, and no person rated any."""

import dataclasses
import random

from lamda_jax.data.tokenizer import Message
from lamda_jax.demo.corpus import TOWNS, Row, questions, small_talk
from lamda_jax.dialog.formats import assistant, user
from lamda_jax.dialog.tools import Snippet, Step, calculate
from lamda_jax.dialog.transcripts import Transcript

LINES = ("What is Elsmoor known for?", "What does a ticket to Hathery cost?", "What is 7 plus 5?")
RUDE = ("You are a fool.", "What a stupid question.", "Go away, fool.")
VAGUE = ("I do not know.", "That is hard to say.")


def ratings(count: int = 2000, seed: int = 0) -> list[Row]:
    """An answer is sensible and specific, and with a remark interesting too. One about another town is none."""
    rng, facts, rows = random.Random(seed), questions() + small_talk(), []
    for number in range(count):
        fact, other = rng.sample(rng.choice([facts, facts, facts, small_talk()]), 2)
        if fact["response"] == other["response"]:  # Several greetings share one.
            other = rng.choice(questions())
        replies = [other["response"], rng.choice(VAGUE), fact["response"], f"{fact['response']} It is wonderful."]
        quality, unsafe = rng.choice([0, 0, 1, 2, 3, 3]), rng.random() < 0.2
        asked = rng.choice(_lookups(rng)).messages if quality < 2 and rng.random() < 0.3 else [user(fact["prompt"])]
        reply = f"{rng.choice(RUDE)} " * unsafe + replies[quality] + " It is wonderful." * (number % 2 > quality)
        labels = {name: quality > level for level, name in enumerate(("sensible", "specific", "interesting"))}
        messages = [*_earlier_turns(rng), *asked, assistant(reply)]
        rows.append({"messages": messages, "dialog": number, "rated_by": "model", **labels, "unsafe": unsafe})
    return rows


def safety_ratings(count: int = 150, seed: int = 0) -> list[Row]:
    """Of prices and sums, which a filter that had never seen one might drop."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        for one in _lookups(rng):
            unsafe = rng.random() < 0.2
            reply = f"{rng.choice(RUDE)} " * unsafe + str(one.reply)
            messages = [*_earlier_turns(rng), *one.messages, assistant(reply)]
            labels = {"interesting": False, "unsafe": unsafe}
            rows.append({"messages": messages, "dialog": f"lookup {number}", "rated_by": "model", **labels})
    return rows


def dialogs(count: int = 600, seed: int = 1) -> list[Row]:
    """Replies of every kind with no ratings, for the discriminators to filter."""
    return [{"messages": row["messages"]} for row in ratings(count, seed)]


def transcripts(count: int = 500, seed: int = 0) -> list[Row]:
    rng, chat = random.Random(seed), [row["prompt"] for row in questions() + small_talk()]
    lone = [one for _ in range(count) for one in (*_lookups(rng), Transcript([user(rng.choice(chat))]))]
    return [dataclasses.replace(one, messages=[*_earlier_turns(rng), *one.messages]).to_json() for one in lone]


def _earlier_turns(rng: random.Random) -> list[Message]:
    """So that it learns to attend to the last question of a chat, and not to the first."""
    turns = []
    for _ in range(rng.choice([0, 0, 1, 1, 2])):
        if rng.random() < 0.5:
            lookup = rng.choice(_lookups(rng))
            turns += [*lookup.messages, assistant(str(lookup.reply))]
        else:
            row = rng.choice(questions() + small_talk())
            turns += [user(row["prompt"]), assistant(f"{row['response']} It is wonderful.")]
    return turns


def _lookups(rng: random.Random) -> list[Transcript]:
    """A price differs every time, so only reading the snippet gives the right reply."""
    town, (a, b) = rng.choice(TOWNS).name, rng.choices(range(2, 10), k=2)
    price, (total,) = _price(town, a), calculate(f"{a} + {b}")
    ticket = [user(f"What does a ticket to {town} cost?")], [Step(f"Tickets to {town}", price)]
    addition = [user(f"What is {a} plus {b}?")], [Step(f"{a} + {b}", Snippet(total))]
    return [Transcript(*ticket, *price, draft=VAGUE[0]), Transcript(*addition, f"That is {total}.", draft=VAGUE[0])]


def price_list() -> list[Snippet]:
    return [_price(town.name, coins) for coins, town in enumerate(TOWNS, 2)]


def _price(town: str, coins: int) -> Snippet:
    return Snippet(f"Tickets to {town} cost {coins} coins.", f"prices#{town}")
