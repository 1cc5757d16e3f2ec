"""What a row's fields hold, however the file wrote it."""

import ast
import contextlib
import json
import re
import unicodedata
from typing import Any

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\"""")
_QUOTED_LIST = re.compile(rf"\[\s*+(?:(?:{_QUOTED.pattern})[\s,]*+)++\]")


def unpacked(value: Any) -> Any:
    """The list or object that a table's cell holds in JSON. Any other value stays as it is.

    pandas writes a list of texts as `['a', 'b']`, and `datasets` as `['a' 'b']`.
    """
    if not (isinstance(value, str) and (text := value.strip()).startswith(("[", "{"))):
        return value
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    if _QUOTED_LIST.fullmatch(text):
        with contextlib.suppress(ValueError, SyntaxError):
            return [ast.literal_eval(item) for item in _QUOTED.findall(text)]
    if text.startswith("[{'"):  # The same for a list of objects, such as a dialog's turns.
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text.replace("}\n {", "}, {"))
    return value


def folded(text: str) -> str:
    """Equal for texts that differ only in letter case, spacing or Unicode form. Stored keys are digests of this."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
