"""What the trainer reads."""

from collections.abc import Sequence
from typing import Any, Protocol, TypedDict

from jaxtyping import Float, Int

Rows = Any
"""A NumPy array on the host, and a JAX array in a step."""


class Batch(TypedDict):
    """Packed rows under T5X's names. Segments are contiguous and numbered from 1; padding is segment 0."""

    decoder_input_tokens: Int[Rows, "rows length"]
    decoder_target_tokens: Int[Rows, "rows length"]
    decoder_loss_weights: Float[Rows, "rows length"]
    decoder_segment_ids: Int[Rows, "rows length"]
    decoder_positions: Int[Rows, "rows length"]


class BatchSource(Protocol):
    """A batch is a function of the step, so that any host can read its rows of any step directly."""

    @property
    def batch_size(self) -> int: ...

    def read(self, step: int, rows: Sequence[int]) -> Any:
        """Those rows of the batch for `step`, counted from 0: a `Batch`, or any tree of arrays with rows first."""
