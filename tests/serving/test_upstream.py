"""A corrector in front of another API."""

import openai
import pytest

from lamda_jax.correction.generators.endpoint import Endpoint
from lamda_jax.serving.upstream import Upstream
from tests.correction.generators.api_server import api_server, completion
from tests.serving.servers import HI, served

KEY = "sk-theirs-0123456789"


@pytest.fixture(autouse=True)
def _key(monkeypatch):
    monkeypatch.setenv("THEIR_KEY", KEY)


def upstream(api, **settings):
    endpoint = Endpoint(api.url, "big", key_variable="THEIR_KEY", **settings)
    return Upstream(endpoint, lambda exchanges: [f"Kindly: {prompt}. {len(draft)}" for prompt, draft in exchanges])


def test_chat_is_corrected_and_completions_are_not():
    with api_server(lambda body, _: completion(body, 1)) as api, served(upstream(api), key="ours") as server:
        answer = server.chat(n=2, seed=3, temperature=0.5, stop=".", extra_body={"lamda": {"role": "everest"}})
        assert [one.message.content for one in answer.choices] == ["Kindly: Hi"] * 2
        assert answer.choices[0].lamda["corrections"] == [{"draft": None, "text": "Kindly: Hi", "dropped": False}]
        assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (5, 8)
        assert [chunk.choices[0].text for chunk in server.complete(["a", "b"], stream=True)] == ["a/None/0", "b/None/0"]
        with pytest.raises(openai.BadRequestError, match="logprobs"):
            server.complete(logprobs=1)
    first, again = (call.body for call in api.calls[:2])
    assert (
        len(first["messages"]) > 1 and first.pop("messages")[-1:] == HI and (again["seed"], "n" in again) == (4, False)
    )
    assert first == {"model": "big", "max_tokens": 128, "n": 2, "seed": 3, "temperature": 0.5, "stop": ["."]}
    assert {call.headers["Authorization"] for call in api.calls} == {f"Bearer {KEY}"}


def test_its_refusals_are_passed_on_without_its_key_and_calls_are_capped(caplog):
    def refusing(body, number):
        return (400, 401, 429, 500)[number], {"Retry-After": 7}, {"error": {"message": f"No, {KEY}."}}

    with api_server(refusing) as api, served(upstream(api, max_calls=4)) as server:
        responses = [server.http.post("/v1/chat/completions", json={"messages": HI}) for _ in range(5)]
    assert [one.status_code for one in responses] == [400, 502, 429, 502, 502] and len(api.calls) == 4
    assert responses[2].headers["Retry-After"] == "7" and "max_calls" in responses[4].text
    assert KEY not in caplog.text + "".join(one.text for one in responses)
