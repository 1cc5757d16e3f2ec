"""Parses the command line and turns errors into exit codes. Nothing heavy is imported until a command runs."""

import argparse
import contextlib
import gc
import importlib
import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence

from lamda_jax.cli.arguments import build_parser
from lamda_jax.cli.output import is_silent, keep_stdout_for_results
from lamda_jax.errors import InputError, RunError, exit_code


def main(argv: Sequence[str] | None = None) -> int:
    try:
        options = _parse(list(sys.argv[1:] if argv is None else argv))
        _log_to_stderr()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        _import_user_code(options.imports)
        module, function = options.handler.split(":")
        with contextlib.ExitStack() as stack:
            with _kept_for_good() if argv is None and not options.imports else contextlib.nullcontext():
                stack.enter_context(_other_hosts(options))
                handler = getattr(importlib.import_module(f"lamda_jax.cli.{module}"), function)
            handler(options)
    except BrokenPipeError as error:  # The reader, such as `head`, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return exit_code(error)
    except (InputError, RunError, OSError) as error:
        print(f"lamda: {error}", file=sys.stderr)
        return exit_code(error)
    except KeyboardInterrupt as error:
        return exit_code(error)
    return 0


def _parse(words: list[str]) -> argparse.Namespace:
    """Takes `--gin.NAME=VALUE` and `--gin.NAME VALUE` as bindings, which argparse cannot declare."""
    rest, bindings = [], []
    while words:
        word = words.pop(0)
        if not word.startswith("--gin."):
            rest.append(word)
        elif "=" not in word and words and not words[0].startswith("--"):
            bindings.append(f"{word.removeprefix('--gin.')}={words.pop(0)}")
        else:
            bindings.append(word.removeprefix("--gin."))
    options = build_parser().parse_args(rest)
    if bindings and "gin_file" not in options:
        raise InputError(f"lamda {options.command} takes no gin bindings.")
    if steps := getattr(options, "profile", None):
        bindings.append(f"Run.profile_steps={steps}")
    options.bindings = bindings
    return options


@contextlib.contextmanager
def _kept_for_good() -> Iterator[None]:
    """Hides what is imported from the garbage collector, whose passes over JAX's modules take most of a second.

    What exists by then is not finalised at exit, so this is only for a process that holds nobody else's open files.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _other_hosts(options: argparse.Namespace) -> Iterator[None]:
    if "join_timeout" not in options:
        yield
        return
    from lamda_jax import cluster

    settings = dict(vars(options))
    *place, timeout = (settings.pop(name) for name in ("coordinator", "num_hosts", "host_id", "join_timeout"))
    settings |= {f"--gin.{name}": value for name, _, value in (one.partition("=") for one in settings.pop("bindings"))}
    with cluster.joined(*place, timeout=timeout, settings=settings):
        if cluster.is_joined():
            keep_stdout_for_results()
        yield


def _log_to_stderr() -> None:
    from tqdm import tqdm

    class AboveProgressBars(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            tqdm.write(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), sys.stderr)

    logger = logging.getLogger("lamda_jax")
    handler = AboveProgressBars()
    handler.addFilter(lambda record: not is_silent())
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def _import_user_code(names: Sequence[str]) -> None:
    from lamda_jax.user_code import import_user_code

    for name in names:
        import_user_code(name)
    if tensorflow := sys.modules.get("tensorflow"):  # A SeqIO task imports it, and it would take the devices' memory.
        for kind in ("GPU", "TPU"):
            tensorflow.config.set_visible_devices([], kind)


if __name__ == "__main__":
    sys.exit(main())
