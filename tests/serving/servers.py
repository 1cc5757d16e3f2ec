"""Real servers on loopback, around one small model."""

import contextlib
import dataclasses
import functools
import json
import socket
import threading
import time

import httpx2
import openai
from prometheus_client.parser import text_string_to_metric_families

from lamda_jax.dialog.agent import Agent
from lamda_jax.dialog.dialog_model import DialogModel
from lamda_jax.dialog.formats import DialogFormat
from lamda_jax.serving import batch
from lamda_jax.serving.server import serving
from tests.data.vocabularies import own
from tests.inference.models import TALKER, small_model

CONFIG = dataclasses.replace(TALKER, vocab_size=own().vocab_size)
HI = [{"role": "user", "content": "Hi"}]


def small_agent(**settings):
    """It rates, and no reply is unsafe enough to be dropped."""
    model = DialogModel(small_model(CONFIG).engine, DialogFormat(own()), ("replying", "sensible", "unsafe"), 1.0)
    return Agent(model, **{"samples": 4, "max_new_tokens": 3} | settings)


@dataclasses.dataclass
class Served:
    url: str
    key: str = "none"

    @functools.cached_property
    def http(self):
        return httpx2.Client(base_url=self.url, trust_env=False, verify=False, timeout=200)

    @functools.cached_property
    def client(self):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.key, max_retries=0, http_client=self.http)

    def complete(self, prompt="The river", **options):
        return self.client.completions.create(**{"model": "m", "prompt": prompt, "max_tokens": 3} | options)

    def chat(self, messages=HI, **options):
        return self.client.chat.completions.create(**{"model": "m", "messages": messages} | options)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [one for family in families for one in family.samples]
        return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())

    def post_and_stay(self, route, **body):
        """A socket that has sent a request, and reads nothing."""
        address, content = self.http.base_url, json.dumps(body)
        connection = socket.create_connection((address.host, address.port))
        head = f"POST /v1/{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        connection.sendall(f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode())
        return connection


@contextlib.contextmanager
def served(model, **settings):
    with serving(model, **{"name": "m", "port": 0, "warm_up": False} | settings) as url:
        server = Served(url, settings.get("key") or "none")
        with server.http:
            yield server


@contextlib.contextmanager
def held(monkeypatch):
    """No token is generated during the block. It gives the searches of every step from now on."""
    released, steps, step = threading.Event(), [], batch.step

    def waiting(engine, active):
        released.wait()
        steps.append(list(active))
        step(engine, active)

    monkeypatch.setattr(batch, "step", waiting)
    try:
        yield steps
    finally:
        released.set()


def until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
