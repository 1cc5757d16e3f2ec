"""Text cut into passages at the ends of sentences."""

import re
from collections.abc import Iterator

from lamda_jax.dialog.tools.terms import IDEOGRAPHS, RUN_ON_LETTERS, SYLLABLES

PASSAGE_WORDS = 100

# Where there are no spaces, two characters or five letters count as a word.
_WORD = re.compile(rf"(?:[^\s{IDEOGRAPHS}{SYLLABLES}{RUN_ON_LETTERS}]{{1,25}}|[{RUN_ON_LETTERS}]{{1,5}}|\S{{1,2}})\s*")
_CLOSING = "[\"'”’»)\\]」』）]*"
_END = re.compile(rf"[.!?…؟।።։]{_CLOSING}\s+|[。！？]{_CLOSING}\s*|\n\s*\n|(?<=[{RUN_ON_LETTERS}])\s+")
_ABBREVIATION = re.compile(r"\b(?:[A-Z]|Mrs?|Ms|Dr|Prof|St|Mt|No|Fig|vs|e\.g|i\.e)\Z")


def passages(text: str, words: int = PASSAGE_WORDS) -> list[str]:
    """All of the text, in pieces of about `words` words and never over twice that, with single spaces."""
    left = len(_WORD.findall(text))
    if left < 1.5 * words:
        return [" ".join(text.split())] if left else []
    pieces: list[list[str]] = [[]]
    size = 0
    for sentence, length in _sentences(text, words):
        share = left / max(1, round(left / words))  # Equal shares leave no scrap at the end.
        if size and (size + length / 2 > share or size + length > 2 * words):
            pieces.append([])
            left, size = left - size, 0
        pieces[-1].append(sentence)
        size += length
    return [" ".join("".join(piece).split()) for piece in pieces]


def sentences(text: str) -> list[str]:
    return [sentence.strip() for sentence, _ in _sentences(text, PASSAGE_WORDS)]


def _sentences(text: str, words: int) -> Iterator[tuple[str, int]]:
    """With their lengths. One that is too long for a passage comes in parts."""
    start = 0
    for end in [*(match.end() for match in _END.finditer(text) if _is_an_end(match)), len(text)]:
        found = _WORD.findall(text, start, end)
        step = len(found) if 0 < len(found) <= 1.5 * words else words
        for first in range(0, len(found), step):
            part = found[first : first + step]
            yield "".join(part), len(part)
        start = end


def _is_an_end(match: re.Match[str]) -> bool:
    text, stop = match.string, match.start()
    if text[stop] != "." or match[0].count("\n") > 1:
        return True
    return not (text[match.end() : match.end() + 1].islower() or _ABBREVIATION.search(text, max(0, stop - 4), stop))
