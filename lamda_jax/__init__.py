"""LaMDA, Self-Correct and TOFU on one JAX stack."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# etils reads this on first use. Without it, a path imports TensorFlow wherever that is installed.
os.environ.setdefault("EPATH_USE_TF", "0")

if TYPE_CHECKING:
    from lamda_jax.language_model import load

__all__ = ["load"]


def __getattr__(name: str) -> Any:
    """JAX is imported on first use, so that `lamda --help` and preparation's workers start without it."""
    if name not in __all__:
        raise AttributeError(f"module 'lamda_jax' has no attribute {name!r}")
    return getattr(importlib.import_module("lamda_jax.language_model"), name)
