"""`lamda unlearn run`."""

import argparse

from lamda_jax.cli.output import emit, write
from lamda_jax.configuration import configure
from lamda_jax.errors import Diverged, InputError
from lamda_jax.unlearning.grid import grid_points
from lamda_jax.unlearning.job import Unlearning, sweep
from lamda_jax.unlearning.results import Comparison, Result

DEFAULT_FILE = "gin_configs/runs/unlearn.gin"


def run(options: argparse.Namespace) -> None:
    points = grid_points(options.grid + [f"SEED={options.seeds}"] * (options.seeds is not None))
    comparisons = sweep([_job(options, point) for point in points])
    for comparison in comparisons:
        if not options.json:
            write(f"{comparison.report.to_text()}\n\nThe report is {comparison.page}. The models:\n")
        for result in comparison.results:
            _emit(options, comparison, result, points[result.job])
    if all(result.diverged_at is not None for comparison in comparisons for result in comparison.results):
        raise Diverged("No run reached its end, as each diverged. Lower LEARNING_RATE.")


def _job(options: argparse.Namespace, point: list[str]) -> Unlearning:
    job = configure(options.gin_file or [DEFAULT_FILE], [*options.bindings, *point], options.imports)
    if not isinstance(job, Unlearning):
        raise InputError(f"These gin files describe {type(job).__name__}, not unlearning. Use {DEFAULT_FILE}.")
    return job


def _emit(options: argparse.Namespace, comparison: Comparison, result: Result, point: list[str]) -> None:
    labels, last = result.labels, result.last
    record = {
        "grid": point,
        "method": labels.method,
        "settings": labels.settings,
        "seed": labels.seed,
        "model_dir": str(result.folder.path),
        "diverged_at": result.diverged_at,
        "summary": last and comparison.summary(last).to_json(),
        "logs": [log.source for log in result.logs],
        "report": str(comparison.page),
    }
    ending = "" if result.diverged_at is None else f", diverged by step {result.diverged_at}"
    emit(options, record, f"  {result.folder.path}  {' '.join(point)}".rstrip() + ending)
