"""`lamda correct train`, `run` and `eval`."""

import argparse
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from lamda_jax import hosts
from lamda_jax.cli.correct_endpoints import Endpoints, endpoints
from lamda_jax.cli.correct_value import given_flags, task_options
from lamda_jax.cli.models import load_model, stored_model
from lamda_jax.cli.output import emit
from lamda_jax.cli.training import report_run
from lamda_jax.configuration import configure
from lamda_jax.correction import evaluation, folder, plot
from lamda_jax.correction.corrector import Corrector, training_of
from lamda_jax.correction.generators.drafts import DRAFT_COLUMNS, Drafts, drafts_in
from lamda_jax.correction.generators.endpoint import Endpoint
from lamda_jax.correction.generators.generator import Generator
from lamda_jax.correction.learning import Correction
from lamda_jax.correction.model_generator import ModelGenerator
from lamda_jax.correction.tasks.catalog import open_task, restore_task
from lamda_jax.correction.tasks.task import Input, Task
from lamda_jax.correction.trajectories import MOST_DRAFTS, SelfCorrection, Trajectory, check_settings, without_overlap
from lamda_jax.errors import InputError
from lamda_jax.loading import open_model
from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import MeshShape
from lamda_jax.reporting import printable
from lamda_jax.stored import StoredModel

logger = logging.getLogger(__name__)


def train(options: argparse.Namespace) -> None:
    job = configure(["gin_configs/runs/correct.gin", *options.gin_file], options.bindings, options.imports)
    if not isinstance(job, Correction):
        raise InputError("These gin files describe another job than a corrector. Run it with lamda train.")
    apis = endpoints(options, job.generator if isinstance(job.generator, Endpoint) else None)
    if task := options.task or job.task:
        task = open_task(task, **_task_options(options, apis, job.run.execution))
    report_run(options, dataclasses.replace(job, task=task, generator=apis.drafts or job.generator).train())


def run(options: argparse.Namespace) -> None:
    stored, task, inputs = _problem(options)
    generator = _generator(options, stored, task, inputs)
    samples = options.samples or (MOST_DRAFTS if isinstance(generator, Drafts) else 1)
    system = _system(options, stored, open_task(task, samples=samples), generator)
    if oracle := system.used_gold(inputs):
        logger.warning("ORACLE: inference uses the gold answers.")
    by_key = dict(zip((one.key for one in inputs), system(inputs), strict=True))
    for one in map(task.input, task.records(options.file, dict(options.column))):
        own = by_key[one.key]
        if isinstance(generator, Drafts) and generator.path == options.file:  # Rows of one input have their own drafts.
            given = drafts_in(one.record)
            own = [trajectory for trajectory in own if trajectory.steps[0].output in given] or own
        best = max(own, key=lambda trajectory: trajectory.result.value or 0).result
        result = {"prompt": one.prompt, "output": best.output, "value": best.value, "oracle": oracle}
        emit(options, result | {"trajectories": [t.to_json() for t in own]}, "\n".join(_lines(own, oracle)) + "\n")


def evaluate(options: argparse.Namespace) -> None:
    evaluation.check_seeds(options.seeds)
    if options.plot is not None:
        plot.checked_target(options.plot)
    stored, task, inputs = _problem(options)
    task.require_values(inputs)
    replicas = [open_model(name) for name in options.replica]
    for replica in replicas:
        training_of(replica)
    trained_on = set().union(*map(folder.training_keys, [stored, *replicas]))
    trained_on |= {one.key for file in options.train for one in task.read(file, dict(options.column))}
    if all(one.key in trained_on for one in inputs):
        without_overlap(inputs, trained_on, "evaluation")  # Refuses, before any weights are read.
    generator, tuned = _generator(options, stored, task, inputs), None
    if options.tuned:
        tuned = ModelGenerator.open(options.tuned, **_on_devices(options))
    elif generator.describe() == training_of(stored)["generator"]:
        tuned = folder.own_tuned_generator(stored, **_on_devices(options))
    report = evaluation.evaluate(
        _system(options, stored, task, generator),
        inputs,
        trained_on=trained_on,
        seeds=options.seeds,
        replicas=[Corrector(load_model(options, replica)) for replica in replicas],
        best_of_n=not options.no_best_of_n,
        tuned=tuned,
        fluency=load_model(options, open_model(options.perplexity_model)) if options.perplexity_model else None,
    )
    measured = {"file": options.file, "corrector": {"model": stored.origin, "step": stored.step}}
    emit(options, report.to_json() | measured, report.to_text())
    if options.plot is not None:
        hosts.on_leader(lambda: plot.save_plot(report, options.plot))
        logger.info(f"Wrote {options.plot}.")


