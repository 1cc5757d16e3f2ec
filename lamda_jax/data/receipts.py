"""How far a worker on another machine got with a shard.

Only the launcher writes the manifest. A worker leaves a receipt beside its pieces, so its work outlasts the launcher.
"""

import itertools
from collections.abc import Iterable, Iterator

from etils import epath

from lamda_jax import storage
from lamda_jax.data.manifest import FORMAT_VERSION, ShardProgress

_FOLDER = "receipts"
_AT_ONCE = 4096


def write(source: epath.Path, shard: int, progress: ShardProgress) -> None:
    storage.write_json(_file(source, shard), {"format_version": FORMAT_VERSION, **vars(progress)})


def read(source: epath.Path, shards: Iterable[int] | None = None) -> Iterator[tuple[int, ShardProgress]]:
    """The receipts of these shards, or all that there are."""
    if shards is None:
        paths = (source / _FOLDER).iterdir() if (source / _FOLDER).exists() else ()
        shards = sorted(int(path.stem) for path in paths if path.suffix == ".json" and path.stem.isdecimal())

    def of(shard: int) -> tuple[int, ShardProgress]:
        return shard, ShardProgress.from_json(storage.read_versioned(_file(source, shard), FORMAT_VERSION))

    waiting = iter(shards)
    while some := list(itertools.islice(waiting, _AT_ONCE)):
        yield from storage.each(of, some)


def clear(source: epath.Path) -> None:
    """Once the manifest holds what they say."""
    if (source / _FOLDER).exists():
        (source / _FOLDER).rmtree()


def _file(source: epath.Path, shard: int) -> epath.Path:
    return source / _FOLDER / f"{shard:05d}.json"
