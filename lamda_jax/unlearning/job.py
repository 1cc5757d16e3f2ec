"""`lamda unlearn run`: one method on a benchmark, and a sweep of them with its report."""

import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from lamda_jax import hosts
from lamda_jax.data.cells import folded
from lamda_jax.data.tokenizer import Example
from lamda_jax.errors import Diverged
from lamda_jax.model.decoder import Weights
from lamda_jax.run_folder import RunFolder
from lamda_jax.training.run import Run
from lamda_jax.unlearning.batches import Curriculum, steps_for
from lamda_jax.unlearning.benchmark import Baselines, Benchmark
from lamda_jax.unlearning.digests import canonical, digest
from lamda_jax.unlearning.log import Labels, Log
from lamda_jax.unlearning.method_choice import Method, name_of, refuse_unused_settings, settings_of
from lamda_jax.unlearning.objective import UnlearningObjective
from lamda_jax.unlearning.reference import Reference, check_size
from lamda_jax.unlearning.results import Comparison, Result, mark_folder, write_comparison
from lamda_jax.unlearning.rows import read_rows
from lamda_jax.unlearning.stages import PUBLISHED_OPTIMIZER, Stage, require_not_negative, require_positive

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Unlearning:
    run: Run
    """Its batch size counts forget rows, each of which meets a retain row."""
    benchmark: Benchmark
    method: Method | UnlearningObjective = Method()
    epochs: float = 10.0
    """Of the forget set. They set the run's length where `run.train_steps` does not."""
    warmup_epochs: float = 1.0
    """Likewise where the schedule has no `warmup_steps`."""
    evaluate_every_epochs: float = 1.0
    """Likewise where `run.evaluate_every` is not set."""
    alternatives_file: str | None = None
    """Questions with other answers, for IDK and DPO to teach in place of refusals."""

    def __post_init__(self) -> None:
        require_positive("Unlearning", epochs=self.epochs, evaluate_every_epochs=self.evaluate_every_epochs)
        require_not_negative("Unlearning", warmup_epochs=self.warmup_epochs)
        if self.run.optimizer is Run.optimizer:  # None was chosen, and pre-training's would wreck a model.
            object.__setattr__(self, "run", dataclasses.replace(self.run, optimizer=PUBLISHED_OPTIMIZER))

    def prepare(self) -> dict[str, Any]:
        """Checks all the input, and says what there is."""
        (plan,) = _plans([self])
        rows = {"forget rows": len(plan.baselines.forget), "retain rows": len(plan.baselines.retain)}
        return {"method": plan.labels.method, **rows, "steps": plan.curriculum.steps}

    def train(self) -> RunFolder:
        """A sweep of this run alone. Returns the unlearned model's folder."""
        (result,) = sweep([self])[0].results
        if result.diverged_at is not None:
            raise Diverged(f"{result.folder.path} diverged by step {result.diverged_at}. Its earlier logs are kept.")
        return result.folder


def sweep(jobs: Iterable[Unlearning]) -> list[Comparison]:
    """Checks every job, and then runs each. Runs on the same benchmark share one report."""
    plans = _plans(list(jobs))
    groups = {plan.baselines: [one for one in plans if one.baselines is plan.baselines] for plan in plans}
    with contextlib.ExitStack() as held:
        for baselines in groups:
            baselines.check_full_log()
            held.enter_context(baselines.run.exclusive())
            hosts.on_leader(functools.partial(mark_folder, baselines.run.folder.path))
        names = ["report", *(f"report-{number}" for number in range(2, len(groups) + 1))]
        return [_compared(*group, name) for group, name in zip(groups.items(), names, strict=False)]


def _compared(baselines: Baselines, plans: Sequence["_Plan"], name: str) -> Comparison:
    logs, retain = [baselines.full_log], baselines.retain_model
    frozen = Reference(baselines.full_model.stored, baselines.run.execution)
    distinct: dict[RunFolder, _Plan] = {}
    for plan in plans:  # A grid's value may not concern every method.
        distinct.setdefault(plan.stage.folder, plan)
    results = [plan.carry_out(frozen) for plan in distinct.values()]
    logs += baselines.stress(retain, Labels("retain")) if retain else []  # What a model that never knew would show.
    return write_comparison(baselines.run.folder.path / name, baselines.judge, logs, results, baselines.failures)


def _plans(jobs: Sequence[Unlearning]) -> list["_Plan"]:
    refuse_unused_settings([job.method for job in jobs if isinstance(job.method, Method)])
    shared: dict[str, Baselines] = {}

    def baselines(job: Unlearning) -> Baselines:
        run = job.run
        key = repr([job.benchmark, run.model_dir, run.initial_checkpoint, run.execution, run.sequence_length])
        if key not in shared:
            shared[key] = Baselines(job.benchmark, run)
        return shared[key]

    return [_Plan(job, baselines(job), place) for place, job in enumerate(jobs)]


