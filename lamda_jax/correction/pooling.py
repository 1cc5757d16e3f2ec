"""Filling the pool with a generator's drafts, and exploring with the corrector."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lamda_jax.correction.corrector import Corrector, Draft
from lamda_jax.correction.generators.generator import Generator, Request
from lamda_jax.correction.model_generator import announce, replies, sampled
from lamda_jax.correction.pool import Pool
from lamda_jax.correction.pool_log import PoolLog, Sampled, shown
from lamda_jax.errors import InputError

MOST_SLOTS = 1024


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pooling:
    samples: int = 8
    """The paper's N: drafts for each input."""
    temperature: float = 1.0
    """Of drafts and of exploration."""
    top_k: int | None = None
    """Likewise. It keeps a high temperature's errors among those that the generator might really make."""
    ceiling: float | None = None
    """Values above this count as equal, so that no step goes to improving what is good enough."""
    slots: int = 32
    """The most outputs that an input keeps."""
    references: bool = False
    """Whether the data's own good outputs join the pool. The paper uses none."""
    exploration: bool = True
    explored_inputs: int | None = None
    """How many inputs have a draft corrected between two rounds. By default, all."""
    explored_samples: int = 2
    """Corrections of each such draft."""

    def __post_init__(self) -> None:
        for name, least in (("samples", 1), ("slots", 2), ("explored_samples", 1)):
            if not least <= (value := getattr(self, name)) <= MOST_SLOTS:
                raise InputError(f"Pooling.{name} must be from {least} to {MOST_SLOTS:,}, not {value}.")
        if not 0 < self.temperature < math.inf:
            raise InputError(f"Pooling.temperature must be above 0, or drafts cannot differ, not {self.temperature}.")
        if self.explored_inputs is not None and self.explored_inputs < 1:
            raise InputError("Pooling.explored_inputs must be 1 or more. Pooling.exploration=False explores none.")
        if self.top_k is not None and self.top_k < 2:
            raise InputError(f"Pooling.top_k must be 2 or more, or drafts cannot differ, not {self.top_k}.")
        if self.ceiling is not None and not math.isfinite(self.ceiling):
            raise InputError(f"Pooling.ceiling must be a finite number or None, not {self.ceiling}.")

    @property
    def sampling(self) -> dict[str, Any]:
        """Fields of `Decoding`."""
        return {"temperature": self.temperature} | ({"top_k": self.top_k} if self.top_k else {})

    def fill(self, log: PoolLog, generator: Generator, seed: int) -> None:
        decoding = sampled(log.task.decoding, self.sampling, seed)
        collect_drafts(log, generator, self.samples, decoding, self.references)

    def explore(self, log: PoolLog, corrector: Corrector, round: int, seed: int) -> None:
        """Corrects one output of each chosen input, drawn from those that are below the target."""
        pool, target = log.pool, math.inf if log.task.target is None else log.task.target
        random, chosen = np.random.default_rng([seed, round]), dict[int, Draft]()
        for x in random.permutation(len(pool.inputs)).tolist():
            short = [one for one in pool.outputs[x] if one.value < target]
            if short and len(chosen) != self.explored_inputs:
                one = short[random.integers(len(short))]
                chosen[x] = Draft(pool.inputs[x].prompt, one.output, one.feedback, round * MOST_SLOTS)
        decoding = sampled(log.task.decoding, self.sampling, seed)

        def sample(asked: Mapping[int, int]) -> Iterator[Sampled]:
            left = [x for x in chosen if x not in asked]
            found = corrector.rewrite([chosen[x] for x in left], decoding, self.explored_samples)
            corrections = (Sampled(left[one.request], len(one.texts), one.texts, "corrector") for one in found)
            return shown(corrections, "Exploring", len(left))

        log.collect(round, sample)


def collect_drafts(
    log: PoolLog, generator: Generator, samples: int, decoding: Mapping[str, Any], references: bool = False
) -> None:
    """Round 0. An input that already has some of its samples is asked only for the rest."""
    pool = log.pool

    def sample(asked: Mapping[int, int]) -> Iterator[Sampled]:
        had = {x: asked.get(x, 0) for x in range(len(pool.inputs))}
        left = [x for x, count in had.items() if count < samples]
        requests = [Request(pool.inputs[x].prompt, samples - had[x], had[x], log.task.continues) for x in left]
        if not asked:
            announce(generator, requests, decoding)
        found = replies(generator, requests, decoding)
        drafts = (Sampled(left[one.request], len(one.texts), one.texts, "generator") for one in found if one.texts)
        return shown(drafts, "Drafting", len(left))

    def given(asked: Mapping[int, int]) -> Iterator[Sampled]:
        for x, one in enumerate(pool.inputs):
            if new := [text for text in one.references if not pool.has_seen(x, text)]:
                yield Sampled(x, 0, new, "reference")

    log.collect(0, sample, *[given] * references)


def require_pairs(pool: Pool, by_value: bool) -> list[int]:
    """The inputs that have a pair. If none has, says why and what to change."""
    if paired := pool.with_pairs(by_value):
        return paired
    inputs = len(pool.inputs)
    values = {rank for x in range(inputs) for rank in pool.ranks(x)}
    more = "raise SAMPLES (with Pooling.temperature, if you like), which adds to the drafts that are kept"
    if not values:
        cause = "The generator gave no draft for any input"
    elif max(map(len, pool.outputs)) == 1:
        cause = f"No input has two different drafts. Give each more drafts in the file, or {more}"
    else:
        same = f"every output has the value {min(values):g}" if len(values) == 1 else "each input's have one value"
        cause = (
            f"Of {len(pool):,} outputs for {inputs:,} inputs, {same}. If that is the best value, the generator needs "
            f"no corrector on these inputs. Otherwise {more}; add good outputs with Pooling.references=True; or, in a "
            "new MODEL_DIR, use a stronger generator or a value function that gives partial credit"
        )
    raise InputError(f"The pool has no pair of a worse and a better output to learn from. {cause}.")
