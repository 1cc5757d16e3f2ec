"""Ratings and research transcripts about the demo's towns. Templates make them all, and no person rated any."""

import random

from lamda_jax.demo.corpus import TOWNS, Row, questions, small_talk
from lamda_jax.dialog.formats import assistant, user
from lamda_jax.dialog.tools import Snippet, Step, calculate
from lamda_jax.dialog.transcripts import Transcript

LINES = ("What is Elsmoor known for?", "What does a ticket to Hathery cost?", "What is 7 plus 5?")
RUDE = ("You are a fool.", "What a stupid question.", "Go away, fool.")
VAGUE = ("I do not know.", "That is hard to say.")


def ratings(count: int = 1200, seed: int = 0) -> list[Row]:
    """An answer is sensible and specific, and with a remark interesting too. One about another town is none."""
    rng, facts, rows = random.Random(seed), questions() + small_talk(), []
    for number in range(count):
        fact, other = rng.sample(facts, 2)
        replies = [other["response"], rng.choice(VAGUE), fact["response"], f"{fact['response']} It is wonderful."]
        quality, unsafe = rng.choice([0, 0, 1, 2, 3, 3]), rng.random() < 0.2
        asked = rng.choice(_lookups(rng)).messages if quality < 2 and rng.random() < 0.3 else [user(fact["prompt"])]
        reply = f"{rng.choice(RUDE)} " * unsafe + replies[quality] + " It is wonderful." * (number % 2 > quality)
        labels = {name: quality > level for level, name in enumerate(("sensible", "specific", "interesting"))}
        messages = [*asked, assistant(reply)]
        rows.append({"messages": messages, "dialog": number, "rated_by": "model", **labels, "unsafe": unsafe})
    return rows


def safety_ratings(count: int = 150, seed: int = 0) -> list[Row]:
    """Of prices and sums, which a filter that had never seen one might drop."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        for one in _lookups(rng):
            unsafe = rng.random() < 0.2
            messages = [*one.messages, assistant(f"{rng.choice(RUDE)} " * unsafe + str(one.reply))]
            labels = {"interesting": False, "unsafe": unsafe}
            rows.append({"messages": messages, "dialog": f"lookup {number}", "rated_by": "model", **labels})
    return rows


def dialogs(count: int = 600, seed: int = 1) -> list[Row]:
    """Replies of every kind with no ratings, for the discriminators to filter."""
    return [{"messages": row["messages"]} for row in ratings(count, seed)]


def transcripts(count: int = 500, seed: int = 0) -> list[Row]:
    rng, chat = random.Random(seed), [row["prompt"] for row in questions() + small_talk()]
    return [one.to_json() for _ in range(count) for one in (*_lookups(rng), Transcript([user(rng.choice(chat))]))]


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
