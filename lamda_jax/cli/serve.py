"""`lamda serve`."""

import argparse
import importlib.util
import pathlib
from typing import TYPE_CHECKING, Any

from lamda_jax.cli.dialog import agent_from, corrector_from
from lamda_jax.cli.models import load_model, stored_model
from lamda_jax.cli.output import emit
from lamda_jax.correction.generators.endpoint import Endpoint
from lamda_jax.dialog.agent import Agent
from lamda_jax.dialog.roles import read_role
from lamda_jax.errors import InputError

if TYPE_CHECKING:
    from lamda_jax.serving.backend import Model

_EXTRA = ("starlette", "uvicorn", "pydantic", "prometheus_client")
_OF_ENDPOINT = ("key_variable", "max_calls")
_OF_ANY_CHAT = ("role", "corrector", "max_new_tokens", "ratings", "show_candidates")
_OF_AGENT = ("samples", "top_k", "max_queries", "context_tokens", "documents", "search_url", "translator", "tools")


def serve(options: argparse.Namespace) -> None:
    if not all(map(importlib.util.find_spec, _EXTRA)):
        raise InputError("Serving needs the serve extra: pip install 'lamda-jax[serve]'.")
    from lamda_jax.serving import server

    name = options.name or options.model
    server.serve(
        lambda: _upstream(options) if options.endpoint else _local(options),
        lambda url: emit(options, {"url": url, "model": name}, f"Serving {name}. Page: {url}/  API: {url}/v1"),
        name=name,
        rated_as=f"{name} + {options.corrector}" if options.corrector and not options.name else name,
        role_name=pathlib.PurePath(options.role or "").stem,
        **_given(options, "host", "port", "ratings", "show_candidates", "max_requests", "seed"),
    )


def _local(options: argparse.Namespace) -> "Model":
    _refuse(options, _OF_ENDPOINT, "is for an --endpoint")
    stored = stored_model(options)
    if stored.tokenizer and stored.tokenizer.has_dialog_format:
        return agent_from(options)
    _refuse(options, _OF_ANY_CHAT + _OF_AGENT, "is for chat, and this model has no chat template and no turn marks")
    return load_model(options, stored)


def _upstream(options: argparse.Namespace) -> "Model":
    from lamda_jax.serving.upstream import Upstream

    _refuse(options, _OF_AGENT, "is for a model that runs here, and not for an --endpoint")
    endpoint = Endpoint(options.endpoint, options.model, **_given(options, *_OF_ENDPOINT))
    role = read_role(options.role) if options.role else ()
    most = Agent.max_new_tokens if options.max_new_tokens is None else options.max_new_tokens
    return Upstream(endpoint, corrector_from(options) if options.corrector else None, role, most)


def _given(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    values = {name: getattr(options, name) for name in names}
    return {name: value for name, value in values.items() if not (value is None or value is False or value == [])}


def _refuse(options: argparse.Namespace, names: tuple[str, ...], cause: str) -> None:
    for name in _given(options, *names):
        raise InputError(f"--{'tool' if name == 'tools' else name.replace('_', '-')} {cause}.")
