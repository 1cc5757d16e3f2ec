"""What all reports need: names that stay text, tables, and files that replace only an earlier report."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from etils import epath

from lamda_jax import storage
from lamda_jax.errors import InputError

PICTURE_FORMATS = ("png", "svg", "pdf")
# Names stay text: `$` starts no formula, and an SVG's reader draws the letters in any script.
_STYLE = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 9}


def printable(name: str) -> str:
    """A name from a file with its line breaks and control characters spelt out, for a terminal or a picture."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in name)


def shortened(name: str, longest: int) -> str:
    """Without its middle, since paths and checkpoints differ at their ends."""
    name, half = printable(name), longest // 2
    return name if len(name) <= longest else f"{name[: half - 1]}…{name[-half:]}"


def aligned(table: Iterable[Sequence[str]], justify: Callable[[str, int], str] = str.ljust) -> list[str]:
    """A table's lines for a terminal. The first column holds names, which stand to the left whatever the rest do."""
    rows = [[printable(text) for text in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([name.ljust(widths[0]), *map(justify, cells, widths[1:])]).rstrip() for name, *cells in rows]


def as_csv(rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_spreadsheet_cell, row) for row in rows)
    return text.getvalue()


def _spreadsheet_cell(value: Any) -> Any:
    """A quote keeps text from being read as a formula, also where a spreadsheet splits cells at semicolons."""
    if not isinstance(value, str):
        return None if value != value else value
    parts = printable(value).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(("=", "+", "-", "@")) else part for part in parts)


def replaceable(location: epath.PathLike, mark: str, kind: str) -> epath.Path:
    """The path, if it holds nothing, or a file with the `mark` that the command leaves in this `kind` of file."""
    path = storage.absolute(location)
    if path.exists() and (path.is_dir() or mark.encode() not in path.read_bytes()):
        raise InputError(f"{location} exists and is not an earlier {kind} of this command. Choose another name.")
    if not storage.is_remote(path) and not (folder := next(one for one in path.parents if one.exists())).is_dir():
        raise InputError(f"{location} cannot be written, since {folder} is not a folder.")
    return path


def picture_target(location: epath.PathLike, creator: str) -> epath.Path:
    if storage.absolute(location).suffix[1:].lower() not in PICTURE_FORMATS:
        raise InputError(f"{location}: a plot's name ends in one of {', '.join(f'.{one}' for one in PICTURE_FORMATS)}.")
    return replaceable(location, creator, "plot")


def picture(draw: Callable[[], Any], format: str, creator: str) -> bytes:
    """`draw` makes a Matplotlib figure."""
    import matplotlib

    content = io.BytesIO()
    with matplotlib.rc_context(_STYLE):
        draw().savefig(content, format=format, dpi=150, metadata={"Creator": creator})
    return content.getvalue()


def save_picture(draw: Callable[[], Any], location: epath.PathLike, creator: str) -> None:
    path = picture_target(location, creator)
    storage.write_whole(path, picture(draw, path.suffix[1:].lower(), creator))