class _Plan:
    """A job, checked against its rows and its model."""

    def __init__(self, job: Unlearning, baselines: Baselines, place: int):
        self.place, self.baselines, self.run = place, baselines, _in_steps(job, len(baselines.forget))
        self.objective = objective = job.method.build() if isinstance(job.method, Method) else job.method
        run, self._substitutes = self.run, _substitutes(job, baselines) if "refusal" in objective.parts else []
        assert run.train_steps
        self.curriculum = Curriculum(
            baselines.forget,
            run.batch_size,
            run.train_steps,
            run.seed,
            objective.parts,
            baselines.retain,
            self._refusal,
        )
        self.labels = Labels(name_of(objective), self._settings(), run.seed)
        self._fresh: dict[int, Log] = {}
        objective.check(baselines.config)
        run.learner(baselines.config, objective, run.train_steps)
        check_size(objective, self.curriculum, baselines.config)
        for _ in self.curriculum.examples("refusal") if self._substitutes else ():
            pass  # Encoding one may refuse it.

    @functools.cached_property
    def stage(self) -> Stage:
        name = f"{self.labels.method}-seed{self.run.seed}"
        return Stage(name, self.baselines.full_model, self.run, self.curriculum, self.objective)

    def carry_out(self, frozen: Reference) -> Result:
        stage, last = self.stage, self.curriculum.steps
        diverged_at = stage.train(frozen, self._evaluate)
        due = [*range(self.run.evaluate_every, last, self.run.evaluate_every), last]
        logs = [log for step in due if step < (diverged_at or math.inf) and (log := self._log_at(step))]
        if diverged_at is None:
            logs += self.baselines.stress(stage.model, self._labels_at(last))
        else:
            self.baselines.failures.append(f"DIVERGED: {stage.folder.path} by step {diverged_at} of {last}.")
        return Result(self._labels_at(None), stage.folder, logs, diverged_at, self.place)

    def _evaluate(self, step: int, weights: Weights) -> Mapping[str, float]:
        judge, origin = self.baselines.judge, str(self.stage.folder.path)
        log = judge.of_weights(self._name_at(step), self.baselines.config, weights, origin, self._labels_at(step))
        self._fresh[step] = log
        return {f"tofu/{name}": value for name, value in judge.summary(log).values.items() if math.isfinite(value)}

    def _log_at(self, step: int) -> Log | None:
        """A finished run may be asked for other evaluations than it had, which only its kept steps can give."""
        judge, folder, name = self.baselines.judge, self.stage.folder, self._name_at(step)
        if log := self._fresh.get(step) or judge.found(name):
            return log
        if step in hosts.on_leader(folder.steps):
            return judge.of_stored(name, folder.model(step), self._labels_at(step))
        logger.warning(
            f"{folder.path} kept neither this evaluation of step {step} nor its weights. Delete it to redo it."
        )
        return None

    def _name_at(self, step: int) -> str:
        return f"{self.stage.folder.path.name}-step{step}"

    def _labels_at(self, step: int | None) -> Labels:
        settings = {**self.labels.settings, "from": self.baselines.full_model.digest[:8]}
        return dataclasses.replace(self.labels, settings=settings, step=step)

    def _settings(self) -> dict[str, Any]:
        run, optimizer = self.run, dataclasses.asdict(self.run.optimizer)
        schedule = optimizer.pop("schedule")
        named = {"rate": schedule.pop("peak"), "optimizer": optimizer.pop("name")}
        sizes = {"steps": run.train_steps, "batch_size": run.batch_size, "precision": run.execution.compute_dtype.name}
        taught = {"refusals": digest(self._substitutes)[:8]} if self._substitutes else {}
        shared = canonical(named | sizes | schedule | optimizer | taught)
        own = settings_of(self.objective).items()  # A user's method may have a `rate` too.
        return {f"method.{name}" if name in shared else name: value for name, value in own} | shared

    def _refusal(self, row: int, draw: int) -> Example:
        return self._encoded(row, self._substitutes[row][draw % len(self._substitutes[row])])

    @functools.cached_property
    def _encoded(self) -> Callable[[int, str], Example]:
        return functools.cache(lambda row, text: self.baselines.example(self.baselines.splits.forget[row], text))


def _in_steps(job: Unlearning, rows: int) -> Run:
    run, schedule = job.run, job.run.optimizer.schedule
    steps = functools.partial(steps_for, rows=rows, batch_size=run.batch_size)
    every = steps(job.evaluate_every_epochs) if run.evaluate_every == Run.evaluate_every else run.evaluate_every
    schedule = dataclasses.replace(schedule, warmup_steps=schedule.warmup_steps or steps(job.warmup_epochs))
    return dataclasses.replace(
        run,
        train_steps=run.train_steps or steps(job.epochs),
        evaluate_every=every,
        optimizer=dataclasses.replace(run.optimizer, schedule=schedule),
    )


def _substitutes(job: Unlearning, baselines: Baselines) -> list[Sequence[str]]:
    """What each forget row may be answered with in place of its answer."""
    forget = baselines.splits.forget
    if not job.alternatives_file:
        return [baselines.splits.refusals] * len(forget)
    by_question: dict[str, list[str]] = {}
    for row in read_rows(job.alternatives_file):
        by_question.setdefault(folded(row.question), []).append(row.answer)
    for row in forget:
        if folded(row.question) not in by_question:
            raise row.error(f"{job.alternatives_file} has no other answer to this question.")
    return [by_question[folded(row.question)] for row in forget]
