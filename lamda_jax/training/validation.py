"""Likelihood on held-out rows."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from lamda_jax import hosts
from lamda_jax.data.batch import Batch
from lamda_jax.model.decoder import Weights
from lamda_jax.model.sharding import sharding
from lamda_jax.training.objective import NextToken
from lamda_jax.training.step import Learner

logger = logging.getLogger(__name__)


class Validation:
    """A set is its rows and the UTF-8 bytes of their scored text. Every row counts once, on any mesh."""

    def __init__(self, learner: Learner, sets: Mapping[str, tuple[Batch, int]], batch_size: int):
        def summed_nll(weights: Weights, batch: Batch) -> jax.Array:
            return NextToken().sums(learner.decoder(weights), batch)["cross_entropy"]

        self._summed_nll = jax.jit(summed_nll, out_shardings=sharding(learner.execution.mesh))
        self._sets = {name: one for name, one in sets.items() if one[0]["decoder_loss_weights"].any()}
        self._rows = batch_size // learner.microbatches
        self._layout = sharding(learner.execution.mesh, "rows")

    def __call__(self, step: int, weights: Weights) -> dict[str, float]:
        metrics, shown = dict[str, float](), []
        for name, (rows, size) in self._sets.items():
            starts = range(0, len(rows["decoder_loss_weights"]), self._rows)
            nll = math.fsum(hosts.fetch([self._summed_nll(weights, self._batch(rows, start)) for start in starts]))
            loss = nll / float(rows["decoder_loss_weights"].sum())
            values = {
                "loss": loss,
                "perplexity": math.exp(min(loss, 700)),
                "bits_per_byte": nll / math.log(2) / max(size, 1),
            }
            metrics |= {f"validation/{name}/{key}": value for key, value in values.items()}
            shown.append(f"{name} {values['perplexity']:,.1f} ({values['bits_per_byte']:.3f})")
        if shown:
            logger.info(f"Step {step}, validation perplexity (bits per byte): {', '.join(shown)}")
        return metrics

    def _batch(self, rows: Batch, start: int) -> Any:
        """Rows of padding fill the last batch, so that every host makes the same calls."""
        own = hosts.own_rows(self._layout, self._rows)

        def take(x: np.ndarray) -> np.ndarray:
            part = x[start : start + self._rows]
            return np.pad(part, [(0, self._rows - len(part)), (0, 0)])[own]

        return hosts.from_rows(jax.tree.map(take, rows), self._layout, self._rows)
