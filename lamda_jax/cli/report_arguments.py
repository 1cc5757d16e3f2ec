"""The flags of `lamda dialog report`."""

import argparse


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE")
