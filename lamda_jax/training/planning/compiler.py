"""Compiling the step ahead of time, for chips that are not there."""

import importlib.util
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from lamda_jax.data.batch import Batch
from lamda_jax.errors import InputError, RunError, first_line
from lamda_jax.model.sharding import sharding
from lamda_jax.training.planning.placement import Placement, learner_on


class Compiled(NamedTuple):
    """Bytes on each chip. A compiler that runs out of memory gives its `refusal` and no figures."""

    temporary: int | None = None
    total: int | None = None
    refusal: str | None = None


def lowered(on: Placement, devices: Sequence[Any]) -> jax.stages.Lowered:
    learner = learner_on(on.run.execution.mesh_shape.build(devices), on.config, on.run)
    shape, layout = (on.run.batch_size, on.run.sequence_length), sharding(learner.execution.mesh, "rows")
    batch = {
        name: jax.ShapeDtypeStruct(shape, "float32" if name.endswith("weights") else "int32", sharding=layout)
        for name in Batch.__annotations__
    }
    return learner.step.lower(learner.abstract_state, batch, learner.rate(0))


def bytes_of(step: jax.stages.Compiled) -> Compiled:
    used: Any = step.memory_analysis()
    held = used.argument_size_in_bytes + used.output_size_in_bytes - used.alias_size_in_bytes
    total = held + used.temp_size_in_bytes + used.generated_code_size_in_bytes
    return Compiled(used.temp_size_in_bytes, total)


def ask_compiler(on: Placement) -> Compiled:
    try:
        return bytes_of(lowered(on, _tpu_devices(on)).compile())
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in (cause := first_line(error)):
            raise RunError(f"The TPU compiler failed: {error}") from None
        return Compiled(refusal=cause)


def _has_libtpu() -> bool:
    return importlib.util.find_spec("libtpu") is not None


def _tpu_devices(on: Placement) -> list[Any]:
    chip, name = on.hardware.figures, on.hardware.chip
    if not chip.torus:
        raise InputError(f"--compile is for TPUs, and Hardware.chip is {name}.")
    if not _has_libtpu():
        raise InputError("--compile needs the TPU compiler, which runs on any x86 Linux: pip install 'lamda-jax[tpu]'.")
    shape = chip.topology(on.chips // on.slices) or ()
    return topologies.get_topology_desc(
        f"{name.removesuffix('p')}:{'x'.join(map(str, shape))}",
        "tpu",
        chip_config_name="megacore" if chip.torus == 3 else "default",
        chips_per_host_bounds=(min(shape[0], 2), min(shape[1], 2), 1),
        num_slices=on.slices,
    ).devices
