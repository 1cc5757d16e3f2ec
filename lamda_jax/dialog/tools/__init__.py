"""LaMDA's toolset: a string in, a list of snippets out. Nothing here imports JAX."""

from lamda_jax.dialog.tools.build import build_toolset
from lamda_jax.dialog.tools.calculator import calculate
from lamda_jax.dialog.tools.documents import Documents
from lamda_jax.dialog.tools.toolset import Consultation, Snippet, Step, Tool, Toolset

__all__ = ["Consultation", "Documents", "Snippet", "Step", "Tool", "Toolset", "build_toolset", "calculate"]
