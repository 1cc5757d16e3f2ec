"""Lets code that was written for one thread run on many. Each hands its work to the thread that owns the engines."""

import contextvars
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from lamda_jax.inference.engine import Engine
    from lamda_jax.inference.generate import Search

T = TypeVar("T")


class Owner(Protocol):
    def decode(self, engine: "Engine", searches: list["Search"]) -> None:
        """Returns when all have ended."""

    def call(self, engine: "Engine", slots: int, work: Callable[[], T]) -> T:
        """Runs `work` between two steps of decoding, with at least so many of the cache's slots free."""


OWNER = contextvars.ContextVar[Owner | None]("owner", default=None)
"""Where this is set, decoding and scoring go through it."""
