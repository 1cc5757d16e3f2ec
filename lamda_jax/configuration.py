"""Gin: the names that it can configure, and reading files and bindings into a job."""

import contextlib
import dataclasses
import importlib.resources
import inspect
import io
import logging
import re
import tokenize
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Protocol, runtime_checkable

import gin
import jax
from etils import epath

from lamda_jax import cluster, loading, storage
from lamda_jax.correction import configurables as correction
from lamda_jax.data.corpus import Corpus, Dataset
from lamda_jax.dialog.tuning.stages import DialogTuning
from lamda_jax.errors import InputError, first_line, suggestion
from lamda_jax.finetuning import Finetuning
from lamda_jax.model.config import ModelConfig, Rotary
from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import MeshShape
from lamda_jax.pretraining import Pretraining
from lamda_jax.run_folder import RunFolder
from lamda_jax.training.keeping import Keep
from lamda_jax.training.optimizers import Optimizer, Schedule
from lamda_jax.training.planning.hardware import Hardware
from lamda_jax.training.run import Run
from lamda_jax.unlearning import configurables as unlearning

CONFIGURABLES = (
    Corpus,
    Dataset,
    DialogTuning,
    Execution,
    Finetuning,
    Hardware,
    Keep,
    MeshShape,
    ModelConfig,
    Optimizer,
    Pretraining,
    Rotary,
    Run,
    Schedule,
    *correction.CONFIGURABLES,
    *unlearning.CONFIGURABLES,
)
_DERIVED = {(Corpus, "vocab_size"), (Run, "gin_config")}
_NOT_TEXT = re.compile(r"True|False|[@\[({].*|[-+]?(\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.DOTALL)
SHIPPED = epath.Path(str(importlib.resources.files("lamda_jax.gin_configs")))


@runtime_checkable
class Job(Protocol):
    @property
    def run(self) -> Run: ...

    def prepare(self) -> Any: ...

    def train(self) -> RunFolder: ...


def configure(files: Sequence[str], bindings: Sequence[str] = (), imports: Sequence[str] = ()) -> Job:
    """The job that `JOB` names. A binding is `NAME=VALUE`, where text needs no quotes."""
    gin.clear_config()
    gin.parse_config_file(f"{SHIPPED}/runs/defaults.gin", print_includes_and_imports=False)
    defaults = _macros()
    for file in files:
        with _reported(file):
            gin.parse_config_file(file, print_includes_and_imports=False)
    for binding in bindings:
        with _reported(f"--gin.{binding}"):
            gin.parse_config(_quoted(binding))
    names = [binding.partition("=")[0].strip() for binding in bindings]
    _check_macros(may_be_unused=defaults.difference(names))
    # Preparation runs the imports again, so they must not be what connected the hosts.
    if imports and (cluster.is_joined() or not jax.distributed.is_initialized()):
        gin.bind_parameter("Corpus.imports", tuple(imports))
    with _reported("The configuration"):
        job: Any = gin.get_configurable("JOB/gin.macro")()  # Called, so that the operative config holds it.
        gin.get_configurable("Hardware")()  # Likewise, and so that one command line serves a plan and its run.
    if not isinstance(job, Job):
        raise InputError("No gin file says what to run. Add one such as --gin_file=gin_configs/runs/pretrain.gin.")
    for name in [*names, *_scoped_names()]:
        _check_was_read(name)
    run = dataclasses.replace(job.run, gin_config=_operative_config())
    return dataclasses.replace(job, run=run)  # type: ignore[type-var]


def configure_plan(files: Sequence[str], bindings: Sequence[str] = ()) -> tuple[ModelConfig, Run, Hardware]:
    """The arguments of `plan`. A model's gin file may stand in for an initial checkpoint that is yet to be trained."""
    job = configure([f"{SHIPPED}/runs/plan.gin", *files], bindings)
    if initial := job.run.initial_checkpoint:
        model = loading.config_of(initial, activation=getattr(job, "t5x_activation", None))
    else:
        with _reported("The configuration"):
            model = getattr(job, "model", None) or gin.get_configurable("MODEL/gin.macro")()
    if not isinstance(model, ModelConfig):
        raise InputError(
            "There is no model to plan for. Add a file such as --gin_file=gin_configs/models/lamda_2b.gin, "
            "or name one with --gin.INITIAL_CHECKPOINT_PATH=MODEL."
        )
    if not isinstance(job, Pretraining | Finetuning):
        logging.getLogger(__name__).warning(
            f"A plan counts a next-token step on BATCH_SIZE rows of SEQUENCE_LENGTH. {type(job).__name__} also "
            "evaluates or generates, and may shape its rows otherwise, so leave it more room."
        )
    return model, job.run, gin.get_configurable("Hardware")()


def _operative_config() -> str:
    """Gin writes a setting under its macro's scope, where it would win over a later binding of the plain name."""
    return re.sub(r"^(# Parameters for )?(JOB|MODEL)/", r"\1", gin.operative_config_str(), flags=re.MULTILINE)


def _locate(file: str) -> epath.Path:
    """The user's own file wins over a shipped one of the same name."""
    shipped = SHIPPED / file.removeprefix("lamda_jax/").removeprefix("gin_configs/")
    for path in (storage.absolute(file), shipped):
        if path.exists() and not path.is_dir():
            return path
    known = [f"gin_configs/{path.parent.name}/{path.name}" for path in SHIPPED.glob("*/*.gin")]
    raise InputError(f"There is no gin file {file}. {suggestion(file, known)}")


def _open(file: str) -> io.StringIO:
    text = io.StringIO(storage.read_text(_locate(file)))
    text.name = file  # Gin names it in errors.
    return text


def _quoted(binding: str) -> str:
    name, equals, value = (part.strip() for part in binding.partition("="))
    if not equals:
        raise InputError(f"--gin.{binding} has no value. Write --gin.{binding}=VALUE.")
    is_gin = value == "None" or value.startswith(("'", '"', "%"))
    is_gin = is_gin or value.startswith(("['", '["'))
    is_path = name.endswith(("_DIR", "_PATH", "_dir"))  # Even one such as 2027 or [old].
    return f"{name} = {value if is_gin or (_NOT_TEXT.fullmatch(value) and not is_path) else repr(value)}"


def _macros() -> set[str]:
    return {scope for scope, selector in gin.config._CONFIG if selector == "gin.macro"}


def _check_macros(may_be_unused: set[str]) -> None:
    """Gin takes a misspelt macro as a new one, and the run would go on without the value."""
    references = gin.config.iterate_references(gin.config._CONFIG)
    used = {"JOB"} | {"/".join(one.scopes) for one in references if one.configurable.selector == "gin.macro"}
    for name in sorted(_macros() - used - may_be_unused):
        raise InputError(f"Nothing uses the gin macro {name}. {suggestion(name, used)}")
    for name in sorted(used - _macros()):
        raise InputError(f"The gin macro %{name} has no value. {suggestion(name, _macros() - {name})}")


def _scoped_names() -> Iterator[str]:
    """The bindings that are meant for one object. A data set with a location may be defined and left unused."""
    for (scope, selector), values in gin.config._CONFIG.items():
        module, _, cls = selector.partition(".")
        if module == "lamda_jax" and (scope or cls == "Dataset") and "location" not in values:
            yield from (f"{scope}/{cls}.{name}".lstrip("/") for name in values)


def _check_was_read(name: str) -> None:
    """Nor does it mind a binding for a scope or a class that the job never builds."""
    if "." in name:
        scope, _, selector, _ = gin.config.ParsedBindingKey.parse(name)
        built = [where for where, what in gin.config._OPERATIVE_CONFIG if what == selector]
        is_read = any(not scope or f"{where}/".startswith(f"{scope}/") for where in built)
        if selector.startswith("lamda_jax.") and not is_read:
            raise InputError(f"{name} would have no effect: this run builds no {name.rpartition('.')[0]}.")


@contextlib.contextmanager
def _reported(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error).split("\n  In ")[0]) from None  # Gin appends each call that it was in.
    except (
        ValueError,
        TypeError,
        SyntaxError,
        ImportError,
        RuntimeError,
        RecursionError,
        tokenize.TokenError,
    ) as error:
        message, classes = str(error), {cls.__name__: cls for cls in CONFIGURABLES}
        cause = first_line(error)
        if found := re.search(r"Configurable '(?:.*[/.])?(\w+)' doesn't have a parameter named '(\w+)'", message):
            fields = inspect.signature(gin.get_configurable(found[1])).parameters
            cause = f"{found[1]} has no parameter {found[2]}. {suggestion(found[2], fields)}"
        elif found := re.search(r"No configurable matching (?:reference )?'@?(?:.*/)?([\w.]+)", message):
            cause = f"Gin knows no {found[1]}. {suggestion(found[1], classes)}"
        elif found := re.search(r"Failed to parse token '(.*)'", message):
            cause = f"{found[1]} is not a value. In a gin file, and inside brackets, text needs quotes."
        if line := re.search(r'In file "(.+)", line (\d+)', message):
            where = f"{line[1]}, line {line[2]}"
        elif isinstance(error, SyntaxError) and error.filename:
            where = f"{error.filename}, line {error.lineno}"
        raise InputError(f"{where}: {cause}") from None


