"""On many hosts, the first takes the requests, and the others repeat its engines' work on their devices."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax

from lamda_jax import hosts
from lamda_jax.inference.engine import Engine


@contextlib.contextmanager
def leading(engines: Sequence[Engine]) -> Iterator[None]:
    for number, engine in enumerate(engines if jax.process_count() > 1 else ()):
        engine.relay = functools.partial(_tell, number)
    try:
        yield
    finally:
        for engine in engines:
            engine.relay = None
        hosts.on_leader(lambda: None)


def follow(engines: Sequence[Engine]) -> None:
    """Until the first host stops."""
    while told := hosts.on_leader(_nothing):
        number, method, arguments = told
        getattr(engines[number], method)(*arguments)


def _tell(*call: Any) -> None:
    hosts.on_leader(lambda: call)


def _nothing() -> Any:
    """Never called, since this host is not the first."""
