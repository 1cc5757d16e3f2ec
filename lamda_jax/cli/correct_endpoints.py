"""From the flags of `lamda correct` to the APIs that write its drafts and its hints."""

import argparse
import dataclasses
import urllib.parse
from typing import Any, NamedTuple

from lamda_jax.cli.correct_value import given_flags
from lamda_jax.correction.generators.endpoint import Endpoint
from lamda_jax.errors import InputError


class Endpoints(NamedTuple):
    drafts: Endpoint | None
    hints: Endpoint | None


def endpoints(options: argparse.Namespace, drafts: Endpoint | None) -> Endpoints:
    """`drafts` is the generator, if that is an API. Each gets the limits, and neither gets another server's key."""
    flags = given_flags(options, "key_variable", "max_calls", "concurrency")
    if flags and not (drafts or options.hints_endpoint):
        raise InputError("--key-variable, --max-calls and --concurrency are for an endpoint, and none is named.")
    if options.hints_key_variable and not options.hints_endpoint:
        raise InputError("--hints-key-variable is for a --hints-endpoint.")
    return Endpoints(drafts and dataclasses.replace(drafts, **flags), _hints(options, flags, drafts))


def _hints(options: argparse.Namespace, flags: dict[str, Any], drafts: Endpoint | None) -> Endpoint | None:
    if not options.hints_endpoint:
        return None
    if not options.hints:
        raise InputError("--hints-endpoint needs the name of one of its models, in --hints.")
    hints = Endpoint(options.hints_endpoint, options.hints, **flags)
    if options.hints_key_variable or (drafts and _server(drafts) != _server(hints)):
        return dataclasses.replace(hints, key_variable=options.hints_key_variable)
    return hints


def _server(endpoint: Endpoint) -> tuple[str, ...]:
    return urllib.parse.urlsplit(endpoint.describe()["url"])[:2]
