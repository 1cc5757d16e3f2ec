"""Results, on standard output. Of several processes, only the first prints them."""

import argparse
import json
import sys
from typing import Any


def emit(options: argparse.Namespace, result: Any, text: str) -> None:
    write((json.dumps(result, ensure_ascii=False) if options.json else text) + "\n")


def write(text: str) -> None:
    # A command that needs no devices must not import JAX, or take them, just to print.
    jax = sys.modules.get("jax")
    if not (jax and jax.distributed.is_initialized() and jax.process_index()):
        print(text, end="", flush=True)
