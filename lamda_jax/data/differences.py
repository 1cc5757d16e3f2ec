"""Saying why a run or a token store is not the one that was asked for."""

from collections.abc import Iterator, Mapping
from typing import Any


def differences(was: Any, now: Any, name: str = "") -> Iterator[str]:
    """Each place where two JSON values differ, in words."""
    if isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        was, now = dict(enumerate(was)), dict(enumerate(now))
    if isinstance(was, Mapping) and isinstance(now, Mapping):
        for key in dict.fromkeys([*was, *now]):
            yield from differences(was.get(key), now.get(key), f"{name}.{key}" if name else key)
    elif was != now:
        yield f"{name} was {was!r} and is now {now!r}"
