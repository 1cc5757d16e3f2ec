"""Small files in folders that may be on object storage."""

import concurrent.futures
import contextlib
import importlib.util
import io
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from etils import epath

from lamda_jax.errors import InputError

T = TypeVar("T")
_DRIVERS = {"gs": "gcsfs", "s3": "s3fs", "az": "adlfs", "hf": "huggingface_hub"}
"""The schemes that etils opens."""


def is_remote(path: epath.PathLike) -> bool:
    """Whether it is on object storage. Any other URL is refused, since nothing here can open one."""
    scheme, is_url, _ = os.fspath(path).partition("://")
    if is_url and scheme not in _DRIVERS:
        raise InputError(
            f"{path} is a URL, and a path on a disk or on gs:// is needed. Download a file first. "
            "Name what is on the hub as owner/name, and an API with --endpoint."
        )
    if is_url and not importlib.util.find_spec(_DRIVERS[scheme]):
        raise InputError(f"{path} needs the package {_DRIVERS[scheme]}, which is not installed.")
    return bool(is_url)


def absolute(path: epath.PathLike) -> epath.Path:
    if not is_remote(path):
        return epath.Path(path).expanduser().resolve()
    found: Any = epath.Path(path)
    # fsspec keeps a listing for ever, and would hide what other hosts and TensorStore have written since.
    if open_filesystem := getattr(found._backend, "fs", None):
        listings = open_filesystem(path).dircache
        listings.use_listings_cache = False
        listings.clear()
    return found


def lasting_name(name: str) -> str:
    """A path as it reads from any working folder. What is not there, such as a hub name, stays as it is."""
    return str(path) if (path := absolute(name)).exists() else name


def is_same(one: str, other: str) -> bool:
    """Whether two paths lead to one place, where there need be nothing. `absolute` follows no link."""
    if one == other or is_remote(one) or is_remote(other):
        return one.rstrip("/") == other.rstrip("/")
    return os.path.realpath(absolute(one)) == os.path.realpath(absolute(other))


def each(ask: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Many small requests at once, since in a bucket each takes a round trip."""
    with concurrent.futures.ThreadPoolExecutor(32) as pool:
        return list(pool.map(ask, items))


def kvstore(folder: epath.Path) -> Any:
    """The folder as TensorStore names it. A local path is no URL, since it may hold `%` or `#`."""
    return f"{folder}/" if is_remote(folder) else {"driver": "file", "path": f"{folder}/"}


def tensorstore_cause(error: BaseException) -> str:
    """Without the specification and the source lines that TensorStore appends."""
    return str(error).partition(" [")[0].rstrip(".")


def cache_folder(name: str) -> Path:
    """For what can be made again."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lamda-jax" / name


def write_whole(path: epath.Path, content: bytes) -> None:
    """Writes a file so that a reader, a kill or a full disk meets the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if is_remote(path):  # An object appears whole or not at all, and cannot be renamed.
        path.write_bytes(content)
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: epath.Path, value: Any) -> None:
    write_whole(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())


def write_json_lines(path: epath.Path, rows: Iterable[Any]) -> None:
    write_whole(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())


def read_text(path: epath.Path) -> str:
    try:
        return io.StringIO(path.read_bytes().decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 ({error.reason}). Save it as UTF-8.") from None


def read_json(path: epath.Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} does not exist.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def read_versioned(path: epath.Path, version: int) -> dict[str, Any]:
    """Reads one of our own JSON files, and refuses one that a later release wrote."""
    content = read_json(path)
    found = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(found, int):
        raise InputError(f"{path} has no format_version, so lamda-jax did not write it.")
    refuse_later(path, found, version)
    return content


def refuse_later(name: object, found: int, version: int) -> None:
    if found > version:
        raise InputError(f"{name} has format version {found} and this release reads {version}. Upgrade lamda-jax.")


@contextlib.contextmanager
def interpreting(path: epath.Path) -> Iterator[None]:
    """For a block that takes a JSON file's fields apart: one that is missing or of another type is the file's fault."""
    try:
        yield
    except KeyError as error:
        raise InputError(f"{path} is damaged: it lacks the field {error}.") from None
    except (TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
