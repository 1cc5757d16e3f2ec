"""Which files a location names, and whether they have changed."""

import base64
import concurrent.futures
import glob
import hashlib
import logging
import os
import pathlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from etils import epath

from lamda_jax import storage
from lamda_jax.errors import InputError

logger = logging.getLogger(__name__)

SUFFIXES = {
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
    ".csv": "csv",
    ".tsv": "tsv",
    ".parquet": "parquet",
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".rst", ".log"], "text"),
}
_ABOUT_THE_DATA = re.compile(r"(readme|licen[cs]e|copying|notice)(\.\w+)?|dataset_infos?\.json", re.IGNORECASE)


class File(NamedTuple):
    path: str
    size: int
    version: str
    """Changes whenever the file is written: its times, or in a bucket the checksum of its content."""


class MissingError(InputError):
    """A location names nothing."""


def is_gzipped(path: str) -> bool:
    return path.lower().endswith(".gz")


def format_of(path: str) -> str | None:
    return SUFFIXES.get(pathlib.PurePath(path.lower().removesuffix(".gz")).suffix)


def data_files(location: epath.PathLike, *, any_suffix: bool = False) -> list[File]:
    """The file itself, or in order of name the data files in a folder or among a glob's matches."""
    root = os.fspath(location)
    files = all_files(root)
    if [file.path for file in files] == [_expanded(root)]:
        return files
    if any(format_of(file.path) not in ("text", None) for file in files):
        files = [file for file in files if not _ABOUT_THE_DATA.fullmatch(pathlib.PurePath(file.path).name)]
    known = [file for file in files if any_suffix or format_of(file.path)]
    if not known:
        raise InputError(f"{root} holds no data files. Their names end in one of {', '.join(SUFFIXES)}.")
    if len(known) < len(files):
        example = next(file.path for file in files if not format_of(file.path))
        logger.warning("Left out %d file(s) of unknown kind, such as %s.", len(files) - len(known), example)
    return known


def all_files(location: str) -> list[File]:
    """Every file at a location but the hidden ones."""
    root = _expanded(location)
    return sorted(set(_bucket_files(root) if storage.is_remote(root) else _local_files(root)))


def _expanded(location: str) -> str:
    return location if storage.is_remote(location) else os.fspath(pathlib.Path(location).expanduser())


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _local_files(root: str) -> Iterator[File]:
    matches = [root] if pathlib.Path(root).exists() else glob.glob(root, recursive=True)  # noqa: PTH207
    if not matches:
        raise MissingError(f"{root} does not exist.")
    for match in matches:
        yield from _walk(pathlib.Path(match), frozenset())


def _walk(path: pathlib.Path, ancestors: frozenset[pathlib.Path]) -> Iterator[File]:
    try:
        if not path.is_dir():
            status = path.stat()
            yield File(os.fspath(path), status.st_size, f"{status.st_mtime_ns}/{status.st_ctime_ns}")
        elif (real := path.resolve()) not in ancestors:  # A link may lead back up.
            for child in path.iterdir():
                if not _is_hidden(child.name):
                    yield from _walk(child, ancestors | {real})
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def _bucket_files(root: str) -> Iterator[File]:
    import fsspec  # One listing gives sizes and checksums, which epath would ask for object by object.

    scheme = root.partition("://")[0]
    bucket = fsspec.filesystem(scheme)
    found = bucket.glob(root, detail=True) if glob.has_magic(root) else bucket.find(root, detail=True)
    if not found:
        raise MissingError(f"{root} does not exist.")
    for name, info in found.items():
        path = f"{scheme}://{name.lstrip('/')}"
        if info["type"] == "directory":
            yield from _bucket_files(path)
        elif not name.endswith("/") and not any(map(_is_hidden, path.removeprefix(root).split("/"))):
            yield File(path, info["size"], str(info.get("crc32c") or info["ETag"]))


def listing_digest(files: Sequence[File]) -> str:
    """Cheap, and equal only while the files stay where they are, untouched."""
    return hashlib.sha256(repr([tuple(file) for file in files]).encode()).hexdigest()


def content_digest(files: Sequence[File]) -> str:
    """Equal for files of the same formats and content in the same order, wherever they are."""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        digests = [(format_of(file.path), one) for file, one in zip(files, pool.map(_digest, files), strict=True)]
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:16]


def _digest(file: File) -> str:
    """The size and CRC-32C, as Cloud Storage reports them, so that a corpus can move into a bucket."""
    if storage.is_remote(file.path):
        return f"{file.size}/{file.version}"
    import google_crc32c

    checksum = google_crc32c.Checksum()
    try:
        with pathlib.Path(file.path).open("rb") as stream:
            while block := stream.read(1 << 20):
                checksum.update(block)
    except OSError as error:
        raise InputError(f"{file.path} cannot be read: {error.strerror}.") from None
    return f"{file.size}/{base64.b64encode(checksum.digest()).decode()}"
