"""One loss for a model that writes and judges."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from lamda_jax.data.batch import Batch
from lamda_jax.model.decoder import Decoder
from lamda_jax.training.objective import Objective, Terms, hidden_states


@dataclasses.dataclass(frozen=True)
class WritingAndChoosing(Objective):
    """Cross-entropy on text; and on a rating or a recipient, over its two marks alone, as it is read when in use."""

    ratings: tuple[int, ...]
    recipients: tuple[int, ...]
    choice_weight: float
    """The tokens of text that one choice counts as."""

    def denominators(self, batch: Batch) -> Terms:
        return self._with_loss({term: weights.sum() for term, weights in self._weights(batch).items()})

    def sums(self, model: Decoder, batch: Batch, state: Any = (), reference: Decoder | None = None) -> Terms:
        hidden, targets, weights = hidden_states(model, batch), batch["decoder_target_tokens"], self._weights(batch)
        sums = {"text": model.head.cross_entropy(hidden, targets, weights["text"])[0]}
        for term, marks in self._choices.items():
            logits = dataclasses.replace(model.head, table=model.head.table[jnp.array(marks)]).logits(hidden)
            surprise = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.where(targets == marks[1], 1, 0))
            sums[term] = (weights[term] * surprise).sum()
        return self._with_loss(sums)

    def coefficients(self, state: Any) -> dict[str, Any]:
        return {"loss": 1.0}

    @property
    def _choices(self) -> dict[str, tuple[int, ...]]:
        return {"ratings": self.ratings, "recipients": self.recipients}

    def _weights(self, batch: Batch) -> dict[str, Float[Array, "rows length"]]:
        targets, weights = batch["decoder_target_tokens"], batch["decoder_loss_weights"]
        chosen = {term: weights * jnp.isin(targets, jnp.array(marks)) for term, marks in self._choices.items()}
        return {"text": weights - sum(chosen.values()), **chosen}

    def _with_loss(self, terms: Terms) -> Terms:
        return terms | {"loss": terms["text"] + self.choice_weight * (terms["ratings"] + terms["recipients"])}
