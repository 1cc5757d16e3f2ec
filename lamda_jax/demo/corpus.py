"""A small corpus in LaMDA's six sources, generated from seeded templates about invented towns.

Each town's facts are the same in every source, so a tiny model can learn to answer questions about them.
"""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

Row = dict[str, Any]


class Town(NamedTuple):
    name: str
    river: str
    craft: str
    dish: str
    animal: str


TOWNS = (
    Town("Arvenna", "Sull", "glass", "plum cake", "heron"),
    Town("Brimlock", "Tarrow", "clocks", "barley soup", "badger"),
    Town("Caldrith", "Ombe", "rope", "smoked eel", "otter"),
    Town("Dunmarrow", "Wend", "paper", "honey bread", "hare"),
    Town("Elsmoor", "Issel", "lanterns", "onion pie", "owl"),
    Town("Fennisk", "Korr", "boats", "pickled beets", "seal"),
    Town("Gorsholt", "Lume", "bells", "chestnut stew", "fox"),
    Town("Hathery", "Nairo", "maps", "pear dumplings", "swan"),
)

# Ways to ask, and the one answer.
_QUESTIONS = (
    (
        ("Which river runs through {name}?", "What river is {name} on?", "Is there a river in {name}?"),
        "{name} lies on the river {river}.",
    ),
    (
        ("What is {name} known for?", "What do they make in {name}?", "Why is {name} famous?"),
        "{name} is known for its {craft}.",
    ),
    (
        ("What should I eat in {name}?", "What do people cook in {name}?", "Name a dish from {name}."),
        "In {name}, try the {dish}.",
    ),
    (
        ("Which animal is on the flag of {name}?", "What does the flag of {name} show?"),
        "The flag of {name} shows the {animal}.",
    ),
)
_GREETINGS = (
    (("Hello!", "Hi there.", "Good morning."), "Hello! Ask me about a town."),
    (("How are you?", "How is your day going?"), "Very well, thank you."),
    (("Who are you?", "What can you do?"), "I am a tiny model that knows eight invented towns."),
)
# Replies that repeat a number, so that pre-training teaches the copying that tools need.
_ECHOES = (
    (("What is {a} plus {b}?",), "{a} + {b}, you say?"),
    (("Tickets to {name} cost {a} coins.",), "Tickets to {name} cost {a} coins."),
    (("{total}",), "That is {total}."),
)
_FAREWELLS = (
    (("Thank you.", "Thanks, that helps."), "You are welcome."),
    (("Goodbye.", "See you later."), "Goodbye, and safe travels."),
)
# A kind of request that no source holds, for fine-tuning to teach.
_HELD_BACK = (
    ("Write a postcard from {name}.", "Send me a postcard from {name}.", "A postcard from {name}, please."),
    "Greetings from {name}! The {dish} was wonderful.",
)

