"""The flags of `lamda dialog report`."""

import argparse


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="rated dialogs, FED, DiaSafety or DICES; a file, a folder or a glob"
    )
    parser.add_argument("--plot", metavar="FILE", help="also draw the models side by side, in a .png, .svg or .pdf")
