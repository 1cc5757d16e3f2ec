"""HTML and Markdown as the text that a reader sees, section by section."""

import html.parser
import re
from collections.abc import Iterable
from typing import NamedTuple

_UNSEEN = frozenset({"script", "style", "template", "noscript", "svg", "nav"})
_HEADINGS = frozenset({"h1", "h2", "h3", "h4", "h5", "h6"})
_BLOCKS = frozenset(
    {"article", "aside", "blockquote", "caption", "dd", "details", "div", "dt", "figcaption", "footer", "header"}
    | {"hr", "li", "main", "ol", "option", "p", "pre", "section", "summary", "table", "tr", "ul"}
)
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(\w[\w-]*:.*?\n)---[ \t]*\n", re.DOTALL)
_TITLE = re.compile(r"^title:(.*)", re.MULTILINE | re.IGNORECASE)


class Section(NamedTuple):
    title: str
    """The page's title and the headings above the text. It is searched with every passage of the section."""
    text: str


def html_sections(pieces: Iterable[str]) -> list[Section]:
    page = _Page()
    for piece in pieces:
        page.feed(piece)
    page.close()
    page.end_section(last=True)
    return page.sections


def markdown_sections(pieces: Iterable[str]) -> list[Section]:
    import markdown_it

    text, head = "".join(pieces), ""
    if front := _FRONT_MATTER.match(text):
        text = text[front.end() :]
        head = "".join(f"<title>{html.escape(title)}</title>" for title in _TITLE.findall(front[1]))
    return html_sections([head, markdown_it.MarkdownIt("commonmark", {"maxNesting": 100}).enable("table").render(text)])


class _Page(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.sections: list[Section] = []
        self.text: list[str] = []
        self.has_body = False
        self.titles: dict[int, str] = {}
        """By level: 0 is the page's title."""
        self.level: int | None = None
        """Of the title or heading that is being read."""
        self.unseen: list[str] = []
        """The element that is being skipped, once for each time that it is open."""

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if self.unseen:
            self.unseen += [tag] if tag == self.unseen[0] else []
        elif tag in _UNSEEN:
            self.unseen = [tag]
        elif tag in _HEADINGS or tag == "title":
            self.end_section()
            self.level = level = 0 if tag == "title" else int(tag[1])
            self.titles = {above: title for above, title in self.titles.items() if above < level} | {level: ""}
        elif tag in _BLOCKS:
            self.level = None
            self.text.append("\n\n")
        elif tag in ("br", "td", "th"):
            self.text.append(" ")

    def handle_endtag(self, tag: str) -> None:
        if tag in self.unseen[-1:]:
            self.unseen.pop()
        elif tag in _HEADINGS or tag in _BLOCKS or tag == "title":
            self.level = None
            self.text.append("\n\n")

    def handle_data(self, data: str) -> None:
        if self.unseen:
            return
        if self.level is not None:
            self.titles[self.level] += data
        elif data.strip():
            self.has_body = True
        if self.level != 0:
            self.text.append(data)

    def end_section(self, *, last: bool = False) -> None:
        """A heading with no text under it joins the next section."""
        if self.has_body or last:
            self.sections.append(Section(" ".join(self.titles.values()), "".join(self.text)))
            self.text, self.has_body = [], False
