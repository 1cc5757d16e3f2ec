"""The toolset that a user's choices describe."""

from collections.abc import Iterable

from etils import epath

from lamda_jax.dialog.tools.calculator import calculate
from lamda_jax.dialog.tools.documents import Documents
from lamda_jax.dialog.tools.toolset import Tool, Toolset
from lamda_jax.dialog.tools.translator import Translator
from lamda_jax.dialog.tools.web import WebSearch
from lamda_jax.user_code import import_function


def build_toolset(
    *,
    documents: epath.PathLike | Tool | None = None,
    search_url: str | None = None,
    translator: str | Tool | None = None,
    tools: Iterable[str | Tool] = (),
) -> Toolset:
    """The calculator, then whichever are given of the translator, the user's tools, the documents and the web.

    Args:
        documents: A file, folder or glob, or `Documents` that are already open.
        search_url: A SearXNG server.
        translator: A translation model's folder or hub name, or a loaded `Translator`.
        tools: Functions, or their names as `module:function`.
    """
    # The quickest to check come first, so that a mistake is reported before any long work.
    web = None if search_url is None else WebSearch(search_url)
    own = [import_function(tool) if isinstance(tool, str) else tool for tool in tools]
    retrieve = documents if documents is None or callable(documents) else Documents.open(documents)
    translate = Translator.load(translator) if isinstance(translator, str) else translator
    return Toolset(tuple(tool for tool in (calculate, translate, *own, retrieve, web) if tool is not None))
