"""`lamda export`."""

import argparse

import jax

from lamda_jax import hosts
from lamda_jax.cli.output import emit
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.interop.t5x_export import export_t5x
from lamda_jax.loading import open_model


def export(options: argparse.Namespace) -> None:
    def write() -> int | None:
        model = open_model(options.model, vocab=options.vocab, activation=options.activation)
        {"hf": export_hf, "t5x": export_t5x}[options.format](model, options.out)
        return model.step

    # One host reads and writes a tensor at a time. Alone, it does not even take its devices.
    step = hosts.on_leader(write) if jax.distributed.is_initialized() else write()
    emit(options, {"out": options.out, "format": options.format, "step": step}, f"Wrote {options.out}")
