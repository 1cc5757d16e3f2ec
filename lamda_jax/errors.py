"""The errors that the command line reports without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Something that the user gave is wrong. The message names it and the cause; `lamda` exits with 2."""


class RunError(RuntimeError):
    """Work that had started could not go on. The message says what is left; `lamda` exits with 1."""


class Diverged(RunError):
    """A loss, a weight or a logit is no longer finite."""


class Stopped(RunError):
    """A signal asked a run to stop, and it saved. `lamda` exits with 143, as a process that SIGTERM ended does."""


class Abandoned(Exception):
    """Nobody waits for the result any more, so the work is not done."""


def exit_code(error: BaseException) -> int:
    codes = {InputError: 2, KeyboardInterrupt: 130, BrokenPipeError: 141, Stopped: 143}
    return next((code for kind, code in codes.items() if isinstance(error, kind)), 1)


def first_line(error: BaseException) -> str:
    """Of another library's error, to give as a cause. Some have no message."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to end an error about an unknown `name` with: the closest known name, or all of them."""
    by_lower_case = {option.lower(): option for option in known}
    if close := difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]}?"
    return f"Choose from: {', '.join(sorted(by_lower_case.values()))}."
