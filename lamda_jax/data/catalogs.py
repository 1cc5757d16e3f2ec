"""Data sets by name: `hf://allenai/c4?config=en` and `tfds://c4/en`."""

import contextlib
import functools
import os
import sys
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lamda_jax.data.formats import Part, Rows
from lamda_jax.errors import InputError, first_line, suggestion

_OPTIONS = {"hf": ("config", "split", "revision", "data_dir", "data_files"), "tfds": ("split", "data_dir")}


def is_named(location: str) -> bool:
    return location.startswith(("hf://", "tfds://"))


def parse(location: str) -> tuple[str, str, dict[str, str]]:
    """The catalog, the data set's name in it, and the options."""
    catalog, _, rest = location.partition("://")
    name, _, query = rest.partition("?")
    options = dict(urllib.parse.parse_qsl(query.replace("+", "%2B"), keep_blank_values=True))
    for option in options:
        if option not in _OPTIONS[catalog]:
            raise InputError(f"{location} has no option {option}. {suggestion(option, _OPTIONS[catalog])}")
    return catalog, name, {"split": "train", **options}


def local_folder(location: str) -> str | None:
    """The folder that a name such as `hf:///data/set` or `hf://./set` stands for."""
    catalog, name, _ = parse(location)
    return name if catalog == "hf" and name.startswith(("/", ".")) else None


def name_without_place(location: str) -> str:
    """The name with its options, less what says only where its files are kept."""
    catalog, name, options = parse(location)
    if catalog == "tfds":
        options.pop("data_dir", None)
    query = urllib.parse.urlencode(sorted(options.items()))
    return f"{catalog}://{'' if local_folder(location) else name}?{query}"


def keep_tensorflow_to_itself() -> None:
    """Imports TensorFlow with no accelerator, and with no calls to Google that the user did not ask for."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # It computes nothing here, and would announce itself.
    is_first = "tensorflow" not in sys.modules
    import tensorflow as tf
    from tensorflow_datasets.core.utils import gcs_utils

    gcs_utils._is_gcs_disabled = True  # TFDS looks for a data set's description in its public bucket.
    if is_first:
        with _stderr_closed():  # Finding no GPU is logged as an error, whatever the log level.
            for kind in ("GPU", "TPU"):
                tf.config.set_visible_devices([], kind)


@contextlib.contextmanager
def _stderr_closed() -> Iterator[None]:
    with os.fdopen(os.dup(2)) as stderr, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)


def part_count(location: str) -> int:
    catalog, _, options = parse(location)
    opened = _open(location)
    return opened.num_shards if catalog == "hf" else opened.info.splits[options["split"]].num_shards


def rows(location: str, part: Part) -> Rows:
    catalog, _, options = parse(location)
    opened = _open(location)
    if catalog == "hf":
        number = 0
        try:
            for number, row in enumerate(opened.shard(part.total, part.number) if part.total > 1 else opened, 1):
                yield number, row
        except ValueError as error:
            raise InputError(f"{location}, after row {number} of shard {part.number + 1}: {error}") from None
    else:
        import tensorflow_datasets as tfds

        split = tfds.even_splits(options["split"], part.total)[part.number]
        examples = opened.as_dataset(split=split, read_config=tfds.ReadConfig(try_autocache=False))
        yield from enumerate(map(_plain, tfds.as_numpy(examples)), 1)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


@functools.cache
def _open(location: str) -> Any:
    catalog, name, options = parse(location)
    try:
        return _open_hugging_face(name, options) if catalog == "hf" else _open_tfds(name, options)
    except (OSError, ValueError, KeyError, AssertionError, RuntimeError) as error:
        raise InputError(f"{location} cannot be opened: {first_line(error)}") from None


def _open_hugging_face(name: str, options: dict[str, str]) -> Any:
    import datasets

    datasets.disable_progress_bars()
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # A request to a host that the user did not name.
    config = options.pop("config", None)
    if name.startswith(("/", ".")) and not Path(name).is_dir():  # Or it would be looked for on the hub.
        raise FileNotFoundError("there is no such folder.")
    return datasets.load_dataset(name, config, streaming=True, **options)


def _open_tfds(name: str, options: dict[str, str]) -> Any:
    keep_tensorflow_to_itself()
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import read_only_builder

    try:  # From its files alone: `tfds.builder` would ask GitHub about a name that it does not know.
        builder = read_only_builder.builder_from_files(name, data_dir=options.get("data_dir"))
    except tfds.core.DatasetNotFoundError:
        folder = options.get("data_dir", "TFDS_DATA_DIR")
        raise FileNotFoundError(f"it is not built in {folder}. Run `tfds build {name}` first.") from None
    builder.info.splits[options["split"]]
    return builder
