"""Arithmetic in words, with the query that a calculator needs."""

import random
from collections.abc import Iterator, Mapping, Sequence

WORDINGS = {
    "{a} + {b}": (
        "what is {a} plus {b}",
        "what's {a} + {b}",
        "add {a} and {b}",
        "add {b} to {a}",
        "what is the sum of {a} and {b}",
        "how much is {a} and {b} together",
        "give me the total of {a} and {b}",
        "what do I get if I increase {a} by {b}",
        "what number is {b} more than {a}",
        "I had {a} {things} and got {b} more. How many do I have now",
        "there are {a} {things} here and {b} there. How many is that in all",
        "combine {a} with {b}",
    ),
    "{a} - {b}": (
        "what is {a} minus {b}",
        "what's {a} - {b}",
        "subtract {b} from {a}",
        "take {b} away from {a}",
        "what is the difference between {a} and {b}",
        "what do I get if I decrease {a} by {b}",
        "what number is {b} less than {a}",
        "how much bigger is {a} than {b}",
        "I had {a} {things} and lost {b}. How many are left",
        "of {a} {things}, {b} were sold. How many remain",
        "reduce {a} by {b}",
        "remove {b} from {a}",
    ),
    "{a} * {b}": (
        "what is {a} times {b}",
        "what's {a} * {b}",
        "how much is {a} x {b}",
        "multiply {a} by {b}",
        "what is the product of {a} and {b}",
        "what is {a} multiplied by {b}",
        "I have {a} boxes with {b} {things} each. How many is that",
        "{a} {things} cost {b} dollars each. What is the total",
        "how much is {a} lots of {b}",
    ),
    "{a} / {b}": (
        "what is {a} divided by {b}",
        "what's {a} / {b}",
        "divide {a} by {b}",
        "what is {a} over {b}",
        "what is the quotient of {a} and {b}",
        "how many times does {b} go into {a}",
        "split {a} into {b} equal parts",
        "{a} {things} are shared among {b} people. How many does each get",
        "how many groups of {b} are in {a}",
    ),
    "{b}% of {a}": ("what is {b}% of {a}", "find {b} percent of {a}", "how much is a {b}% tip on {a}"),
    "{b} ^ 2": ("what is {b} squared", "what is the square of {b}"),
}
_OPENINGS = (
    "",
    "",
    "",
    "Quick question: ",
    "Hey, ",
    "Please tell me, ",
    "I need some help. ",
    "Could you work this out: ",
)
_THINGS = ("apples", "books", "coins", "tickets", "stamps", "chairs", "points", "bottles")


def word_problems(
    count: int, rng: random.Random, wordings: Mapping[str, Sequence[str]] = WORDINGS
) -> Iterator[tuple[str, str]]:
    """Questions and their queries. Every wording is used before any is repeated."""
    forms = [(wording, query) for query, own in wordings.items() for wording in own]
    rng.shuffle(forms)
    for index in range(count):
        wording, query = forms[index % len(forms)]
        a, b = sorted((rng.randint(2, 10 ** rng.randint(1, 4)) for _ in range(2)), reverse=True)
        if "/" in query:
            a, b = rng.randint(2, 99) * (b := b % 98 + 2), b
        elif "%" in query:
            b = b % 99 + 1
        opening, text = rng.choice(_OPENINGS), wording.format(a=a, b=b, things=rng.choice(_THINGS))
        text = opening + (text if opening.endswith((": ", ", ")) else text[0].upper() + text[1:])
        end = "?" if any(word in wording.lower() for word in ("what", "how")) else "."
        yield text + rng.choice((end, end, "")), query.format(a=a, b=b)
