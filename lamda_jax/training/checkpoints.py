"""Saving in the background, and restoring onto any mesh."""

import contextlib
import dataclasses
import functools
import logging
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import orbax.checkpoint as ocp

from lamda_jax.errors import InputError, RunError
from lamda_jax.run_folder import RunFolder
from lamda_jax.training.step import TrainState


def _chunked(array: jax.Array) -> ocp.SaveArgs:
    """Cut along the first axis, so that one layer can be read without the rest of its stack."""
    return ocp.SaveArgs(chunk_byte_size=16 << 20, shard_axes=(0,) if array.ndim else ())


@functools.cache
def _silence_echoes() -> None:
    """Orbax raises a failure to us, but also logs it from each thread that it passes through.

    Then each read or write that was still under way prints a traceback, some after we have returned.
    """
    logging.getLogger("absl").addFilter(lambda record: not (record.exc_info and "orbax" in record.pathname))
    logging.getLogger("asyncio").addFilter(lambda record: "orbax" not in record.getMessage())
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


def restore(folder: RunFolder, step: int, abstract: TrainState) -> TrainState:
    items = {"weights": abstract.weights, "state": _by_path(abstract)}
    arguments = {
        item: ocp.args.PyTreeRestore(tree, restore_args=ocp.checkpoint_utils.construct_restore_args(tree))
        for item, tree in items.items()
    }
    path = folder.checkpoints / str(step)
    try:
        with ocp.Checkpointer(ocp.CompositeCheckpointHandler(**_handlers())) as reader:
            found = reader.restore(path, args=ocp.args.Composite(**arguments))
    except Exception as error:  # Orbax raises a plain Exception for a damaged array.
        raise InputError(f"Cannot restore {path}: {str(error).partition(' [')[0]}") from error
    leaves = [found["state"][name] for name in items["state"]]
    rest = jax.tree.unflatten(jax.tree.structure(abstract._replace(weights={})), leaves)
    return rest._replace(weights=found["weights"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Keep:
    """When to save, and which checkpoints stay. The last step is always saved."""

    save_every: int = 1000
    last: int = 3
    every: int | None = None
    """Steps that are a multiple of this are saved and never deleted."""

    def __post_init__(self) -> None:
        if min(self.save_every, self.last, 1 if self.every is None else self.every) < 1:
            raise InputError(f"{self} needs values of 1 or more.")

    def is_permanent(self, step: int) -> bool:
        return self.every is not None and step % self.every == 0

    def is_due(self, step: int) -> bool:
        return step % self.save_every == 0 or self.is_permanent(step)


class Saver:
    """A checkpoint appears whole or not at all, and older ones are deleted only after it has."""

    def __init__(self, folder: RunFolder, keep: Keep):
        # A step that was saved for good stays, whatever a later command's `Keep` says.
        permanent = [step for step in folder.steps() if folder.notes(step).get("permanent")]
        policies: list[Any] = [
            ocp.checkpoint_managers.LatestN(keep.last),
            ocp.checkpoint_managers.CustomSteps(permanent),
        ]
        if keep.every:
            policies.append(ocp.checkpoint_managers.EveryNSteps(keep.every))
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.AnyPreservationPolicy(policies), cleanup_tmp_directories=True
        )
        self._folder, self._keep = folder, keep
        self._manager = ocp.CheckpointManager(folder.checkpoints, options=options, item_handlers=_handlers())

    def save(self, step: int, state: TrainState, notes: Mapping[str, Any]) -> None:
        """Returns once the state is copied off the devices."""
        items = {"weights": state.weights, "state": _by_path(state)}
        arrays = {
            item: ocp.args.PyTreeSave(tree, save_args=jax.tree.map(_chunked, tree)) for item, tree in items.items()
        }
        described = ocp.args.JsonSave({**notes, "permanent": self._keep.is_permanent(step)})
        with self._reporting_failure():
            self._manager.save(step, args=ocp.args.Composite(**arrays, notes=described), force=True)

    def check(self) -> None:
        """Raises if a save has failed in the background."""
        if not self._manager.is_saving_in_progress():
            self.wait()

    def wait(self) -> None:
        with self._reporting_failure():
            self._manager.wait_until_finished()

    def close(self) -> None:
        with self._reporting_failure():
            self._manager.close()

    def hosts_agree_to_stop(self, step: int) -> bool:
        return jax.process_count() > 1 and self._manager.reached_preemption(step)

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error).partition(" [")[0]
            raise RunError(f"Saving a checkpoint failed: {cause}. {what_is_kept(self._folder)}") from error


def what_is_kept(folder: RunFolder) -> str:
    steps = folder.steps()
    return f"The checkpoint of step {steps[-1]} is intact." if steps else "No checkpoint was saved."
