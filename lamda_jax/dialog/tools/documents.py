"""Retrieval over the user's documents, and the saved index that a second start reuses."""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import logging
import os
import pathlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable

from etils import epath

from lamda_jax import storage
from lamda_jax.data.files import listing_digest
from lamda_jax.dialog.tools.index import FORMAT_VERSION, Index
from lamda_jax.dialog.tools.passages import PASSAGE_WORDS
from lamda_jax.dialog.tools.sources import Passage, document_files, read_passages
from lamda_jax.dialog.tools.toolset import Snippet
from lamda_jax.errors import InputError, RunError

logger = logging.getLogger(__name__)

RESULTS = 5
_DAY = 24 * 3600


@dataclasses.dataclass(frozen=True)
class Documents:
    """A tool that returns the passages that best match a query."""

    index: Index

    @classmethod
    def open(cls, path: epath.PathLike, *, words: int = PASSAGE_WORDS) -> "Documents":
        """A file, folder or glob, cut into passages of about `words` words. It is indexed once, until it changes."""
        if not os.fspath(path):
            raise InputError("The path of the documents is empty.")
        if words < 1:
            raise InputError(f"A passage has at least one word, not {words}.")
        location = os.fspath(storage.absolute(path))
        documents = document_files(location, ignoring=storage.cache_folder("documents").resolve())
        state = _digest(listing_digest(documents), importlib.metadata.version("tantivy"))
        folder = storage.cache_folder("documents") / _digest(location, words) / f"v{FORMAT_VERSION}-{state}"
        with contextlib.suppress(ValueError, OSError):  # It is missing or damaged.
            return cls(Index.load(folder))
        logger.info("Indexing %d file(s) of %s.", len(documents), location)
        return cls(_saved(lambda into: Index.build(read_passages(location, documents, words), into), folder))

    @classmethod
    def of(cls, snippets: Iterable[str | Snippet]) -> "Documents":
        """An index in memory, over passages that are returned as they were given."""
        return cls(Index.build(Passage(one, None) if isinstance(one, str) else Passage(*one) for one in snippets))

    def __call__(self, query: str, limit: int = RESULTS) -> list[Snippet]:
        # The same passage may be in several files, and asking again should give something new.
        first: dict[str, Snippet] = {}
        for snippet in self.index.search(query, 4 * limit):
            first.setdefault(snippet.text, snippet)
        return list(first.values())[:limit]

    def __len__(self) -> int:
        return len(self.index)


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _saved(build: Callable[[pathlib.Path | None], Index], folder: pathlib.Path) -> Index:
    """Builds beside `folder` and renames, so that no start meets half an index. Only its owner can read it."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        partial = pathlib.Path(tempfile.mkdtemp(prefix="partial-", dir=folder.parent))
    except OSError as error:
        logger.warning("The index is not saved, since %s cannot be written: %s.", folder.parent, error.strerror)
        return build(None)
    try:
        index = build(partial)
        with contextlib.suppress(OSError):  # Another start is saving the same.
            _remove_outdated(folder.parent)
            partial.rename(folder)
        return index
    except InputError:
        raise
    except ValueError as error:  # How Tantivy reports a full disk.
        raise RunError(f"The index could not be written to {folder.parent}: {error}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _remove_outdated(parent: pathlib.Path) -> None:
    """Earlier indexes, and what a killed start left. A process that has one open goes on reading it."""
    for folder in parent.iterdir():
        if not folder.name.startswith("partial-") or folder.stat().st_mtime < time.time() - _DAY:
            shutil.rmtree(folder, ignore_errors=True)
