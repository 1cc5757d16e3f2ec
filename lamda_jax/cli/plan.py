"""`lamda plan`."""

import argparse
import logging
from collections.abc import Iterator
from typing import Any

from lamda_jax.cli.devices import leave_accelerators_free
from lamda_jax.cli.output import emit
from lamda_jax.configuration import configure_plan
from lamda_jax.training.planning import plan as planning

_KINDS = {"weights": "exact", "optimizer": "exact"}

logger = logging.getLogger(__name__)


def plan(options: argparse.Namespace) -> None:
    leave_accelerators_free()
    found = planning.plan(*configure_plan(options.gin_file, options.bindings), compile=options.compile).to_json()
    emit(options, found, "\n".join([*_setting(found), "", *_memory(found), "", *_time(found)]))
    if found["utilisation"] > found["highest_utilisation"]:
        logger.warning("These settings cannot reach the assumed utilisation, so the run will take longer than this.")


def _setting(plan: dict[str, Any]) -> Iterator[str]:
    mesh = " x ".join(f"{axis} {size}" for axis, size in plan["mesh"].items())
    yield f"{plan['parameters']:,} parameters on {_chips(plan)}"
    yield f"Mesh {mesh}; {plan['microbatches']} microbatch(es); remat {plan['remat']}; {plan['dtype']}"


def _chips(plan: dict[str, Any]) -> str:
    slices = f"{plan['slices']} x " if plan["slices"] > 1 else ""
    rented = f" ({slices}{plan['accelerator_type']})" if plan["accelerator_type"] else ""
    return f"{plan['chips']:,} {plan['chip']} chip(s){rented}"


def _memory(plan: dict[str, Any]) -> Iterator[str]:
    notes = _KINDS | {"headroom": f"{plan['headroom']:.0%} of the estimates", "total": f"of {_size(plan['capacity'])}"}
    yield "On each chip"
    for kind, size in plan["bytes_per_chip"].items():
        yield f"  {kind:<12}{_size(size):>12}  {notes.get(kind, 'estimated')}"
    if compiled := plan["compiled"]:
        yield f"The TPU compiler: {compiled['refusal'] or _size(compiled['total'])}"
    if plan["fits"]:
        yield "It fits."
    elif other := plan["alternative"]:
        yield f"It does not fit. On {_chips(other)}, this would take {_size(other['bytes_per_chip']['total'])}:"
        yield f"  {planning.as_flags(other['bindings'])}"
    else:
        yield "It does not fit, on any mesh or number of these chips. Lower SEQUENCE_LENGTH, or take a larger chip."


def _time(plan: dict[str, Any]) -> Iterator[str]:
    sent = ", ".join(f"{_size(size)} along {axis}" for axis, size in plan["sent_per_chip"].items() if size)
    yield f"A step has {plan['tokens_per_step']:,} tokens and {plan['flops_per_step']:.3g} FLOPs."
    if sent:
        yield f"Each chip sends {sent}, which takes {plan['sending_seconds']:.3g} s or more."
    yield f"At an assumed utilisation of {plan['utilisation']:.0%} (at most {plan['highest_utilisation']:.0%} here):"
    rate = f"{plan['chip_hours_per_billion_tokens']:,.2f} chip-hours for a billion tokens"
    yield f"  {plan['step_seconds']:.3g} s a step; {rate}"
    if plan["steps"]:
        whole = f"{plan['flops']:.3g} FLOPs, {plan['hours']:,.2f} hours, {plan['chip_hours']:,.1f} chip-hours"
        yield f"  {plan['steps']:,} steps: {whole}"


def _size(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB" if size >= 2**27 else f"{size / 2**20:,.2f} MiB"
