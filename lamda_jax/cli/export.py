"""`lamda export`."""

import argparse

from lamda_jax.cli.models import stored_model
from lamda_jax.cli.output import emit
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.interop.t5x_export import export_t5x


def export(options: argparse.Namespace) -> None:
    model = stored_model(options)
    {"hf": export_hf, "t5x": export_t5x}[options.format](model, options.out)
    emit(options, {"out": options.out, "format": options.format, "step": model.step}, f"Wrote {options.out}")
