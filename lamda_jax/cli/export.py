"""`lamda export`."""

import argparse

from lamda_jax.cli.output import emit
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.interop.t5x_export import export_t5x
from lamda_jax.loading import open_model


def export(options: argparse.Namespace) -> None:
    model = open_model(options.model, vocab=options.vocab, activation=options.activation)
    {"hf": export_hf, "t5x": export_t5x}[options.format](model, options.out)
    emit(options, {"out": options.out, "format": options.format, "step": model.step}, f"Wrote {options.out}")
