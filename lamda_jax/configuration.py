"""Gin: the names that it can configure, and reading files and bindings into a job."""

import contextlib
import dataclasses
import importlib.resources
import inspect
import io
import re
import tokenize
import types
import typing
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import gin
from etils import epath

from lamda_jax.data.corpus import Corpus, Dataset
from lamda_jax.errors import InputError, suggestion
from lamda_jax.model.config import ModelConfig, Rotary
from lamda_jax.model.execution import Execution
from lamda_jax.model.sharding import MeshShape
from lamda_jax.pretraining import Pretraining
from lamda_jax.run_folder import RunFolder
from lamda_jax.training.checkpoints import Keep
from lamda_jax.training.optimizers import Optimizer, Schedule
from lamda_jax.training.run import Run

CONFIGURABLES = (
    Corpus,
    Dataset,
    Execution,
    Keep,
    MeshShape,
    ModelConfig,
    Optimizer,
    Pretraining,
    Rotary,
    Run,
    Schedule,
)
_DERIVED = {(Corpus, "vocab_size"), (Run, "gin_config")}
SHIPPED = epath.Path(str(importlib.resources.files("lamda_jax.gin_configs")))


class Job(Protocol):
    def prepare(self) -> Any: ...

    def train(self) -> RunFolder: ...


def configure(files: Sequence[str], bindings: Sequence[str] = (), imports: Sequence[str] = ()) -> Job:
    """The job that `JOB` names. A binding is `NAME=VALUE`, where text needs no quotes."""
    gin.clear_config()
    for file in ("gin_configs/runs/defaults.gin", *files):
        with _reported(file):
            gin.parse_config_file(file, print_includes_and_imports=False)
    for binding in bindings:
        with _reported(f"--gin.{binding}"):
            gin.parse_config(_quoted(binding))
    _check_macros()
    if imports:
        gin.bind_parameter("Corpus.imports", tuple(imports))
    with _reported("The configuration"):
        reference = gin.query_parameter("%JOB")
        if not isinstance(reference, gin.config.ConfigurableReference):
            raise InputError(
                "No gin file says what to run. Add one such as --gin_file=gin_configs/runs/pretrain.gin."
            )
        job = reference.scoped_configurable_fn()
    return dataclasses.replace(job, run=dataclasses.replace(job.run, gin_config=gin.operative_config_str()))


def _locate(file: str) -> epath.Path:
    """The user's own file wins over a shipped one of the same name."""
    shipped = SHIPPED / file.removeprefix("lamda_jax/").removeprefix("gin_configs/")
    for path in (epath.Path(file).expanduser(), shipped):
        if path.exists() and not path.is_dir():
            return path
    known = [f"gin_configs/{path.parent.name}/{path.name}" for path in SHIPPED.glob("*/*.gin")]
    raise InputError(f"There is no gin file {file}. {suggestion(file, known)}")


def _open(file: str) -> io.StringIO:
    text = io.StringIO(_locate(file).read_bytes().decode("utf-8-sig"), newline=None)
    text.name = file  # Gin names it in errors.
    return text


def _quoted(binding: str) -> str:
    name, equals, value = (part.strip() for part in binding.partition("="))
    if not equals:
        raise InputError(f"--gin.{binding} has no value. Write --gin.{binding}=VALUE.")
    if (
        value != "None"
        and not value.startswith(("'", '"', "%"))
        and (name.endswith(("_DIR", "_PATH", "_dir")) or _is_bare_text(value))
    ):
        value = repr(value)
    return f"{name} = {value}"


def _is_bare_text(value: str) -> bool:
    return not re.fullmatch(
        r"True|False|[@\[({].*|[-+]?(\d[\d_]*\.?\d*|\.\d+)(e[-+]?\d+)?", value, re.DOTALL | re.IGNORECASE
    )


def _check_macros() -> None:
    """Gin takes a misspelt macro as a new one, and the run would go on without the value."""
    config = gin.config._CONFIG
    defined = {scope for scope, selector in config if selector == "gin.macro"}
    references = gin.config.iterate_references(config)
    used = {"JOB"} | {"/".join(one.scopes) for one in references if one.configurable.selector == "gin.macro"}
    for name in sorted(defined - used):
        raise InputError(f"Nothing uses the gin macro {name}. {suggestion(name, used)}")
    for name in sorted(used - defined):
        raise InputError(f"The gin macro %{name} has no value. {suggestion(name, defined)}")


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
        cause = message.splitlines()[0]
        if found := re.search(
            r"Configurable '(?:.*[/.])?(\w+)' doesn't have a parameter named '(\w+)'", message
        ):
            fields = inspect.signature(gin.get_configurable(found[1])).parameters
            cause = f"{found[1]} has no parameter {found[2]}. {suggestion(found[2], fields)}"
        elif found := re.search(r"No configurable matching (?:reference )?'@?(?:.*/)?([\w.]+)", message):
            cause = f"Gin knows no {found[1]}. {suggestion(found[1], classes)}"
        if line := re.search(r'In file "(.+)", line (\d+)', message):
            where = f"{line[1]}, line {line[2]}"
        raise InputError(f"{where}: {cause}") from None


def _register(cls: Any) -> None:
    """Gin hands over whatever was typed, so plain values are checked against the fields' annotations."""
    hints = typing.get_type_hints(cls)

    def build(**values: Any) -> Any:
        for name, value in values.items():
            hint = hints[name]
            allowed = set(typing.get_args(hint) if isinstance(hint, types.UnionType) else [hint])
            if allowed & {int, float, bool, str} and type(value) not in allowed | (
                {int} if float in allowed else set()
            ):
                if not (int in allowed and isinstance(value, float) and value.is_integer()):
                    raise InputError(
                        f"{cls.__name__}.{name} must be {getattr(hint, '__name__', hint)}, not {value!r}."
                    )
                values[name] = int(value)
        return cls(**values)

    signature = inspect.signature(cls)
    keywords = [
        one.replace(kind=one.KEYWORD_ONLY)
        for one in signature.parameters.values()
        if (cls, one.name) not in _DERIVED
    ]
    build.__signature__ = signature.replace(parameters=keywords)  # type: ignore[attr-defined]
    gin.external_configurable(build, name=cls.__name__, module="lamda_jax")


for _class in CONFIGURABLES:
    _register(_class)
# Before gin's own reader, which knows neither object storage nor the shipped files.
gin.config._FILE_READERS.insert(0, (_open, lambda file: bool(_locate(file))))
