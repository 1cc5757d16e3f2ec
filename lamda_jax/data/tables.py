"""CSV and TSV, as spreadsheets and programs write them."""

import collections
import csv
import itertools
from collections.abc import Collection, Iterator
from typing import Any

from lamda_jax.data.formats import LONGEST_ROW, Rows, lines_of, opened_text, refuse_fence
from lamda_jax.errors import InputError

_TITLE_ROWS = 20


def table_rows(path: str, separator: str, known: Collection[str]) -> Rows:
    """CSV or TSV, numbered as a spreadsheet shows it. A column called one of `known` marks the header."""
    csv.field_size_limit(LONGEST_ROW)
    with opened_text(path) as stream:
        head = list(itertools.islice(lines_of(stream, path), 5 * _TITLE_ROWS))
    separator, skipped = _find_header(head, separator, known)
    # Programs write tab-separated text with its quotes as they are; spreadsheets quote as in CSV.
    quoted = separator != "\t" or _is_well_quoted(path, separator)
    names = "".join(head[skipped : skipped + 1]).split(separator)
    spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])  # As in `text, label`.
    rows = _cells(path, separator, quoted, spaced)
    top = list(itertools.islice(rows, skipped + 1))
    for number, cells in top:  # A fence would pass for a title, and the one that closes it for a row.
        refuse_fence("".join(cells), path, number)
    number, header = top[skipped] if skipped < len(top) else (0, [])
    header = [name.strip() for name in header]
    if twice := [name for name, count in collections.Counter(header).items() if name and count > 1]:
        raise InputError(f"{path}, row {number}: two columns are called {twice[0]}.")
    width = max((index + 1 for index, name in enumerate(header) if name), default=0)
    for number, cells in rows:
        if not "".join(cells).strip() or (width > 1 and _repeats(header, cells)):
            continue
        if "".join(cells[len(header) :]).strip() or len(cells) < width:
            raise InputError(
                f"{path}, row {number}: {len(cells)} cell(s) under a header of {len(header)}. "
                f"Put quotes around text that holds {separator!r} or a line break."
            )
        yield number, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _repeats(header: list[str], cells: list[str]) -> bool:
    """Files that were joined end to end hold the header again, perhaps after a byte-order mark."""
    return len(cells) == len(header) and all(
        cell.removeprefix("\ufeff").strip() in (name, f'"{name}"') for name, cell in zip(header, cells, strict=True)
    )


def _cells(path: str, separator: str, quoted: bool, spaced: bool = False) -> Iterator[tuple[int, list[str]]]:
    with opened_text(path) as stream:
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        number = 0
        try:
            reader = csv.reader(
                lines_of(stream, path), delimiter=separator, quoting=quoting, skipinitialspace=spaced, strict=True
            )
            for number, cells in enumerate(reader, 1):
                yield number, cells
        except csv.Error as error:
            raise InputError(f"{path}, row {number + 1}: a quote is out of place ({error}).") from None


def _is_well_quoted(path: str, separator: str) -> bool:
    try:
        collections.deque(_cells(path, separator, quoted=True), maxlen=0)
    except InputError:
        return False
    return True


def _find_header(head: list[str], usual: str, known: Collection[str]) -> tuple[str, int]:
    """The separator, and how many rows stand above the header.

    The header is the first row that has a known name, or that fills the columns of the rows below as a title
    does not. A known name at the top, or after a blank row, settles it.
    """
    best: tuple[tuple[int, ...], str, int] = ((), usual, 0)
    for separator in dict.fromkeys([usual, ",", ";", "\t", "|"]):
        rows = list(csv.reader(head, delimiter=separator))
        names = [[cell.strip().lower() for cell in cells if cell.strip()] for cells in rows]
        filled = [index for index in range(len(rows)) if names[index]]
        for index in filled[:_TITLE_ROWS]:
            width, below = len(rows[index]), [len(rows[other]) for other in filled if other > index]
            is_table = 2 * len(names[index]) > max(width, 2) and 2 * below.count(width) > len(below)
            is_known = any(name in known for name in names[index])
            is_settled = is_known and index - 1 not in filled
            if (rank := (is_settled, is_known or is_table, -index, is_known, is_table)) > best[0]:
                best = rank, separator, index
    return best[1:]
