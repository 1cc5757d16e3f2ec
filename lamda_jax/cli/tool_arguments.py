"""The flags that choose tools."""

import argparse


def add_tool_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--documents", metavar="PATH")
