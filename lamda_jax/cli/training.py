"""`lamda prepare`, `lamda train` and `lamda demo`."""

import argparse
from typing import Any

from lamda_jax import hosts
from lamda_jax.cli.output import emit
from lamda_jax.configuration import configure
from lamda_jax.run_folder import RunFolder
from lamda_jax.training.journal import last_metrics


def prepare(options: argparse.Namespace) -> None:
    summary = configure(options.gin_file, options.bindings, options.imports).prepare()
    emit(options, summary, "\n".join(f"{name}: {value}" for name, value in summary.items()))


def train(options: argparse.Namespace) -> None:
    report_run(options, configure(options.gin_file, options.bindings, options.imports).train())


def report_run(options: argparse.Namespace, folder: RunFolder) -> None:
    if hosts.is_leader():
        last: dict[str, Any] = last_metrics(folder.path) or {"step": folder.latest()}
        loss = f", with a loss of {last['loss']:.3f}" if "loss" in last else ""
        emit(options, {"model_dir": str(folder.path), **last}, f"{folder.path} is at step {last['step']}{loss}.")


def demo(options: argparse.Namespace) -> None:
    from lamda_jax.demo.stages import run_demo

    for stage in run_demo(options.out):
        emit(options, stage._asdict(), stage.summary)
