"""Results, on standard output."""

import argparse
import json
from collections.abc import Mapping
from typing import Any


def emit(options: argparse.Namespace, result: Mapping[str, Any], text: str) -> None:
    print(json.dumps(result, ensure_ascii=False) if options.json else text, flush=True)
