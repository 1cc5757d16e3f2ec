"""What a run minimises."""

import abc
import dataclasses
from typing import Any

import jax
from jaxtyping import Array, Float

from lamda_jax.data.batch import Batch
from lamda_jax.model.decoder import Decoder, Weights

Terms = dict[str, Float[Array, ""]]


class Objective(abc.ABC):
    """Named terms, each a sum over a denominator that the batch alone gives.

    The trainer adds sums over microbatches and devices and divides once, so neither changes the result.
    """

    combines_gradients = False
    """Whether to take each term's gradient apart and call `combine`, which costs a backward pass for each."""

    @abc.abstractmethod
    def denominators(self, batch: Any) -> Terms: ...

    @abc.abstractmethod
    def sums(self, model: Decoder, batch: Any, state: Any, reference: Decoder | None) -> Terms: ...

    @abc.abstractmethod
    def coefficients(self, state: Any) -> dict[str, Any]:
        """Each term's weight in the loss. A term that is left out is only reported."""

    def initial_state(self) -> Any:
        """A tree of arrays that is kept from step to step, and in checkpoints."""
        return ()

    def next_state(self, state: Any, means: Terms) -> Any:
        return state

    def combine(self, gradients: dict[str, Weights], state: Any) -> Weights:
        """The gradient to follow, from that of each weighted term."""
        return jax.tree.map(lambda *terms: sum(terms), *gradients.values())


@dataclasses.dataclass(frozen=True)
class NextToken(Objective):
    """Cross-entropy on the tokens that the batch weights."""

    z_loss: float = 0.0

    def denominators(self, batch: Batch) -> Terms:
        return dict.fromkeys(("loss", "cross_entropy"), batch["decoder_loss_weights"].sum())

    def sums(self, model: Decoder, batch: Batch, state: Any = (), reference: Decoder | None = None) -> Terms:
        targets, weights = batch["decoder_target_tokens"], batch["decoder_loss_weights"]
        loss, nll = model.head.cross_entropy(hidden_states(model, batch), targets, weights, self.z_loss)
        return {"loss": loss, "cross_entropy": nll}

    def coefficients(self, state: Any) -> dict[str, Any]:
        return {"loss": 1.0}


def hidden_states(model: Decoder, batch: Batch, depth: int | None = None) -> Float[Array, "rows length d_model"]:
    return model(batch["decoder_input_tokens"], batch["decoder_segment_ids"], batch["decoder_positions"], depth)
