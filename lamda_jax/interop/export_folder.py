"""The folder that an export writes."""

import contextlib
from collections.abc import Iterator

from etils import epath

from lamda_jax import storage
from lamda_jax.errors import InputError, RunError


@contextlib.contextmanager
def export_folder(out: epath.PathLike) -> Iterator[epath.Path]:
    """A new or empty folder, which is put back as it was if the export fails.

    Object storage cannot rename a folder and a kill cannot clean up, so an exporter also writes last the
    file by which readers know its format.
    """
    folder = storage.absolute(out)
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(True for _ in folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder, and an export never writes over anything.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {folder}: {error.strerror}.") from None
    try:
        yield folder
    except BaseException as error:
        for path in list(folder.iterdir()) if existed else [folder]:
            (path.rmtree if path.is_dir() else path.unlink)(missing_ok=True)
        if isinstance(error, OSError):
            raise RunError(f"The export to {folder} failed and was removed: {error}") from error
        raise
