"""Chromium, and a speaker whose turns the test writes."""

import contextlib
import dataclasses
import os
import shutil
import threading

import pytest

from lamda_jax.correction.generators.endpoint import Endpoint
from lamda_jax.dialog.agent import Turn
from lamda_jax.serving.chat import Reply
from lamda_jax.serving.server import serving
from lamda_jax.serving.upstream import Upstream

_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LAN_NAME = "lamda.test"
"""The browser finds it at 127.0.0.1, and trusts it no more than another machine."""


@contextlib.contextmanager
def chromium():
    if not (program := os.environ.get("LAMDA_CHROMIUM") or next(filter(None, map(shutil.which, _NAMES)), None)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No Chromium is on PATH or in LAMDA_CHROMIUM.")
    from playwright.sync_api import sync_playwright

    flags = [*_OFFLINE, "--disable-gpu", "--no-proxy-server", f"--host-resolver-rules=MAP {LAN_NAME} 127.0.0.1"]
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=flags) as browser:
        yield browser


@dataclasses.dataclass(frozen=True)
class Script(Upstream):
    """Gives a message's entry in `turns`, or echoes it. "wait" is answered once `go` is set. It calls no endpoint."""

    turns: dict = dataclasses.field(default_factory=dict)
    begun: threading.Event = dataclasses.field(default_factory=threading.Event)
    go: threading.Event = dataclasses.field(default_factory=threading.Event)

    def replies(self, asked, role, job):
        if (said := asked.dialog[-1]["content"]) == "wait":
            self.begun.set()
            assert self.go.wait(120)
        return iter([Reply(self.turns.get(said) or Turn(f"You said {said}", "ranking"), "stop", 1, 1)])


@contextlib.contextmanager
def scripted_server(turns=None, **settings):
    script = Script(Endpoint("http://127.0.0.1/v1", "unused"), turns=turns or {})
    with serving(script, **{"name": "secret-model", "port": 0} | settings) as url:
        try:
            yield url, script
        finally:
            script.go.set()
