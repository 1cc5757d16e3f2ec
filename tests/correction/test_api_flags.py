"""What the flags of `lamda correct` send to mock APIs."""

import json

import pytest

from lamda_jax.cli import correct
from lamda_jax.cli.main import main
from lamda_jax.correction.generators.generator import Request
from lamda_jax.correction.learning import Correction
from tests.correction.generators.api_server import api_server
from tests.correction.tasks.rows import judged


@pytest.fixture
def train(tmp_path, monkeypatch):
    """`lamda correct train`, with one draft and one hint in place of the training."""

    def ask(job):
        if job.generator:
            list(job.generator.generate([Request("One?")], {}))
        judged(job.task, "answer = 1", question="One?", answer=1)

    monkeypatch.setattr(Correction, "train", ask)
    monkeypatch.setattr(correct, "report_run", lambda *_: None)
    for name, value in {"XDG_CACHE_HOME": str(tmp_path), "A": "a", "B": "b", "OPENAI_API_KEY": ""}.items():
        monkeypatch.setenv(name, value)

    def run(hints, *flags, drafts=None):
        words = ["--task=math", f"--gin.MODEL_DIR={tmp_path}/run", "--hints=h", f"--hints-endpoint={hints.url}"]
        settings = (
            {"GENERATOR": "@Endpoint()", "Endpoint.url": json.dumps(drafts.url), "Endpoint.model": "g"}
            if drafts
            else {}
        )
        return main(["correct", "train", *words, *flags, *(f"--gin.{name}={x}" for name, x in settings.items())])

    return run


def keys(server):
    return [call.headers["Authorization"] for call in server.calls]


def test_the_cap_and_the_key_reach_the_hints(train, capsys):
    with api_server() as hints:
        assert train(hints, "--max-calls=0") == 2 and "max_calls leaves 0" in capsys.readouterr().err
        assert train(hints, "--key-variable=A") == 0
    assert keys(hints) == ["Bearer a"]


@pytest.mark.parametrize(("flags", "sent"), [([], None), (["--hints-key-variable=B"], "Bearer b")])
def test_the_generators_key_goes_to_no_other_server(train, flags, sent):
    with api_server() as drafts, api_server() as hints:
        assert train(hints, "--key-variable=A", *flags, drafts=drafts) == 0
    assert (keys(drafts), keys(hints)) == (["Bearer a"], [sent])


def test_one_server_needs_one_key(train):
    with api_server() as both:
        assert train(both, "--key-variable=A", drafts=both) == 0
    assert keys(both) == ["Bearer a"] * 2


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--max-calls=5", "are for an endpoint"),
        ("--hints-key-variable=B", "is for a --hints-endpoint"),
        ("--hints-endpoint=http://127.0.0.1:1/v1", "in --hints"),
        ("--endpoint=http://127.0.0.1:1/v1", "in --generator"),
    ],
)
def test_a_flag_without_its_endpoint_is_refused_first(flag, cause, capsys):
    assert main(["correct", "run", "no_model", "no_file", flag]) == 2 and cause in capsys.readouterr().err
