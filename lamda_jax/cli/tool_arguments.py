"""The flags that choose tools."""

import argparse


def add_tool_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("tools", "The calculator is always there.").add_argument
    add("--documents", metavar="PATH", help="a file, folder or glob of text, Markdown, HTML or JSON Lines to search")
    add("--search-url", metavar="URL", help="a SearXNG server, which is sent every query")
    add("--translator", metavar="MODEL", help="a folder or hub name, as google-t5/t5-small; needs the torch extra")
    add(
        "--tool",
        dest="tools",
        action="append",
        default=[],
        metavar="MODULE:FUNCTION",
        help="your own function from a query to a list of strings; repeatable",
    )
