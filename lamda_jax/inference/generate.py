"""Decoding many sequences at once. They join as there is room, and leave the moment that they end."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from lamda_jax.inference.engine import Engine
from lamda_jax.inference.prefix_tree import EMPTY, Path, PrefixTree
from lamda_jax.inference.sampling import Likeliest, Sampling
from lamda_jax.inference.score import require_finite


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
    ended: list[Hypothesis] = dataclasses.field(default_factory=list, init=False)
    """Best first. Final once nothing is running."""

    @property
    def slots_to_come(self) -> int:
        return self.beams * (self.max_new_tokens - 1 - (len(self.running[0][0].tokens) if self.running else 0))

    def start(self, tree: PrefixTree) -> None:
        self.running = [(Hypothesis(), tree.extend(EMPTY, self.prompt))]
        tree.promised += self.slots_to_come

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
    """Yields the searches that each step advanced. They are taken from `searches` only as there is room."""
    tree, waiting, active = engine.tree, iter(searches), list[Search]()
    upcoming = next(waiting, None)
    try:
        while upcoming or active:
            rows = sum(search.beams for search in active)
            while upcoming and (not active or rows + upcoming.beams <= engine.full_batch):
                if lacking := tree.shortfall(upcoming.prompt, upcoming.slots_to_come):
                    if active:
                        break
                    engine.make_room(lacking)
                upcoming.start(tree)
                active.append(upcoming)
                rows, upcoming = rows + upcoming.beams, next(waiting, None)
            _step(engine, active)
            advanced, active = active, [search for search in active if search.running]
            yield advanced
    finally:
        for search in active:
            search.stop(tree)


def _step(engine: Engine, active: list[Search]) -> None:
    by_rule = collections.defaultdict(list)
    for search in active:
        by_rule[search.rule].append(search)
    for rule, searches in by_rule.items():
        beams = [
            (path[-1], (*search.draw, len(so_far.tokens))) for search in searches for so_far, path in search.running
        ]
        slots, draws = zip(*beams, strict=True)
        tokens, logprobs = engine.read(rule, slots, np.array(draws, np.uint32))
        require_finite(logprobs)
        choices = zip(tokens.tolist(), logprobs.tolist(), strict=True)
        for search in searches:
            search.advance(engine.tree, choices)