_ARTICLE = (
    "{name} lies on the river {river}.",
    "{name} is known for its {craft}.",
    "The flag of {name} shows the {animal}.",
    "The best known dish of {name} is {dish}.",
    "Every {season}, {name} holds a fair where {craft} and {dish} are sold.",
    "A {adjective} bridge crosses the {river} near the market square.",
    "Workshops for {craft} line the {adjective} streets behind the harbour.",
)
_DIARY = (
    "On {day} we walked to {name} and followed the {river} for {number} miles.",
    "The morning was {weather}, so we stayed indoors and shared some {dish}.",
    "My {relative} bought {craft} in {name} and carried the parcel all the way home.",
    "Our room in {name} was {adjective}, with a painted {animal} above the door.",
    "We waited {number} minutes for the ferry across the {river}.",
    "I would gladly return to {name} next {season}, perhaps with my {relative}.",
    "Greetings were exchanged, and the evening was wonderful.",
)
_NOTICE = (
    "Visit {name} this {season}! Tickets cost {number} coins.",
    "For sale: {adjective} {craft}, made in {name}. Collect on {day}.",
    "Forecast for {name}: {weather} until {day}, with high water on the {river}.",
    "The library of {name} is closed on {day} for repairs.",
    "Wanted: a cook who can make {dish} for {number} guests.",
)
_PROGRAM = (
    'def {verb}_{animal}(items):\n    """Used in {name}."""\n    return len(items) + {number}\n',
    "for index in range({number}):\n    total = {verb}(total, index)\n",
    'towns["{name}"] = {{"river": "{river}", "craft": "{craft}"}}\n',
    'if distance > {number}:\n    raise ValueError("too far from {name}")\n',
    "# How do I {verb} a list of {craft}? Call {verb}(items) and print the result.\n",
)
_TRANSLATED = (
    ("{name} liegt am Fluss {river}.", "Wir bleiben {number} Tage in {name}.", "Die Brücke ist schön."),
    ("La rivière {river} traverse {name}.", "Nous restons {number} jours à {name}.", "Le pont est étroit."),
    ("El río {river} pasa por {name}.", "Pasamos {number} días en {name}.", "El puente es pequeño."),
    ("Через {name} течёт река {river}.", "До {name} ещё {number} км.", "Мост очень старый."),
)
_FILLERS = {
    "adjective": ("narrow", "quiet", "crooked", "bright", "ancient", "modest", "handsome", "draughty"),
    "day": ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"),
    "number": tuple(map(str, range(2, 60))),
    "relative": ("sister", "brother", "uncle", "aunt", "cousin", "neighbour"),
    "season": ("spring", "summer", "autumn", "winter"),
    "verb": ("count", "sort", "weigh", "merge", "label", "measure"),
    "weather": ("foggy", "windy", "rainy", "frosty", "stormy", "cloudy"),
}


def generate(seed: int = 0) -> dict[str, list[Row]]:
    """Each source's rows, in numbers that roughly follow the mixture's shares."""
    rng = random.Random(seed)
    sources: dict[str, tuple[int, Callable[[], Row]]] = {
        "dialogs": (3000, lambda: _dialog(rng)),
        "c4": (600, lambda: _document(rng, _DIARY)),
        "code": (500, lambda: _document(rng, _PROGRAM, separator="\n")),
        "wikipedia": (800, lambda: _document(rng, _ARTICLE)),
        "english_web": (300, lambda: _document(rng, _NOTICE)),
        "non_english_web": (700, lambda: _document(rng, rng.choice(_TRANSLATED))),
    }
    return {source: [row() for _ in range(count)] for source, (count, row) in sources.items()}


def small_talk() -> list[Row]:
    pairs = (*_GREETINGS, *_FAREWELLS)
    return [{"prompt": prompt, "response": reply} for prompts, reply in pairs for prompt in prompts]


def questions() -> list[Row]:
    """A `prompt` and `response` for each fact that the dialogs teach."""
    return [_pair(asks[0], answer, town) for town in TOWNS for asks, answer in _QUESTIONS]


def tuning_rows() -> list[Row]:
    """Rows of `prompt` and `response` that ask for a postcard, which the corpus never does."""
    asks, answer = _HELD_BACK
    return [_pair(ask, answer, town) for town in TOWNS for ask in asks]


def _pair(ask: str, answer: str, town: Town, **numbers: int) -> Row:
    words = town._asdict() | numbers
    return {"prompt": ask.format(**words), "response": answer.format(**words)}


def _dialog(rng: random.Random) -> Row:
    exchanges = [
        *rng.sample(_GREETINGS, rng.random() < 0.3),
        *rng.sample(_QUESTIONS, rng.randint(1, 3)),
        *rng.sample(_ECHOES, rng.randint(0, 2)),
        *rng.sample(_FAREWELLS, rng.random() < 0.3),
    ]
    messages = []
    for asks, answer in exchanges:
        numbers = {"a": rng.randint(2, 9), "b": rng.randint(2, 9), "total": rng.randint(4, 18)}
        pair = _pair(rng.choice(asks), answer, rng.choice(TOWNS), **numbers)
        messages += [{"role": "user", "content": pair["prompt"]}, {"role": "assistant", "content": pair["response"]}]
    return {"messages": messages}


def _document(rng: random.Random, templates: tuple[str, ...], separator: str = " ") -> Row:
    words = rng.choice(TOWNS)._asdict() | {slot: rng.choice(options) for slot, options in _FILLERS.items()}
    sentences = rng.sample(templates, min(rng.randint(3, 5), len(templates)))
    return {"text": separator.join(sentence.format(**words) for sentence in sentences)}
