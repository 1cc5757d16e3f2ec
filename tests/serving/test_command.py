"""`lamda serve`."""

import importlib.util
import json
import signal

import httpx2
import pytest

from lamda_jax.cli.main import main
from lamda_jax.dialog.rating_store import RatingStore
from lamda_jax.interop.hf_export import export_hf
from lamda_jax.serving import server
from scripts import loopback
from tests.data.vocabularies import own
from tests.inference.models import small_model
from tests.interop.models import stored
from tests.serving.browsers import scripted_server
from tests.serving.servers import CONFIG, Served, until

_NO_WARM_UP = "from lamda_jax.serving.backend import Backend; Backend.warm_up = lambda *_: None"


def test_two_hosts_serve_what_one_generates_and_stop_cleanly(tmp_path):
    export_hf(stored(CONFIG, own()), tmp_path / "model")
    words = ["serve", str(tmp_path / "model"), "--name=m", "--port=0", "--json", "--cache-tokens=256"]
    first, second = hosts = loopback.start_hosts(2, words, first=_NO_WARM_UP)
    try:
        until(lambda: first.out.endswith("\n") or not first.process.is_alive())
        assert first.out, first.err
        with (served := Served(json.loads(first.out)["url"])).http:
            text = served.complete("A", seed=2).choices[0].text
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


@pytest.mark.parametrize(
    ("flags", "stored_as"), [("", "big"), ("--corrector=c", "big + c"), ("--corrector=c --name=n", "n")]
)
def test_corrected_replies_are_rated_under_a_name_of_their_own(flags, stored_as, tmp_path, monkeypatch):
    def one_chat(model, on_ready, **settings):
        with scripted_server(**settings) as (url, _):
            body = {"messages": [{"role": "user", "content": "Hi"}], "store": True}
            httpx2.post(f"{url}/v1/chat/completions", json=body).raise_for_status()

    monkeypatch.setattr(server, "serve", one_chat)
    assert main(["serve", "big", "--port=0", f"--ratings={tmp_path}/r.db", *flags.split()]) == 0
    with RatingStore(tmp_path / "r.db") as store:
        assert store.enrol("Ann").current.reply.model == stored_as


def test_a_missing_extra_is_named(monkeypatch, capsys):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: name != "uvicorn" and find_spec(name, *rest))
    assert main(["serve", "model"]) == 2 and "lamda-jax[serve]" in capsys.readouterr().err