def _problem(options: argparse.Namespace) -> tuple[StoredModel, Task, list[Input]]:
    """The corrector, its task as the flags change it, and the inputs."""
    apis, stored = _endpoints(options), stored_model(options)
    changes = given_flags(options, "corrections", "target", "samples")
    changes |= _task_options(options, apis, _execution(options))
    task = restore_task(training_of(stored)["task"], options.task, **changes)
    decoding = dict(task.decoding) | given_flags(options, "max_new_tokens")
    if options.beams is not None:
        kept = {name: value for name, value in decoding.items() if name not in ("temperature", "top_k", "top_p")}
        decoding = kept | {"beams": options.beams, "greedy": options.beams == 1}
    check_settings(task := open_task(task, decoding=decoding), options.seed)
    return stored, task, task.read(options.file, dict(options.column))


def _endpoints(options: argparse.Namespace) -> Endpoints:
    if options.endpoint and not options.generator:
        raise InputError("--endpoint needs the name of one of its models, in --generator.")
    return endpoints(options, Endpoint(options.endpoint, options.generator) if options.endpoint else None)


def _task_options(options: argparse.Namespace, apis: Endpoints, execution: Execution) -> dict[str, Any]:
    hints = apis.hints or (options.hints and ModelGenerator.open(options.hints, execution=execution))
    return task_options(options) | ({"hints": hints} if hints else {})


def _generator(options: argparse.Namespace, stored: StoredModel, task: Task, inputs: list[Input]) -> Generator:
    if api := _endpoints(options).drafts:
        return api
    if options.generator:
        return ModelGenerator.open(options.generator, **_on_devices(options))
    if options.drafts:
        return Drafts(options.drafts, task, columns=dict(options.column) if options.drafts == options.file else None)
    if found := [name for name in DRAFT_COLUMNS if name in inputs[0].record.fields]:
        logger.info(f"The drafts are the column {found[0]} of {options.file}.")
        return Drafts(options.file, task, columns=dict(options.column))
    return folder.own_generator(stored, **_on_devices(options))


def _system(options: argparse.Namespace, stored: StoredModel, task: Task, generator: Generator) -> SelfCorrection:
    corrector, feedback = Corrector(load_model(options, stored)), not options.no_feedback
    return SelfCorrection(generator, corrector, task, oracle=options.oracle, feedback=feedback, seed=options.seed)


def _execution(options: argparse.Namespace) -> Execution:
    return Execution(mesh_shape=MeshShape(fsdp=options.fsdp, tensor=options.tensor), dtype=options.dtype)


def _on_devices(options: argparse.Namespace) -> dict[str, Any]:
    return {"execution": _execution(options), **given_flags(options, "cache_tokens", "as_dialog")}


def _lines(trajectories: Sequence[Trajectory], oracle: bool) -> Iterator[str]:
    """A star marks what is returned."""
    yield printable(trajectories[0].input.prompt) + " [oracle]" * oracle
    for trajectory in trajectories:
        for number, step in enumerate(trajectory.steps):
            name = f"correction {number}" if number else "draft"
            value = "" if step.value is None else f"{step.value:.3f}"
            yield f"{'*' if step is trajectory.result else ' '} {name:13} {value:>6}  {printable(step.output)}"
            if step.feedback:
                yield f"  {'feedback':20}  {printable(step.feedback)}"
