"""Metrics in words and cells, for a terminal or a page."""

import math
from collections.abc import Iterable, Mapping, Sequence

from lamda_jax.reporting import aligned, printable
from lamda_jax.statistics import Estimate

Table = Sequence[Sequence[str]]
"""The first row is the header."""


def shown(metrics: Iterable[str]) -> list[str]:
    return [name for name in metrics if name != "log10_forget_quality"]


def cell(estimates: Mapping[str, Estimate], name: str) -> str:
    if name not in estimates:
        return "-"
    if name != "forget_quality":
        return format(estimates[name], ".1f" if name == "privleak" else ".3f")
    one = estimates["log10_forget_quality"]
    return p_value(one.value) + ("" if math.isnan(one.low) else f" ({p_value(one.low)} to {p_value(one.high)})")


def p_value(log10: float) -> str:
    """From the logarithm, since a float ends at 1e-308."""
    if log10 > -300:
        return f"{10**log10:.3g}"
    return f"{10 ** (log10 % 1):.3g}e{math.floor(log10)}"


def absences(absent: Mapping[str, str]) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name in shown(absent):
        by_reason.setdefault(absent[name], []).append(name)
    return [f"Absent, as {reason}: {', '.join(names)}." for reason, names in by_reason.items()]


def as_text(table: Table, notes: Iterable[str] = ()) -> str:
    return "\n".join([*aligned(table), *map(printable, notes)])