def _fits(value: Any, hint: Any) -> bool:
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (types.UnionType, typing.Union):
        return any(_fits(value, part) for part in parts)
    if kind is Literal:  # The class knows which words it takes.
        return isinstance(value, str)
    if kind is Mapping:
        return isinstance(value, dict) and all(_fits(k, parts[0]) and _fits(v, parts[1]) for k, v in value.items())
    if kind in (Sequence, tuple, list):
        return isinstance(value, list | tuple) and all(_fits(item, parts[0]) for item in value)
    if kind in (int, float):
        return type(value) in (int, kind)
    return kind is Any or isinstance(value, kind)


def _register(cls: Any) -> None:
    """Gin hands over whatever was typed, so values are checked against the fields' annotations."""
    hints = typing.get_type_hints(cls)

    def build(**values: Any) -> Any:
        for name, value in values.items():
            if _fits(value, hint := hints[name]):
                continue
            if not (isinstance(value, float) and value.is_integer() and _fits(0, hint)):  # As in 1e5 steps.
                wanted = hint.__name__ if isinstance(hint, type) else re.sub(r"\w+\.", "", str(hint))
                raise InputError(f"{cls.__name__}.{name} must be {wanted}, not {value!r}.")
            values[name] = int(value)
        return cls(**values)

    signature = inspect.signature(cls)
    keywords = [
        one.replace(kind=one.KEYWORD_ONLY) for one in signature.parameters.values() if (cls, one.name) not in _DERIVED
    ]
    build.__signature__ = signature.replace(parameters=keywords)  # type: ignore[attr-defined]
    gin.external_configurable(build, name=cls.__name__, module="lamda_jax")


for _class in CONFIGURABLES:
    _register(_class)
# Before gin's own reader, which knows neither object storage nor the shipped files.
gin.config._FILE_READERS.insert(0, (_open, lambda file: bool(_locate(file))))
