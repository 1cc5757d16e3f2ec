"""The manual's Markdown, as blocks, links and tables."""

import re
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]


class Block(NamedTuple):
    where: str
    language: str
    text: str


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def _tokens(page):
    return MarkdownIt().enable("table").parse(text_of(page))


def blocks_of(page):
    """A block that names no language is taken for shell, so that none goes unrun by accident."""
    fences = (token for token in _tokens(page) if token.type in ("fence", "code_block"))
    return [Block(f"{page}:{token.map[0] + 1}", token.info or "sh", token.content) for token in fences]


def links_of(page):
    inline = (child for token in _tokens(page) for child in token.children or ())
    return [link for child in inline if (link := child.attrGet("href") or child.attrGet("src"))]


def sections_of(page):
    """The text under each heading, by the anchor that GitHub gives it."""
    lines, tokens = text_of(page).splitlines(), _tokens(page)
    headings = [tokens[at + 1] for at, token in enumerate(tokens) if token.type == "heading_open"]
    ends = [*(heading.map[0] for heading in headings[1:]), len(lines)]
    return {
        re.sub(r"[^\w -]", "", heading.content.lower()).replace(" ", "-"): "\n".join(lines[heading.map[1] : end])
        for heading, end in zip(headings, ends, strict=True)
    }


def rows_of(text):
    """The cells of each row of each table, without the headers."""
    bodies = re.findall(r"^\|---.*\n((?:\|.*\n?)+)", text, re.MULTILINE)
    rows = (row for body in bodies for row in body.splitlines())
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in rows]


def code_in(text):
    return re.findall(r"`([^`]+)`", text)
