"""`lamda serve`."""

import importlib.util
import json
import signal

import pytest

from lamda_jax.cli.main import main
from lamda_jax.interop.hf_export import export_hf
from scripts import loopback
from tests.data.vocabularies import own
from tests.inference.models import small_model
from tests.interop.models import stored
from tests.serving.servers import CONFIG, Served, until

_NO_WARM_UP = "from lamda_jax.serving.backend import Backend; Backend.warm_up = lambda *_: None"


def test_two_hosts_serve_what_one_generates_and_stop_cleanly(tmp_path):
    export_hf(stored(CONFIG, own()), tmp_path / "model")
    words = ["serve", str(tmp_path / "model"), "--name=m", "--port=0", "--json", "--cache-tokens=256"]
    first, second = hosts = loopback.start_hosts(2, words, first=_NO_WARM_UP)
    try:
        until(lambda: first.out.endswith("\n") or not first.process.is_alive())
        assert first.out, first.err
        with (server := Served(json.loads(first.out)["url"])).http:
            text = server.complete("A", seed=2).choices[0].text
    finally:
        first.signal(signal.SIGTERM)
        codes = loopback.finish(hosts)
    assert (codes, second.out) == ([0, 0], "")
    assert text == small_model(CONFIG, own()).generate("A", seed=2, max_new_tokens=3)[0].text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--max-calls=3"], "--max-calls is for an --endpoint"),
        (["--endpoint=http://127.0.0.1:1", "--documents=notes"], "--documents is for a model that runs here"),
        (["--endpoint=http://127.0.0.1:1", "--key-variable=NO_SUCH_KEY"], "is not set"),
        (["--max-requests=0"], "max_requests must be"),
    ],
)
def test_flags_that_cannot_work_are_refused(words, cause, capsys):
    assert main(["serve", "big", "--port=0", *words]) == 2 and cause in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch, capsys):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: name != "uvicorn" and find_spec(name, *rest))
    assert main(["serve", "model"]) == 2 and "lamda-jax[serve]" in capsys.readouterr().err
