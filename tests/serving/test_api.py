"""The official client against a real server."""

import dataclasses
import json

import numpy as np
import openai
import pytest

from lamda_jax.correction.generators.endpoint import Endpoint
from lamda_jax.correction.generators.generator import Request
from lamda_jax.dialog.agent import Agent, Turn
from lamda_jax.dialog.formats import SAFE_REPLY
from lamda_jax.dialog.roles import read_role
from lamda_jax.dialog.tools import Snippet, Toolset
from lamda_jax.inference.sampling import Likeliest, Sampling
from lamda_jax.serving.logprobs import logprobs_of
from tests.data.vocabularies import own
from tests.dialog.test_agent import model, scripted  # noqa: F401
from tests.inference.models import small_model, true_distributions
from tests.serving.servers import CONFIG, HI, served, small_agent

PIRATE = [{"role": "system", "content": "Arr."}]


@pytest.fixture(scope="module")
def server():
    with served(small_agent(role=PIRATE), role_name="pirate") as server:
        yield server


@pytest.fixture(scope="module")
def local():
    return small_model(CONFIG, own())


def test_the_model_is_listed_with_its_roles(server):
    (listed,) = server.client.models.list()
    assert listed == server.client.models.retrieve("m") and listed.id == "m"
    assert listed.lamda["roles"] == {"everest": read_role("everest"), "music": read_role("music"), "pirate": PIRATE}
    assert listed.lamda["default_role"] == "pirate"
    with pytest.raises(openai.NotFoundError, match="There is no model"):
        server.complete(model="gpt-4")


@pytest.mark.parametrize("options", [{}, {"temperature": 0.7, "top_p": 0.8}])
def test_a_seeded_completion_is_what_generate_gives_whole_or_streamed(server, local, options):
    prompts = ["The river", "A"]
    expected = [one for row in local.generate(prompts, samples=2, max_new_tokens=3, seed=7, **options) for one in row]
    whole = server.complete(prompts, n=2, seed=7, **options)
    assert [(one.index, one.text, one.finish_reason) for one in whole.choices] == [
        (at, one.text, one.finish) for at, one in enumerate(expected)
    ]
    read, written = sum(len(own().encode_prompt(one)) for one in prompts), sum(len(one.tokens) for one in expected)
    assert whole.usage.to_dict() == {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
    }

    *chunks, last = server.complete(
        prompts, n=2, seed=7, stream=True, stream_options={"include_usage": True}, **options
    )
    assert (last.choices, last.usage) == ([], whole.usage) and not any(chunk.usage for chunk in chunks)
    for choice in whole.choices:
        pieces = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(piece.text for piece in pieces) == choice.text
        assert [piece.finish_reason for piece in pieces] == [None] * (len(pieces) - 1) + [choice.finish_reason]


def test_no_seed_is_fresh_randomness_and_new_settings_compile_nothing(server):
    assert len({server.complete(temperature=50).choices[0].text for _ in range(4)}) > 1
    server.complete(temperature=0.9, top_p=0.9, extra_body={"top_k": 5})
    programs = server.metric("lamda_programs_total")
    for temperature, top_p, top_k in [(1e-300, 0.5, 1), (1.3, 1e-300, 64), (1e300, 0.99, 17)]:
        server.complete(temperature=temperature, top_p=top_p, extra_body={"top_k": top_k})
    assert server.metric("lamda_programs_total") == programs > 0


