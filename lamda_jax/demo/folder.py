"""The demo's folder. A second run replaces what the first one made, and nothing else."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator

from etils import epath

from lamda_jax import storage
from lamda_jax.errors import InputError

RECORD = "demo.json"
FORMAT_VERSION = 1
_ELSEWHERE = "Choose another folder with --out."


@dataclasses.dataclass(frozen=True)
class DemoFolder:
    path: epath.Path
    made: dict[str, str | None] = dataclasses.field(default_factory=dict)
    """Each subfolder's fingerprint, or None while the demo runs."""

    def new(self, name: str) -> epath.Path:
        """The path for a subfolder that a stage is about to write."""
        if (self.path / name).exists():
            raise InputError(f"The demo did not make {self.path / name}. {_ELSEWHERE}")
        self.made[name] = None
        self.save()
        return self.path / name

    def save(self) -> None:
        storage.write_json(self.path / RECORD, {"format_version": FORMAT_VERSION, "made": self.made})


@contextlib.contextmanager
def demo_folder(out: epath.PathLike) -> Iterator[DemoFolder]:
    folder = DemoFolder(storage.absolute(out))
    for path in _earlier_results(folder.path):
        path.rmtree()
    try:
        yield folder
    finally:
        if folder.made:
            folder.made.update({name: _fingerprint(folder.path / name) for name in folder.made})
            folder.save()


def _earlier_results(root: epath.Path) -> list[epath.Path]:
    if not root.exists() or (root.is_dir() and not any(True for _ in root.iterdir())):
        return []
    if not (root / RECORD).exists():
        raise InputError(f"{root} is neither an empty folder nor an earlier demo's. {_ELSEWHERE}")
    made = storage.read_versioned(root / RECORD, FORMAT_VERSION).get("made", {})
    results = [path for path in root.iterdir() if path.name in made]
    for path in results:
        if made[path.name] not in (None, _fingerprint(path)):
            raise InputError(f"{path} has changed since the demo made it, so it is kept. {_ELSEWHERE}")
    return results


def _fingerprint(path: epath.Path) -> str:
    """Of the names and contents under `path`. Hidden files, such as a file browser leaves, do not count."""
    if not path.is_dir():
        return hashlib.sha256(path.read_bytes() if path.exists() else b"").hexdigest()
    children = sorted((one.name, _fingerprint(one)) for one in path.iterdir() if not one.name.startswith("."))
    return hashlib.sha256(repr(children).encode()).hexdigest()
