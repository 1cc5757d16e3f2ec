"""The settings that every kind of run has."""

import collections
import contextlib
import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

import jax

from lamda_jax import claims, hosts, storage
from lamda_jax.data.tokenizer import Tokenizer
from lamda_jax.errors import InputError
from lamda_jax.model.config import ModelConfig
from lamda_jax.model.execution import Execution, keep_compilations
from lamda_jax.run_folder import RunFolder
from lamda_jax.training import checkpoints
from lamda_jax.training.keeping import Keep
from lamda_jax.training.objective import Objective
from lamda_jax.training.optimizers import Optimizer
from lamda_jax.training.step import Learner, TrainState

logger = logging.getLogger(__name__)

Method = TypeVar("Method", bound=Callable[..., Any])
_blocks = collections.Counter[RunFolder]()
"""How many `exclusive` blocks are open."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Run:
    model_dir: str | None
    train_steps: int | None = None
    batch_size: int = 8
    """Rows in a step, over all hosts and microbatches."""
    sequence_length: int = 1024
    seed: int = 0
    initial_checkpoint: str | None = None
    optimizer: Optimizer = Optimizer()
    execution: Execution = Execution()
    microbatches: int = 1
    keep: Keep = Keep()
    evaluate_every: int = 1000
    log_every: int = 1
    profile_steps: Sequence[int] = ()
    """The first and the last step to record a profile of."""
    gin_config: str | None = None
    """The text of `config.gin`, when gin configured the run."""

    def __post_init__(self) -> None:
        if not self.model_dir:
            raise InputError("The run has no folder. Give one, as in --gin.MODEL_DIR=runs/first.")
        for name in ("train_steps", "batch_size", "sequence_length", "microbatches", "evaluate_every", "log_every"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} must be 1 or more, not {value}.")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"The seed must be from 0 to {2**31 - 1}, not {self.seed}.")
        if (steps := self.profile_steps) and not (len(steps) == 2 and 1 <= steps[0] <= steps[1]):
            raise InputError(f"The steps to profile are a first and a last, counted from 1, not {steps}.")

    @functools.cached_property
    def folder(self) -> RunFolder:
        return RunFolder.at(str(self.model_dir))

    def learner(self, config: ModelConfig, objective: Objective, train_steps: int) -> Learner:
        if self.sequence_length > (config.max_length or self.sequence_length):
            raise InputError(
                f"SEQUENCE_LENGTH={self.sequence_length} is over the model's limit of {config.max_length}."
            )
        keep_compilations()
        learner = Learner(config, self.optimizer, objective, self.execution, train_steps, self.microbatches)
        learner.check(self.batch_size)
        return learner

    def fixed(self, config: ModelConfig) -> dict[str, Any]:
        """What a resume must keep, as `run.json` holds it. The mesh, schedule and steps may change."""
        return {
            "model": config.to_json(),
            "optimizer": {"name": self.optimizer.name, "trained": sorted(self.optimizer.transforms(config))},
            "batches": {"size": self.batch_size, "length": self.sequence_length, "seed": self.seed},
        }

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[claims.Claim | None]:
        """Keeps other jobs out of the folder, and gives the leader its claim. All hosts enter it; blocks may nest.

        The folder is held from `open` to the end of a `Trainer` in any case. A job that writes to it at other times,
        or takes long to come to `open`, does all its work in such a block: see `exclusively`.
        """
        _blocks[self.folder] += 1
        try:
            yield self._hold()
        finally:
            _blocks[self.folder] -= 1
            self._let_go()

    def open(
        self, learner: Learner, description: Mapping[str, Any], tokenizer: Tokenizer, begin: Callable[[], TrainState]
    ) -> TrainState:
        """The latest sound checkpoint's state; or if there is none, describes the run and calls `begin`."""

        def describe() -> None:
            if self.folder.to_resume() is None:
                self.folder.start(description, tokenizer)
            if self.gin_config:
                storage.write_whole(self.folder.path / "config.gin", self.gin_config.encode())

        try:
            self._hold()
            hosts.require_alike(description)
            hosts.on_leader(describe)
            if (state := checkpoints.restore_latest(self.folder, learner.abstract_state)) is None:
                return begin()
        except BaseException:
            self._let_go()
            raise
        step = int(hosts.fetch(state.step))
        onwards = " already." if step >= learner.train_steps else ", and goes on from there."
        logger.info(f"{self.model_dir} is at step {step}{onwards}")
        return state

    def _hold(self) -> claims.Claim | None:
        def take() -> str:
            self.folder.require_folder()
            try:
                claim = claims.take(self.folder.path)
            except OSError as error:
                raise InputError(f"Cannot write to MODEL_DIR={self.folder.path}: {error}") from None
            if self.folder.exists():
                checkpoints.set_aside_undescribed(self.folder)
            return claim.path.name

        if jax.process_count() > 1:
            hosts.require_alike({"Run": dataclasses.asdict(self) | {"gin_config": None}, **_bindings(self.gin_config)})
        path = self.folder.path / hosts.on_leader(take)
        if not all(seen := hosts.from_each(hosts.is_leader() or claims.comes_into_sight(path))):
            raise InputError(
                f"Host {seen.index(False)} does not see what host 0 writes to MODEL_DIR={self.folder.path}. "
                "Name a folder that all hosts share, such as one on gs://."
            )
        return claims.take(self.folder.path) if hosts.is_leader() else None

    def _let_go(self) -> None:
        if not _blocks[self.folder]:
            claims.release(self.folder.path)


def exclusively(method: Method) -> Method:
    """Runs a method of a job, which has a `run`, inside `run.exclusive()`."""

    @functools.wraps(method)
    def inside(job: Any, *arguments: Any, **options: Any) -> Any:
        with job.run.exclusive():
            return method(job, *arguments, **options)

    return cast(Method, inside)


def _bindings(gin_config: str | None) -> dict[str, str]:
    return dict(re.findall(r"^([\w./]+) = (.*)", re.sub(r"\\?\n +", "", gin_config or ""), re.MULTILINE))
