"""Saving in the background, and restoring onto any mesh."""

import concurrent.futures
import contextlib
import functools
import logging
import math
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from etils import epy

from lamda_jax import hosts, storage
from lamda_jax.errors import InputError, RunError
from lamda_jax.run_folder import RunFolder
from lamda_jax.training.keeping import Keep, Shelf
from lamda_jax.training.step import TrainState

with epy.lazy_imports():  # Every command that reads gin imports this module, and few of them save or restore.
    import orbax.checkpoint as ocp

_PASSING = re.compile(
    r"\b(UNAVAILABLE|DEADLINE_EXCEEDED|ABORTED|PERMISSION_DENIED|UNAUTHENTICATED|RESOURCE_EXHAUSTED):"
)

logger = logging.getLogger(__name__)


def _chunked(name: str) -> "ocp.SaveArgs":
    """A stack is cut into its layers, so that one can be read without the rest."""
    return ocp.SaveArgs(chunk_byte_size=16 << 20, shard_axes=(0,) if name.startswith("layers.") else ())


@functools.cache
def _silence_echoes() -> None:
    """Orbax raises a failure to us, but also logs it from each thread that it passes through.

    Then each read or write that was still under way prints a traceback, some after we have returned.
    """
    logging.getLogger("absl").addFilter(lambda record: not (record.exc_info and "orbax" in record.pathname))
    logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in logging.Formatter().format(record))
    before = sys.unraisablehook
    sys.unraisablehook = lambda event: str(event.exc_value) == "Event loop is closed" or before(event)


def _handlers() -> dict[str, Any]:
    _silence_echoes()
    # Trained floats hardly compress, and trying takes the cores that a CPU run trains on.
    arrays = {item: ocp.PyTreeCheckpointHandler(use_zarr3=True, use_compression=False) for item in ("weights", "state")}
    return arrays | {"notes": ocp.JsonCheckpointHandler()}


def _by_path(state: TrainState) -> dict[str, Any]:
    """All but the weights, flat, so that the stored names do not depend on a library's classes."""
    leaves = jax.tree.leaves_with_path(state._replace(weights={}))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


@jax.jit
def _checksum(state: TrainState) -> jax.Array:
    """The sum of all values' bits, which wraps around and so is the same on any mesh. Storage checks none of them."""
    leaves = (x.astype(jnp.uint8) if x.dtype == bool else x for x in jax.tree.leaves(state))
    return jnp.stack([x.view(f"uint{8 * x.itemsize}").sum(dtype=jnp.uint32) for x in leaves]).sum(dtype=jnp.uint32)


def restore(folder: RunFolder, step: int, abstract: TrainState) -> TrainState:
    """Each host reads its own shards. If one meets damage, all raise `InputError`."""
    path, found, failure = folder.checkpoints / str(step), {}, None
    items = {"weights": abstract.weights, "state": _by_path(abstract)}
    try:
        notes = folder.notes(step)
        for item, tree in items.items():
            wanted = ocp.args.PyTreeRestore(tree, restore_args=ocp.checkpoint_utils.construct_restore_args(tree))
            with contextlib.closing(_handlers()[item]) as handler:
                found[item] = handler.restore(path / item, args=wanted)
    except Exception as error:  # Orbax raises a plain Exception for a damaged array.
        kind = RunError if _is_passing(error) else InputError
        failure = kind(f"Cannot restore {path}: {storage.tensorstore_cause(error)}")
    if failure := next(filter(None, hosts.from_each(failure)), None):
        raise failure
    leaves = [found["state"][name] for name in items["state"]]
    rest = jax.tree.unflatten(jax.tree.structure(abstract._replace(weights={})), leaves)
    state = rest._replace(weights=found["weights"])
    if "checksum" in notes and notes["checksum"] != int(hosts.fetch(_checksum(state))):
        raise InputError(f"Cannot restore {path}: its values are not those that were saved")
    return state


