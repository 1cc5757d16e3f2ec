"""The rows of one file of text, JSON or Parquet. Each reader yields a row's number and its value."""

import contextlib
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

from etils import epath

from lamda_jax import storage
from lamda_jax.data.files import File, is_gzipped
from lamda_jax.errors import InputError

Rows = Iterator[tuple[int, Any]]

LONGEST_ROW = 1 << 28
_BLOCK = 1 << 20
_NOT_SPACE = re.compile(r"\S")
_FENCE = re.compile(r"`{3,} ?[\w+-]*|~~~ ?(csv|tsv|jsonl?|te?xt)?")


class Part(NamedTuple):
    """One of `total` parts that between them hold each row of a file once."""

    number: int = 0
    total: int = 1

    def of(self, rows: Iterable[Any]) -> Iterator[Any]:
        return itertools.islice(rows, self.number, None, self.total)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        file: Any = epath.Path(path).open("rb")
        # A bucket's file has a slow `readline` of its own, which takes no limit.
        with io.BufferedReader(file, _BLOCK) if storage.is_remote(path) else file as stream:
            yield gzip.GzipFile(fileobj=stream) if is_gzipped(path) else stream
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None


@contextlib.contextmanager
def opened_text(path: str) -> Iterator[IO[str]]:
    with _opened(path) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding="utf-8-sig")
        except UnicodeDecodeError:
            stream.seek(0)
            for number, line in enumerate(stream, 1):
                _decoded(line, path, number)  # Raises, with the row.
            raise


def _decoded(line: bytes, path: str, number: int) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}, row {number}: the text is not UTF-8 ({error.reason}). Save the file as UTF-8."
        ) from None


def _too_long(path: str, number: int) -> InputError:
    return InputError(f"{path}, row {number}: the row is longer than {LONGEST_ROW >> 20} MB.")


def refuse_fence(line: str, path: str, number: int) -> None:
    """Rows that were copied from a chat or a README may still have the fence around them, and its prose."""
    if _FENCE.fullmatch(line := line.strip()):
        raise InputError(
            f"{path}, row {number}: {line:.40} is a Markdown code fence. Keep only the lines between the fences."
        )


def lines_of(stream: IO[str], path: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: stream.readline(LONGEST_ROW), ""), 1):
        if len(line) == LONGEST_ROW:
            raise _too_long(path, number)
        yield line


def text_lines(path: str) -> Rows:
    with opened_text(path) as stream:
        is_first = True
        for number, line in enumerate(lines_of(stream, path), 1):
            if (text := line.removeprefix("\ufeff").removesuffix("\n")).strip():  # Joined files have a mark each.
                if is_first:
                    refuse_fence(text, path, number)
                    is_first = False
                yield number, text


def text_sections(path: str, size: int) -> Rows:
    """A section ends at a blank line after `size` characters, or at any line's end after twice that."""
    with opened_text(path) as stream:
        lines: list[str] = []
        first, length = 1, 0
        for number, line in enumerate(lines_of(stream, path), 1):
            lines.append(line)
            length += len(line)
            if length >= (size if line.isspace() else 2 * size):
                yield first, "".join(lines)
                lines, first, length = [], number + 1, 0
        if lines:
            yield first, "".join(lines)


def is_json_lines(path: str) -> bool:
    """Whether the first row is an object or string on a line of its own, whatever the file's name says."""
    with _opened(path) as stream:
        head = stream.read(_BLOCK).removeprefix(b"\xef\xbb\xbf").lstrip()
        if head[:1] not in (b"{", b'"'):
            return False
        first, _, rest = (head + stream.readline(LONGEST_ROW) + stream.read(1024)).partition(b"\n")
    try:
        json.loads(first)
    except (ValueError, RecursionError):
        return False
    return bool(rest.strip())


def json_lines(file: File, part: Part, *, exact_rows: bool) -> Rows:
    """A part of a plain file is a range of bytes, whose rows count from its start unless `exact_rows`."""
    path = file.path
    with _opened(path) as stream:
        lines: Iterator[bytes] = iter(lambda: stream.readline(LONGEST_ROW), b"")
        if is_gzipped(path) or part.total == 1:
            numbered = part.of(enumerate(lines, 1))
        else:
            start, stop = (file.size * n // part.total for n in (part.number, part.number + 1))
            before = 0
            while exact_rows and stream.tell() < start:
                before += bool(stream.readline())
            if start:  # The line that crosses into a range belongs to the range before.
                stream.seek(start - 1)
                stream.readline()
            numbered = enumerate(iter(lambda: next(lines, b"") if stream.tell() < stop else b"", b""), before + 1)
        for number, line in numbered:
            if len(line) == LONGEST_ROW:
                raise _too_long(path, number)
            if text := _decoded(line, path, number).removeprefix("\ufeff").strip():
                try:
                    yield number, json.loads(text)
                except (ValueError, RecursionError) as error:
                    refuse_fence(text, path, number)
                    raise _broken_json(path, number, error) from None


def _broken_json(path: str, number: int, error: Exception) -> InputError:
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
    return InputError(f"{path}, row {number}: not valid JSON: {cause}.")


def json_values(path: str) -> Rows:
    """The items of an array, or values that follow one another, without holding the file in memory."""
    decode = json.JSONDecoder().raw_decode
    with opened_text(path) as stream:
        text, at = "", 0

        def peek() -> str:
            nonlocal text, at
            while not (found := _NOT_SPACE.search(text, at)):
                text, at = stream.read(_BLOCK), 0
                if not text:
                    return ""
            at = found.start()
            return found[0]

        in_array = peek() == "["
        at += in_array
        for number in itertools.count(1):
            if peek() == ("]" if in_array else ""):
                break
            while True:
                try:
                    value, at = decode(text, at)
                    break
                except (ValueError, RecursionError) as error:
                    # A value that the end of the buffer cut off fails there, or inside an open string.
                    cut = getattr(error, "pos", -99) > len(text) - 16 or "Unterminated" in str(error)
                    if len(text) - at >= LONGEST_ROW:
                        raise _too_long(path, number) from None
                    if not (cut and (more := stream.read(max(_BLOCK, len(text) - at)))):
                        refuse_fence(text[at:].partition("\n")[0], path, number)
                        raise _broken_json(path, number, error) from None
                    text, at = text[at:] + more, 0
            yield number, value
            if in_array and peek() != "]":
                if peek() != ",":
                    raise _broken_json(path, number, ValueError("neither ',' nor ']' follows it"))
                at += 1
        at += in_array
        if peek():
            raise InputError(f"{path}: not valid JSON: more follows the end of the array.")


def parquet_rows(path: str, part: Part) -> Rows:
    import pyarrow
    import pyarrow.parquet

    with _opened(path) as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream, buffer_size=_BLOCK, pre_buffer=False)
            sizes = [table.metadata.row_group(group).num_rows for group in range(table.num_row_groups)]
            firsts = list(itertools.accumulate(sizes, initial=1))
            by_group = len(sizes) >= part.total
            for group in part.of(range(len(sizes))) if by_group else range(len(sizes)):
                batches = table.iter_batches(256, row_groups=[group], use_threads=False)
                rows = enumerate((row for batch in batches for row in batch.to_pylist()), firsts[group])
                yield from rows if by_group else part.of(rows)
        except pyarrow.ArrowException as error:
            raise InputError(f"{path} is not a readable Parquet file: {error}") from None
