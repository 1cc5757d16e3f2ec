"""Optimisers and schedules.

An optimiser's state does not hold the schedule, so a run can branch with another and keep the state.
"""

import dataclasses
import math
import re
from typing import Any, Literal

import jax
import optax

from lamda_jax.errors import InputError, suggestion
from lamda_jax.model.config import ModelConfig

_DECAYS = ("constant", "inverse_sqrt", "linear", "cosine")
_PEAKS = {"adafactor": 0.01, "adamw": 3e-4}  # Adafactor's rate is relative to each matrix's size.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule:
    """A linear warm-up to `peak`, then a decay. `linear` and `cosine` end at `final_share` of it."""

    peak: float | None = None
    """By default, what suits the optimiser."""
    warmup_steps: int = 0
    decay: Literal["constant", "inverse_sqrt", "linear", "cosine"] = "constant"
    decay_start: int | None = None
    """The rate holds until this step, or the end of the warm-up if that is later.

    By default `inverse_sqrt` holds for 10,000 steps, as in T5, and the others not at all.
    """
    final_share: float = 0.0

    def __post_init__(self) -> None:
        if self.decay not in _DECAYS:
            raise InputError(f"Unknown decay {self.decay!r}. {suggestion(self.decay, _DECAYS)}")
        if min(self.peak or 0, self.warmup_steps, self.decay_start or 0, self.final_share) < 0:
            raise InputError(f"{self} has a negative value.")

    def rate(self, step: int, train_steps: int) -> float:
        """For the update that follows `step` finished ones."""
        assert self.peak is not None
        usual = 10_000 if self.decay == "inverse_sqrt" else 0
        start = max(usual if self.decay_start is None else self.decay_start, self.warmup_steps)
        progress = min(max(step - start, 0) / max(train_steps - start, 1), 1)
        shares = {
            "constant": 1.0,
            "inverse_sqrt": math.sqrt(max(start, 1) / max(step, start, 1)),
            "linear": 1 - (1 - self.final_share) * progress,
            "cosine": 1 - (1 - self.final_share) * (1 - math.cos(math.pi * progress)) / 2,
        }
        return self.peak * shares[self.decay] * min((step + 1) / max(self.warmup_steps, 1), 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    name: Literal["adafactor", "adamw"] = "adafactor"
    schedule: Schedule = Schedule()
    weight_decay: float = 0.0
    """Times the learning rate, on matrices alone."""
    clip_norm: float | None = None
    """The largest global norm of a gradient. Adafactor also clips each matrix's update."""
    b1: float = 0.9
    b2: float = 0.999
    eps: float = 1e-8
    """`b1`, `b2` and `eps` are AdamW's."""
    trainable: str = ".*"
    """Parameters whose whole name matches are trained. The rest get no gradient and no state."""

    def __post_init__(self) -> None:
        if self.name not in _PEAKS:
            raise InputError(f"Unknown optimiser {self.name!r}. {suggestion(self.name, _PEAKS)}")
        if self.schedule.peak is None:
            object.__setattr__(self, "schedule", dataclasses.replace(self.schedule, peak=_PEAKS[self.name]))
        if self.clip_norm is not None and self.clip_norm <= 0:
            raise InputError(f"clip_norm must be above 0, or None for no clipping, not {self.clip_norm}.")
        if not (0 <= self.b1 < 1 and 0 <= self.b2 < 1):
            raise InputError(f"b1 and b2 must be from 0 to under 1, not {self.b1} and {self.b2}.")
        if self.eps <= 0 or self.weight_decay < 0:
            raise InputError(f"eps={self.eps} must be above 0, and weight_decay={self.weight_decay} 0 or more.")

    def transforms(self, config: ModelConfig) -> dict[str, optax.GradientTransformation]:
        """For each trained parameter, its update at a learning rate of 1."""
        parameters = config.parameters()
        try:
            names = [name for name in parameters if re.fullmatch(self.trainable, name)]
        except re.error as error:
            raise InputError(f"trainable={self.trainable!r} is not a regular expression: {error}") from None
        if not names:
            raise InputError(f"trainable={self.trainable!r} matches none of: {', '.join(parameters)}.")
        return {name: self._transform(parameters[name].axes) for name in names}

    def _transform(self, axes: tuple[str, ...]) -> optax.GradientTransformation:
        decay = self.weight_decay if "embed" in axes else 0.0
        if self.name == "adamw":
            return optax.adamw(1.0, self.b1, self.b2, self.eps, weight_decay=decay)
        adafactor = optax.adafactor(weight_decay_rate=decay or None)
        if axes[0] != "layers":
            return adafactor

        # Adafactor scales and clips by a leaf's RMS, which would couple the layers of a stack.
        def update(gradient: Any, state: Any, params: Any = None) -> Any:
            return jax.vmap(adafactor.update)(gradient, state, params)

        return optax.GradientTransformation(jax.vmap(adafactor.init), update)
