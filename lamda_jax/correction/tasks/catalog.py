"""Tasks by name, and from a corrector's folder."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from lamda_jax import storage
from lamda_jax.correction.tasks.constraints import Constraints
from lamda_jax.correction.tasks.math_programs import MathPrograms
from lamda_jax.correction.tasks.task import FORMAT_VERSION, Task
from lamda_jax.correction.tasks.toxicity import Toxicity
from lamda_jax.correction.tasks.user_task import Function, UserTask
from lamda_jax.errors import InputError, suggestion
from lamda_jax.user_code import import_function

logger = logging.getLogger(__name__)

TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (MathPrograms, Constraints, Toxicity)}


def open_task(task: str | Task | Function, **options: Any) -> Task:
    """One of `TASKS`, or a value function or a subclass of `Task`, which may be named as `module:function`."""
    if isinstance(task, Task):
        return dataclasses.replace(task, **_checked(type(task), options)) if options else task
    if isinstance(task, str) and task not in TASKS and ":" not in task:
        raise InputError(f"There is no task {task}. {suggestion(task, TASKS)} Your own is named as module:function.")
    found = (TASKS.get(task) or import_function(task)) if isinstance(task, str) else task
    if isinstance(found, type) and issubclass(found, Task):
        return found(**_checked(found, options))
    return UserTask(function=task, **_checked(UserTask, getattr(found, "task_options", {}) | options))


def restore_task(description: Mapping[str, Any], name: str | Task | Function | None = None, **options: Any) -> Task:
    """The task that `Task.describe` recorded, or the one named, with the recorded options if it is the same.

    A folder may come from anyone, so nothing that it names is imported: the user must name their own task again.
    """
    match description:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            storage.refuse_later("The task", version, FORMAT_VERSION)
        case {"format_version": int(), "name": str(kind), "options": dict(stored)}:
            function = str(description.get("function", ""))
        case _:
            raise InputError("The corrector's record of its task is damaged: it lacks a version, a name or options.")
    if isinstance(name, Task):
        return open_task(name, **options)
    if name is None and kind not in TASKS:
        shown = function or "module:Class"
        raise InputError(f"The corrector's task is its user's own code. If you trust that, name it: --task {shown!r}.")
    task = open_task(name or kind)
    own_name = task.label.rpartition(":")[2] if isinstance(task, UserTask) else ""
    if (task.name, own_name) != (kind, function.rpartition(":")[2]):  # The function's file may have moved.
        return open_task(task, **options)
    data = task.describe()["options"]  # A record may not set the fields that hold code.
    if unknown := sorted(stored.keys() - data.keys()):
        raise InputError(f"The corrector's record of its task has an unknown option, {unknown[0]}.")
    if "hints" in description and not options.get("hints"):
        logger.warning("The corrector learnt from hints by %s, and will now have none.", description["hints"])
    return open_task(task, **stored | options)


def _checked(kind: type[Task], options: dict[str, Any]) -> dict[str, Any]:
    known = [field.name for field in dataclasses.fields(kind) if field.init]
    for option in options:
        if option not in known:
            raise InputError(f"The task {kind.name} has no option {option}. {suggestion(option, known)}")
    return options
