"""The user's own Python, as `--import` and `--tool` name it."""

import ast
import hashlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from lamda_jax.errors import InputError, suggestion


def import_user_code(name: str) -> ModuleType:
    """Imports a file or module once. A file sees its neighbours; a module may be in the working folder."""
    path = _locate(name)
    try:
        if not _is_file(name):
            return importlib.import_module(name)
        _search(path.parent)
        for module_name in (path.stem, f"user_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"):
            found = sys.modules.get(module_name)
            if found and getattr(found, "__file__", None) == str(path):
                return found
            if not found and module_name.isidentifier() and _origin(module_name) in (path, None):
                break  # The file's own name, unless another module has it.
        spec = importlib.util.spec_from_file_location(module_name, path)
        assert spec and spec.loader
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[module_name]
            raise
        return module
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Importing {name} failed: {type(error).__name__}: {error}") from error


def import_function(name: str) -> Callable[..., Any]:
    """The function that `module:function` or `file.py:function` names."""
    where, _, function = name.rpartition(":")
    if not (where and function):
        raise InputError(f"{name} names no function. Write module:function or file.py:function.")
    members = vars(import_user_code(where))
    if not callable(members.get(function)):
        known = [key for key, value in members.items() if callable(value) and not key.startswith("_")]
        raise InputError(f"{where} has no function {function}. {suggestion(function, known) if known else ''}".strip())
    return members[function]


def code_digest(name: str) -> str:
    """Changes with the code of a file or module, but not with its comments or layout. It is not run."""
    try:
        code = ast.unparse(ast.parse(_locate(name).read_bytes()))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"Importing {name} failed: {type(error).__name__}: {error}") from None
    return hashlib.sha256(code.encode()).hexdigest()[:16]


def _is_file(name: str) -> bool:
    return name.endswith(".py") or "/" in name


def _locate(name: str) -> Path:
    if _is_file(name):
        path = Path(name).expanduser().resolve()
        if not (path.is_file() and path.suffix == ".py"):
            raise InputError(f"Cannot import {name}: there is no such Python file.")
        return path
    _search(Path.cwd())
    if not (origin := _origin(name)):
        raise InputError(f"Cannot import {name}: there is no such module. A file's name ends in .py.")
    return origin


def _search(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _origin(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return Path(spec.origin).resolve() if spec and spec.origin else None