def restore_latest(folder: RunFolder, abstract: TrainState) -> TrainState | None:
    """Damaged checkpoints are set aside, but only once an earlier one has shown that the fault is theirs."""
    damage: dict[int, InputError] = {}
    while (step := hosts.on_leader(lambda: folder.latest(before=min(damage, default=math.inf)))) is not None:
        try:
            state = restore(folder, step, abstract)
        except InputError as error:
            traceback.clear_frames(error.__traceback__)  # They hold what was read, on the devices.
            damage[step] = error
        else:
            for damaged in damage.items():
                hosts.on_leader(functools.partial(_set_aside, folder, *damaged))
            return state
    if damage:
        raise InputError(f"{damage[max(damage)]}. No earlier checkpoint can be read either, and none was changed.")
    return None


def set_aside_undescribed(folder: RunFolder) -> None:
    """A job reads the latest checkpoint's notes before it restores anything."""
    while (step := folder.latest()) is not None:
        try:
            folder.notes(step)
            return
        except InputError as error:
            if folder.latest(before=step) is None:
                raise
            _set_aside(folder, step, error)


def _tidy(folder: RunFolder) -> None:
    folder.clear_unfinished()
    for step in folder.unmarked():
        _set_aside(folder, step, InputError(f"{folder.checkpoints / str(step)} lacks the mark of a finished save"))


def _set_aside(folder: RunFolder, step: int, error: InputError) -> None:
    logger.warning(f"{str(error).rstrip('.')}. Step {step} is set aside as {folder.set_aside(step)}.")


def _is_passing(error: BaseException | None) -> bool:
    """Whether the fault is the network's, the permissions' or the memory's, and says nothing of the checkpoint."""
    if error is None:
        return False
    is_system = isinstance(error, OSError | MemoryError) and not isinstance(error, FileNotFoundError)
    is_remote = type(error).__module__.startswith(("gcsfs", "aiohttp", "google"))
    return is_system or is_remote or bool(_PASSING.search(str(error))) or _is_passing(error.__cause__)


class Saver:
    """A checkpoint appears whole or not at all, and older ones are deleted only after it has.

    The leader calls `before_commit` in the background, and what that raises fails the save.
    """

    def __init__(self, folder: RunFolder, keep: Keep, before_commit: Callable[[], None] = lambda: None):
        hosts.on_leader(lambda: _tidy(folder))
        self._folder, self._keep = folder, keep
        self._shelf = Shelf(folder, keep) if hosts.is_leader() else None
        self._writer = ocp.AsyncCheckpointer(
            ocp.CompositeCheckpointHandler(**_handlers()),
            async_options=ocp.options.AsyncOptions(post_finalization_callback=before_commit),
        )
        self._background = concurrent.futures.ThreadPoolExecutor(1, "saver")
        self._saving: concurrent.futures.Future[None] | None = None

    def is_best(self, evaluation: Mapping[str, float]) -> bool:
        if (badness := self._keep.badness(evaluation)) is None:
            return False
        return hosts.on_leader(lambda: bool(self._shelf and self._shelf.would_be_best(badness)))

    def save(self, step: int, state: TrainState, notes: Mapping[str, Any]) -> None:
        """Returns once the state is copied off the devices."""
        self.wait()
        items = {"weights": state.weights, "state": _by_path(state)}
        arrays = {
            item: ocp.args.PyTreeSave(tree, save_args={name: _chunked(name) for name in tree})
            for item, tree in items.items()
        }
        notes = {**notes, "permanent": self._keep.is_permanent(step), "checksum": int(hosts.fetch(_checksum(state)))}
        with self._reporting_failure():
            path = self._folder.checkpoints / str(step)
            self._writer.save(path, args=ocp.args.Composite(**arrays, notes=ocp.args.JsonSave(notes)))
        if self._shelf:
            self._shelf.notes[step] = notes
        self._saving = self._background.submit(self._finish)

    def check(self) -> None:
        """Raises if a save has failed in the background."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            with self._reporting_failure():
                saving.result()

    def close(self) -> None:
        with self._background, contextlib.closing(self._writer):
            self.wait()

    def _finish(self) -> None:
        self._writer.wait_until_finished()
        if self._shelf:
            self._shelf.prune()

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = storage.tensorstore_cause(error)
            raise RunError(f"Saving a checkpoint failed: {cause}. {what_is_kept(self._folder)}") from error


def what_is_kept(folder: RunFolder) -> str:
    step = folder.latest()
    return "No checkpoint was saved." if step is None else f"The checkpoint of step {step} is intact."
