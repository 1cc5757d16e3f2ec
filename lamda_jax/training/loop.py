"""The one training loop."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import optax

from lamda_jax import hosts
from lamda_jax.data.batch import BatchSource
from lamda_jax.errors import Diverged, Stopped, suggestion
from lamda_jax.model.decoder import Weights
from lamda_jax.model.sharding import sharding
from lamda_jax.training import checkpoints, utilisation
from lamda_jax.training.journal import Journal
from lamda_jax.training.keeping import Keep
from lamda_jax.training.profiling import Profiler
from lamda_jax.training.run import Run
from lamda_jax.training.step import Learner, TrainState
from lamda_jax.training.stopping import stop_requests

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class Trainer:
    """Use it in a `with` block, which ends once the last checkpoint is written.

    `advance` may be called again with another batch source. With the same shapes, nothing is compiled again.
    """

    run: Run
    learner: Learner
    state: TrainState
    reference: Weights | None = None
    """A frozen model's weights, for the objective."""
    evaluate: Callable[[int, Weights], Mapping[str, float]] = lambda step, weights: {}
    notes: Callable[[int], Mapping[str, Any]] = lambda step: {}
    """JSON to keep with a step's checkpoint."""

    def __enter__(self) -> Self:
        self.step = int(hosts.fetch(self.state.step))
        self._peak_flops = utilisation.peak_flops(self.learner.execution)
        with contextlib.ExitStack() as stack:
            self._stop = stack.enter_context(stop_requests())
            self._claim = stack.enter_context(self.run.exclusive())
            self._journal, folder = None, self.run.folder.path
            if self._claim:
                journal = Journal(folder, self.step, self.learner.train_steps, self._claim.check)
                self._journal = stack.enter_context(contextlib.closing(journal))
            self._saver = checkpoints.Saver(self.run.folder, self.run.keep, self._before_commit)
            stack.callback(self._saver.close)
            self._profiler = Profiler(folder, self.run.profile_steps if self._claim else ())
            stack.callback(self._profiler.close)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._exit.__exit__(*error)
        if error[0] is None and self._stop.is_set():  # It came during the last save, and the job may have more to do.
            raise self._stopped()

    def advance(self, batches: BatchSource, until: int) -> None:
        """Trains up to step `until` and saves there."""
        mesh = self.learner.execution.mesh
        layout = sharding(mesh, "rows")
        rows = hosts.own_rows(layout, batches.batch_size)
        # A step's numbers are fetched after the next step is dispatched, so the devices never wait.
        running = None
        while self.step < until:
            batch = hosts.from_rows(batches.read(self.step, rows), layout, batches.batch_size)
            if running is None:
                self._begin_timing(batch)
            self._profiler.before(self.step + 1, self.state)
            with jax.profiler.StepTraceAnnotation("train", step_num=self.step + 1):
                self.state, metrics = self.learner.step(*self._arguments(batch))
            if running is not None:
                self._record(self.step, self._finished(self.step, running))
            self.step, running = self.step + 1, metrics
            self._saver.check()

            stopping = self._stop.poll(mesh)
            evaluating = self.step % self.run.evaluate_every == 0 or self.step == self.learner.train_steps
            saving = stopping or self.step == until or self.run.keep.is_due(self.step)
            if evaluating or saving:
                numbers, running = self._finished(self.step, running), None
                evaluation = self._evaluation() if evaluating else {}
                self._record(self.step, numbers | evaluation, always=True)
                if saving or self._saver.is_best(evaluation):
                    self._save(evaluation)
            if stopping:
                raise self._stopped()

    def _arguments(self, batch: Any) -> tuple[Any, ...]:
        return self.state, batch, self.learner.rate(self.step), self.reference

    def _stopped(self) -> Stopped:
        return Stopped(f"Stopped and saved at step {self.step}. The same command resumes.")

    def _evaluation(self) -> dict[str, float]:
        found, keep = self._finite(self.step, self.evaluate(self.step, self.state.weights)), self.run.keep
        if found and keep.best not in (None, Keep.best) and keep.badness(found) is None:
            logger.warning(f"Keep.best={keep.best} matches no metric. {suggestion(str(keep.best), found)}")
        return found

    def _begin_timing(self, batch: Any) -> None:
        """Compiling, evaluating and saving are left out of a step's rate."""
        self.learner.step.lower(*self._arguments(batch)).compile()
        shapes = [x.shape for path, x in jax.tree.leaves_with_path(batch) if "decoder_input_tokens" in str(path[-1])]
        self._tokens = sum(map(math.prod, shapes))
        self._flops = sum(math.prod(s) * utilisation.flops_per_token(self.learner.config, s[-1]) for s in shapes)
        self._clock = time.perf_counter()

    def _finished(self, step: int, metrics: Any) -> dict[str, float]:
        numbers = self._finite(step, hosts.fetch(metrics))
        began, self._clock = self._clock, time.perf_counter()
        seconds = self._clock - began
        return numbers | {
            "tokens_per_second": self._tokens / seconds,
            "utilisation": self._flops / seconds / self._peak_flops,
        }

    def _finite(self, step: int, numbers: Mapping[str, Any]) -> dict[str, float]:
        for name in sorted(numbers, key=lambda name: name != "loss"):
            if not math.isfinite(numbers[name]):
                self._saver.wait()
                raise Diverged(
                    f"The {name} is {numbers[name]} at step {step}, so the run stopped. "
                    f"{checkpoints.what_is_kept(self.run.folder)} Try a lower learning rate."
                )
        return {name: float(value) for name, value in numbers.items()}

    def _record(self, step: int, numbers: Mapping[str, float], always: bool = False) -> None:
        if self._journal and (always or step % self.run.log_every == 0):
            self._journal.write(step, numbers)
            if always:
                self._journal.flush()

    def _save(self, evaluation: Mapping[str, float]) -> None:
        # A step's loss is that of the weights before it, and says nothing of those that it left.
        self._finite(self.step, {"norm of the weights": hosts.fetch(_norm(self.state.weights))})
        notes = {**self.notes(self.step), **({"evaluation": evaluation} if evaluation else {})}
        if self._claim:
            self._claim.check()
        self._saver.save(self.step, self.state, notes)

    def _before_commit(self) -> None:
        """A resume finds the metrics of every step up to its checkpoint."""
        if self._claim and self._journal:
            self._journal.wait()
            self._claim.check()


_norm = jax.jit(optax.tree.norm)
