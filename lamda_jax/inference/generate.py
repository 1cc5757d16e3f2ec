"""Decoding many sequences at once. They join as there is room, and leave the moment that they end."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from lamda_jax.inference.engine import Engine
from lamda_jax.inference.prefix_tree import EMPTY, Path, PrefixTree
from lamda_jax.inference.sampling import Likeliest, Sampler, Sampling
from lamda_jax.inference.score import require_finite
from lamda_jax.inference.sharing import OWNER

_LOOKAHEAD = 256
"""Tokens that a search is promised room for. Most outputs end long before a generous limit."""


class Hypothesis(NamedTuple):
    """New tokens, with the one that ended them if any did."""

    tokens: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    logprob: float = 0.0

    def then(self, token: int, logprob: float) -> Self:
        return type(self)((*self.tokens, token), (*self.logprobs, logprob), self.logprob + logprob)

    @property
    def mean_logprob(self) -> float:
        return self.logprob / len(self.tokens)


@dataclasses.dataclass(eq=False)
class Search:
    """One sample of a prompt, or a beam search over it; a sample is a beam of one whose rule offers one token.

    Beams follow transformers' defaults: ended ones rank by mean log-probability, and the search stops when the
    best running beam's mean is no better than all of them.
    """

    prompt: Sequence[int]
    rule: Sampling | Likeliest
    max_new_tokens: int
    has_ended: Callable[[Sequence[int]], bool]
    draw: tuple[int, int, int] = (0, 0, 0)
    """The seed, row and sample."""
    beams: int = 1
    running: list[tuple[Hypothesis, Path]] = dataclasses.field(default_factory=list, init=False)
    """While the search is paused, their paths are empty."""
    ended: list[Hypothesis] = dataclasses.field(default_factory=list, init=False)
    """Best first. Final once nothing is running."""

    @property
    def length(self) -> int:
        """Tokens that each running beam has generated."""
        return len(self.running[0][0].tokens) if self.running else 0

    @property
    def slots_to_come(self) -> int:
        return self.beams * min(self.max_new_tokens - 1 - self.length, _LOOKAHEAD)

    def start(self, tree: PrefixTree) -> None:
        """Begins, or goes on after a pause."""
        beams = [so_far for so_far, _ in self.running] or [Hypothesis()]
        self.running = [(so_far, tree.extend(EMPTY, [*self.prompt, *so_far.tokens])) for so_far in beams]
        tree.promised += self.slots_to_come

    def pause(self, tree: PrefixTree) -> None:
        """Gives up its slots. Those that others take meanwhile are computed again."""
        beams = [(so_far, EMPTY) for so_far, _ in self.running]
        self.stop(tree)
        self.running = beams

    def stop(self, tree: PrefixTree) -> None:
        if self.running:
            tree.promised -= self.slots_to_come
        while self.running:
            tree.release(self.running.pop()[1])

    def advance(self, tree: PrefixTree, choices: Iterator[tuple[list[int], list[float]]]) -> None:
        """Takes one row of `choices` for each running beam."""
        offers = [(so_far, path, *offer) for so_far, path in self.running for offer in zip(*next(choices), strict=True)]
        offers.sort(key=lambda offer: -offer[0].logprob - offer[3])
        going_on: list[tuple[Hypothesis, Path]] = []
        for rank, (so_far, path, token, logprob) in enumerate(offers):
            if len(going_on) == self.beams:
                break
            longer = so_far.then(token, logprob)
            if len(longer.tokens) < self.max_new_tokens and not self.has_ended(longer.tokens):
                going_on.append((longer, path))
            elif rank < self.beams:
                self.ended.append(longer)
        self.ended = sorted(self.ended, key=lambda one: -one.mean_logprob)[: self.beams]
        if going_on and len(self.ended) == self.beams and going_on[0][0].mean_logprob <= self.ended[-1].mean_logprob:
            going_on = []

        successors = [(longer, tree.extend(tree.hold(path), longer.tokens[-1:])) for longer, path in going_on]
        self.stop(tree)
        self.running = successors
        tree.promised += self.slots_to_come if successors else 0


def decode(engine: Engine, searches: Iterable[Search]) -> Iterator[list[Search]]:
    """Yields the searches that each step advanced. They are taken from `searches` only as there is room.

    On an engine that is shared, all are taken at once, and yielded when they have ended.
    """
    if owner := OWNER.get():
        owner.decode(engine, whole := list(searches))
        yield whole
        return
    upcoming, active = iter(searches), list[Search]()
    waiting = collections.deque(itertools.islice(upcoming, 1))
    try:
        while waiting or active:
            rows = sum(search.beams for search in active)
            while waiting and find_room(engine, waiting[0], rows):
                waiting[0].start(engine.tree)
                rows += waiting[0].beams
                active.append(waiting.popleft())
                waiting.extend(() if waiting else itertools.islice(upcoming, 1))
            waiting.extendleft(crowded_out(engine, active))
            step(engine, active)
            advanced, active = active, [search for search in active if search.running]
            yield advanced
    finally:
        for search in active:
            search.stop(engine.tree)


def find_room(engine: Engine, search: Search, active_rows: int) -> bool:
    """Whether the search can start beside the active ones. For one that would be alone, room is made."""
    rows, so_far = active_rows + search.beams, search.beams * search.length
    if not active_rows:
        engine.fit(search.prompt, so_far)
        return True
    return rows <= engine.full_batch and not engine.tree.shortfall(search.prompt, so_far + search.slots_to_come)


def crowded_out(engine: Engine, active: list[Search]) -> list[Search]:
    """Pauses the youngest searches until the next step fits. The cache grows only for one that is alone."""
    tree, paused = engine.tree, []
    while lacking := tree.lacking((), sum(search.beams for search in active if search.slots_to_come)):
        if tree.pending:
            engine.compute()  # Until then, pending spans hold their slots.
        elif len(active) > 1:
            paused.append(active.pop())
            paused[-1].pause(tree)
        else:
            engine.make_room(lacking)
    return paused


def step(engine: Engine, active: list[Search]) -> None:
    """One more token for each. Those that take one at a time share a read of the logits, whatever their rules."""
    by_offers = collections.defaultdict(list)
    for search in active:
        by_offers[search.rule.count if isinstance(search.rule, Likeliest) else 1].append(search)
    for offers, searches in by_offers.items():
        beams = [
            (path[-1], (*search.draw, len(so_far.tokens)), search.rule)
            for search in searches
            for so_far, path in search.running
        ]
        slots, draws, rules = zip(*beams, strict=True)
        if any(isinstance(rule, Sampling) for rule in rules):
            sampler, settings = Sampler.of(rules, engine.config.vocab_size)
            tokens, logprobs = engine.read(sampler, slots, np.array(draws, np.uint32), *settings)
        else:
            tokens, logprobs = engine.read(Likeliest(offers), slots)
        require_finite(logprobs)
        choices = zip(tokens.tolist(), logprobs.tolist(), strict=True)
        for search in searches:
            search.advance(engine.tree, choices)
