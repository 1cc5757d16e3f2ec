"""The loop of the paper's Algorithm 1: learn from the pool's pairs, explore with the corrector, and repeat."""

import dataclasses
import functools
import logging
import math

from lamda_jax.correction.batches import PairBatches
from lamda_jax.correction.format import CorrectorFormat
from lamda_jax.correction.pairs import Pairing, PairSampler
from lamda_jax.correction.pool import Pool, Tabulator
from lamda_jax.correction.pool_log import PoolLog
from lamda_jax.correction.pooling import Pooling
from lamda_jax.correction.similarity import Embedder
from lamda_jax.correction.trajectories import SelfCorrection
from lamda_jax.correction.validation import validate
from lamda_jax.model.decoder import Weights
from lamda_jax.training.loop import Trainer
from lamda_jax.training.run import Run

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rounds:
    """They start from a filled pool. The settings are `Correction`'s."""

    run: Run
    count: int
    epochs: float
    log: PoolLog
    pooling: Pooling
    pairing: Pairing
    embedder: Embedder | None
    format: CorrectorFormat
    unchanged: float

    @functools.cached_property
    def steps(self) -> int:
        """Of all rounds, by the first pool."""
        run, pool = self.run, self.log.pool
        drafts = sum(map(pool.improvable, range(len(pool.inputs)))) or len(pool)
        a_step = run.batch_size * run.sequence_length / self._batches(0).require_room()
        steps = run.train_steps or max(math.ceil(self.epochs * drafts / a_step), self.count)
        logger.info(
            f"The pool has {len(pool):,} outputs. {steps:,} step(s) will draw about {steps * a_step:,.0f} pairs."
        )
        return steps

    @property
    def steps_in_one(self) -> int:
        return math.ceil(self.steps / self.count)

    def learn(self, trainer: Trainer, system: SelfCorrection, validation: Pool) -> None:
        """Goes on from the trainer's step. The corrector in `system` is given the trainer's weights as they change."""
        trainer.evaluate = functools.partial(self._end_round, system, validation)
        for round, first in enumerate(range(0, self.steps, self.steps_in_one)):
            if round and self.pooling.exploration and trainer.step == first:
                system.corrector.model.engine.set_weights(trainer.state.weights)
                self.pooling.explore(self.log, system.corrector, round, self.run.seed)
            elif round:  # The corrector has moved on, so only what it wrote then is taken.
                self.log.collect(round)
            if trainer.step < (until := min(first + self.steps_in_one, self.steps)):
                self.log.write_snapshot()
                trainer.advance(self._batches(first), until)

    def _end_round(self, system: SelfCorrection, validation: Pool, step: int, weights: Weights) -> dict[str, float]:
        system.corrector.model.engine.set_weights(weights)
        pool, values = self.log.pool, validate(system, validation)
        round, rounds = (math.ceil(end / self.steps_in_one) for end in (step, self.steps))
        paired = len(pool.with_pairs(self.pairing.by_value))
        measured = " Validation value {:.3f} -> {:.3f}.".format(*values.values()) if values else ""
        logger.info(
            f"Round {round} of {rounds}: {len(pool):,} outputs in the pool, "
            f"and {paired:,} of {len(pool.inputs):,} inputs have a pair.{measured}"
        )
        return {"round": round, "pool/outputs": len(pool), "pool/inputs_with_pair": paired, **values}

    def _batches(self, first_step: int) -> PairBatches:
        pool = self.log.pool
        table = self._tabulator.table(pool.with_pairs(self.pairing.by_value))
        sampler = PairSampler(table, self.pairing, self.run.execution)
        return PairBatches(self.run, first_step, self.log.task, self.format, pool, sampler, self.unchanged)

    @functools.cached_property
    def _tabulator(self) -> Tabulator:
        return Tabulator(self.log.pool, self.embedder, self.run.execution.mesh)
