"""Keeps a reply from pointing at a page that nobody gave the model."""

import re

_ADDRESS = r"(?:\b[a-z][a-z0-9+]{1,15}://|\bwww\.)[^\s<>\[\]()\"]*[^\s<>\[\]()\".,;:!?']"
_LINK = re.compile(rf"\[([^\[\]]*)\]\(({_ADDRESS})\)| ?(?:[<(]({_ADDRESS})[>)]|({_ADDRESS}))", re.IGNORECASE)


def without_invented_links(text: str, known: str) -> str:
    """`text`, trimmed, without the addresses that `known` does not hold. A Markdown link keeps its words."""
    given = set(re.findall(_ADDRESS, known, re.IGNORECASE))

    def kept(link: re.Match[str]) -> str:
        words = _LINK.sub(kept, link[1] or "")  # They are often an address themselves.
        if (link[2] or link[3] or link[4]) not in given:
            return words
        return f"[{words}]({link[2]})" if link[2] else link[0]

    return _LINK.sub(kept, text).strip()