def test_a_stop_string_ends_the_text_and_is_never_streamed(server):
    text = server.complete(max_tokens=12, seed=1).choices[0].text
    stop = text[len(text) // 2 :][:3]
    (choice,) = server.complete(max_tokens=12, seed=1, stop=stop).choices
    assert (choice.text, choice.finish_reason) == (text[: text.index(stop)], "stop")
    chunks = server.complete(max_tokens=12, seed=1, stop=[stop], stream=True, echo=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == "The river" + choice.text


def test_logprobs_are_the_dense_models(server):
    tokens = own().encode_prompt("The river")
    (choice,) = server.complete(tokens, max_tokens=0, echo=True, logprobs=2).choices
    found, true = choice.logprobs, true_distributions(tokens, CONFIG)[:-1]
    assert choice.text == "".join(found.tokens[1:]) == "The river" and found.token_logprobs[0] is None
    np.testing.assert_allclose(found.token_logprobs[1:], true[np.arange(len(true)), tokens[1:]], atol=1e-4)
    np.testing.assert_allclose([max(top.values()) for top in found.top_logprobs[1:]], true.max(-1), atol=1e-4)

    (greedy,) = server.complete(tokens, temperature=0, logprobs=1).choices
    assert greedy.logprobs.token_logprobs == [max(top.values()) for top in greedy.logprobs.top_logprobs]
    assert len(greedy.logprobs.tokens) == 3


def test_a_character_of_several_tokens_belongs_to_its_last(local):
    tokens = own().encode_prompt("a🦩b")
    offsets = logprobs_of(local.engine, own(), tokens, 1, 0)["text_offset"]
    assert offsets == [0, 1, 1, 1, 1, 2]


@pytest.mark.parametrize(("name", "role"), [(None, PIRATE), ("", ())])
def test_chat_is_the_agents_turn(server, name, role):
    turn = small_agent(role=role, seed=5).reply(HI)
    answer = server.chat(seed=5, n=2, extra_body={"lamda": {"role": name}})
    first, second = answer.choices
    assert first.message.content == turn.text != second.message.content and first.finish_reason == "length"
    assert [one["text"] for one in first.lamda["candidates"]] == [one.text for one in turn.candidates]
    assert first.lamda["role"] == (None if name == "" else "pirate")
    assert answer.usage.prompt_tokens == len(small_agent().model.format.prompt([*role, *HI]))
    with server.client.chat.completions.stream(
        model="m", messages=HI, seed=5, extra_body={"lamda": {"role": name}}
    ) as stream:
        assert [event.delta for event in stream if event.type == "content.delta"] == [turn.text]


@pytest.mark.parametrize(
    ("usual", "stated", "rule"),
    [
        (None, {"top_k": 0}, Sampling()),
        (None, {"top_k": -1, "temperature": 2}, Sampling(2)),
        (None, {"top_p": 0.5}, Sampling(top_k=40, top_p=0.5)),
        (Likeliest(), {}, Likeliest()),
        (Likeliest(), {"temperature": 2}, Sampling(2)),
        (Sampling(0.5, 3), {"top_k": 7}, Sampling(0.5, 7)),
    ],
)
def test_candidates_follow_the_agents_rule_but_for_what_the_request_states(monkeypatch, usual, stated, rule):
    rules = []
    monkeypatch.setattr(Agent, "reply", lambda agent, _: rules.append(agent.rule) or Turn("Hello.", "ranking"))
    with served(small_agent(rule=usual)) as server:
        server.chat(extra_body=stated)
    assert rules == [rule]


@pytest.mark.parametrize("show", [False, True])
def test_what_the_filter_dropped_is_sent_only_on_demand(scripted, show):  # noqa: F811
    def corrector(exchanges):
        return [reply.replace("rude", "kind", 1) for _, reply in exchanges]

    agent = Agent(scripted(["rude and rude"], ("replying", "unsafe")), corrector=corrector)
    with served(agent, show_candidates=show) as server:
        sent = server.http.post("/v1/chat/completions", json={"messages": HI, "stream": True}).text
    (said,), (choice,) = (json.loads(event.removeprefix("data: "))["choices"] for event in sent.split("\n\n")[:2])
    assert said["delta"]["content"] == "kind and kind" and ("rude" in sent) == show
    steps = [("rude and rude", "kind and rude", True), ("kind and rude", "kind and kind", False)]
    hidden = [(None, None, True), (None, "kind and kind", False)]
    assert [tuple(step.values()) for step in choice["lamda"]["corrections"]] == (steps if show else hidden)


def test_a_reply_is_cut_before_it_is_rated(scripted, monkeypatch):  # noqa: F811
    talker = scripted(["rude, but only a quotation"], ("replying", "unsafe"))
    monkeypatch.setattr(type(talker), "rate", lambda _, pairs: [{"unsafe": float(text == "rude")} for _, text in pairs])
    with served(Agent(talker)) as server:
        texts = [server.chat(stop=stop).choices[0].message.content for stop in (",", " only")]
    assert texts == [SAFE_REPLY, "rude, but"]


def test_queries_and_sources_ride_along_and_a_reply_is_stored_only_when_asked(scripted, tmp_path):  # noqa: F811
    toolset = Toolset([lambda query: Snippet("It opened in 1893.", "a.md")])
    agent = Agent(scripted(["Long ago."], queries=["bridge"], final="In 1893."), toolset)
    with served(agent, ratings=tmp_path / "ratings.db") as server:
        why, other = server.chat(store=True, metadata={"dialog": "d"}).choices[0].lamda, server.chat().choices[0].lamda
    assert (why["text"], why["source"], why["id"], other["id"]) == ("In 1893.", "a.md", 1, None)
    assert why["steps"] == [{"query": "bridge", "snippet": {"text": "It opened in 1893.", "source": "a.md"}}]


def test_neutral_values_and_a_replys_own_message_are_taken(server):
    neutral = {"presence_penalty": 0, "frequency_penalty": 0.0, "logit_bias": {}, "user": "me", "top_p": 1, "seed": -1}
    assert server.complete(best_of=1, suffix=None, stop=None, extra_body={"min_p": 0}, **neutral).choices
    said = server.chat(tools=[], logprobs=False, response_format={"type": "text"}, **neutral).choices[0].message
    parts = {"role": "user", "name": "ann", "content": [{"type": "text", "text": "Hi"}]}
    assert server.chat([{"role": "developer", "content": "Arr."}, *HI, said, parts], max_completion_tokens=1).choices


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        ("complete", {"presence_penalty": 0.5}, "presence_penalty"),
        ("complete", {"best_of": 3}, "best_of"),
        ("complete", {"suffix": "end"}, "suffix"),
        ("complete", {"temprature": 1}, "temprature"),
        ("complete", {"n": 129}, "n"),
        ("complete", {"n": "2"}, "n"),
        ("complete", {"n": 65, "prompt": ["a", "b"]}, None),
        ("complete", {"n": 100, "max_tokens": 1000, "logprobs": 0}, "n"),
        ("complete", {"max_tokens": 4097}, "max_tokens"),
        ("complete", {"max_tokens": 2048}, "prompt"),
        ("complete", {"prompt": "a" * 200_000}, "prompt"),
        ("complete", {"prompt": [1, "a"]}, "prompt"),
        ("complete", {"prompt": []}, "prompt"),
        ("complete", {"prompt": [CONFIG.vocab_size]}, None),
        ("complete", {"stop": ""}, "stop[0]"),
        ("complete", {"temperature": -1}, "temperature"),
        ("chat", {"logprobs": True}, "logprobs"),
        ("chat", {"tools": [{"type": "function"}]}, "tools"),
        ("chat", {"response_format": {"type": "json_object"}}, "response_format"),
        ("chat", {"store": True}, "store"),
        ("chat", {"n": 128, "max_tokens": 4096}, "n"),
        ("chat", {"lamda": {"role": "roles/everest.json"}}, "lamda.role"),
        ("chat", {"messages": []}, "messages"),
        ("chat", {"messages": PIRATE}, "messages"),
        ("chat", {"messages": [{"role": "tool", "content": "4"}]}, "messages[0].role"),
        ("chat", {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content"),
        ("chat", {"messages": [{"role": "user", "content": "river " * 2000}]}, "messages"),
    ],
    ids=lambda value: f"{value}"[:30],
)
@pytest.mark.parametrize("stream", [False, True])
def test_what_cannot_be_honoured_is_refused_by_name(server, route, fields, param, stream):
    with pytest.raises(openai.BadRequestError) as refused:
        getattr(server, route)(stream=stream, extra_body=fields)
    assert (refused.value.param, refused.value.type) == (param, "invalid_request_error")


def test_a_model_with_no_dialog_format_only_completes(local, monkeypatch):
    monkeypatch.setattr(type(own()), "has_dialog_format", False)
    with served(dataclasses.replace(local), warm_up=True) as server:
        assert server.complete().choices and not server.client.models.retrieve("m").lamda["chat"]
        with pytest.raises(openai.BadRequestError, match="no chat template"):
            server.chat()


@pytest.mark.parametrize("continues", [False, True])
@pytest.mark.parametrize("decoding", [{"top_k": 40, "stop": "\n"}, {"greedy": True}])
def test_the_correctors_generator_draws_from_it(server, tmp_path, continues, decoding):
    endpoint, decoding = Endpoint(f"{server.url}/v1", "m", folder=tmp_path, retries=0), decoding | {"max_new_tokens": 3}
    (reply,) = endpoint.generate([Request("The river", 2, continues=continues)], decoding)
    first, second = reply.texts
    assert reply.prompt_tokens and sum(reply.tokens) and (first == second or "greedy" not in decoding)
    (saved,) = (json.loads(path.read_text()) for path in tmp_path.glob("*.json"))
    choices = server.http.post(saved["url"], json=saved["request"]).json()["choices"]
    assert reply.texts == [one["text"] if continues else one["message"]["content"] for one in choices]
