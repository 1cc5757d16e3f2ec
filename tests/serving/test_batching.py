"""Requests beside each other."""

import concurrent.futures
import contextlib
import threading

import jax
import numpy as np
import openai
import pytest

from lamda_jax import hosts
from lamda_jax.dialog.rating_store import RatingStore
from lamda_jax.dialog.tools import Toolset
from lamda_jax.inference.generate import Search, decode
from lamda_jax.inference.sampling import Likeliest, Sampling
from lamda_jax.inference.score import choice_probabilities
from lamda_jax.serving import batch, workers
from lamda_jax.serving import server as starting
from tests.inference.models import assert_nothing_is_held, random_tokens, small_model
from tests.serving.browsers import scripted_server
from tests.serving.servers import CONFIG, HI, Served, held, served, small_agent, until


@pytest.fixture
def pool():
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        yield pool


def under_way(server, count):
    until(lambda: server.metric("lamda_requests_under_way") == count)


def test_chats_and_completions_share_steps_and_get_what_they_get_alone(monkeypatch, pool):
    with served(agent := small_agent()) as server:
        asks = [
            lambda: server.complete(seed=1, max_tokens=6).choices[0].text,
            lambda: server.complete(seed=2, temperature=0.5, top_p=0.9, n=2).choices[1].text,
            lambda: server.complete(temperature=0).choices[0].text,
            lambda: server.chat(seed=3).choices[0].message.content,
        ]
        alone, queued, submit = [ask() for ask in asks], [], starting.Scheduler.submit
        monkeypatch.setattr(starting.Scheduler, "submit", lambda *task: submit(*task) or queued.append(task))
        with held(monkeypatch) as steps:
            together = [pool.submit(ask) for ask in asks]
            until(lambda: len(queued) == 4)
        assert [one.result() for one in together] == alone
        assert max(map(len, steps)) == 1 + 2 + 1 + 4
    assert_nothing_is_held(agent.model.engine.tree)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_answers_429_and_clients_that_leave_free_their_work(monkeypatch, stream):
    with served(agent := small_agent(), max_requests=2) as server:
        with held(monkeypatch) as steps:
            running = server.post_and_stay("completions", prompt="A", max_tokens=1000, stream=stream, seed=0)
            until(lambda: server.metric("lamda_rows_running"))
            queued = server.post_and_stay("chat/completions", messages=HI, max_tokens=1000, n=9, stream=stream)
            under_way(server, 2)
            with pytest.raises(openai.RateLimitError) as refused:
                server.complete()
            assert refused.value.response.headers["Retry-After"] == "1" and server.http.get("/health").is_success
            running.close(), queued.close()
            until(lambda: server.metric("lamda_requests_abandoned_total") == 2)
        under_way(server, 0)
        until(lambda: not server.metric("lamda_rows_running") + server.metric("lamda_rows_waiting"))
        assert len(steps) == 1 and server.complete().choices
        assert server.metric("lamda_requests_total", route="/v1/completions", status="429") == 1
    assert_nothing_is_held(agent.model.engine.tree)


def test_work_with_nothing_in_it_does_not_wait_for_the_engine():
    (scheduler := starting.Scheduler()).close()
    with starting.Job(scheduler).running():
        assert small_agent().replies([]) == []


def test_a_slow_tool_holds_up_nobody_and_a_waiting_stream_is_kept_alive(monkeypatch):
    monkeypatch.setattr(workers, "KEEP_ALIVE_SECONDS", 0.01)
    released = threading.Event()
    with served(small_agent(toolset=Toolset([lambda query: released.wait(200) and None]))) as server:
        body = {"messages": [{"role": "user", "content": "When?"}], "stream": True}
        with server.http.stream("POST", "/v1/chat/completions", json=body) as response:
            assert next(lines := response.iter_lines()).startswith(":") and server.complete().choices
            released.set()
            assert "data: [DONE]" in lines


def test_a_reply_whose_client_has_left_is_not_kept(tmp_path):
    with scripted_server(ratings=tmp_path / "r.db") as (url, script), (server := Served(url)).http:
        with server.post_and_stay("chat/completions", messages=[{"role": "user", "content": "wait"}], store=True):
            assert script.begun.wait(200)
        until(lambda: server.metric("lamda_requests_abandoned_total"))
        script.go.set()
        under_way(server, 0)
    with RatingStore(tmp_path / "r.db") as store:
        assert store.enrol("Ann").total == 0


def test_at_a_stop_what_outlasts_the_grace_gets_503(monkeypatch, pool):
    monkeypatch.setattr(starting, "GRACE_SECONDS", 0)
    monkeypatch.setattr(batch, "step", lambda engine, active: threading.Event().wait(0.01))
    with starting.serving(small_agent(), name="m", port=0, warm_up=False) as url:
        endless = pool.submit((server := Served(url)).complete)
        until(lambda: server.metric("lamda_rows_running"))
    with contextlib.closing(server.http), pytest.raises(openai.InternalServerError, match="stopping"):
        endless.result()


def searches(prompt, count, most, rule=None, has_ended=lambda tokens: False):
    return [Search(prompt, rule or Sampling(), most, has_ended, (0, 0, sample)) for sample in range(count)]


def ordered(running, own):
    running.orders.append(order := batch.Order(own, threading.Event(), is_streamed=False))
    return order


def finish(running):
    while running.orders:
        running.step()


def tokens_of(own):
    return [search.ended[0].tokens for search in own]


def alone(*arguments):
    list(decode(small_model(CONFIG).engine, own := searches(*arguments)))
    return tokens_of(own)


def test_a_newcomer_gets_its_share_of_a_full_batch_at_once():
    running, (first, second) = batch.Batch(small_model(CONFIG).engine), random_tokens(0, 4, 4)
    running.engine.full_batch = 4
    large = ordered(running, many := searches(first, 8, 4))
    running.step()
    small = ordered(running, few := searches(second, 4, 4))
    running.step()
    assert (large.rows, small.rows) == (2, 2)
    finish(running)
    assert (tokens_of(many), tokens_of(few)) == (alone(first, 8, 4), alone(second, 4, 4))


def test_a_long_prompt_is_read_in_pieces_while_others_decode(monkeypatch):
    monkeypatch.setattr(batch, "SIZES", (4,))
    running, (short, long) = batch.Batch(small_model(CONFIG).engine), random_tokens(1, 1, 16)
    ordered(running, quick := searches(short, 1, 8))
    running.step()
    order = ordered(running, slow := searches(long, 1, 2))
    while not order.rows:
        running.step()
    assert quick[0].length == 1 + 4
    finish(running)
    assert tokens_of(slow) == alone(long, 1, 2)


def test_a_search_that_fails_takes_no_other_with_it():
    def fails_later(tokens):
        return 1 // (len(tokens) - 2) == 7

    running, prompts = batch.Batch(small_model(CONFIG).engine), random_tokens(2, 4, 4, 4)
    good = [searches(prompts[0], 1, 2), searches(prompts[2], 2, 4)]
    orders = [ordered(running, own) for own in (good[0], searches(prompts[1], 1, 4, Sampling(), fails_later), good[1])]
    finish(running)
    with pytest.raises(ZeroDivisionError):
        next(orders[1].news())
    assert all(next(order.news()) for order in orders[::2])
    assert list(map(tokens_of, good)) == [alone(prompts[0], 1, 2), alone(prompts[2], 2, 4)]
    assert_nothing_is_held(running.engine.tree)


@pytest.mark.parametrize("is_late", [False, True])
def test_a_device_that_fails_in_other_work_changes_no_running_search(monkeypatch, is_late):
    running, (prompt, other) = batch.Batch(engine := small_model(CONFIG).engine), random_tokens(3, 4, 4)

    def failing(*_):
        engine._pools = jax.tree.map(lambda pool: pool * np.nan, engine._pools)
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")

    ordered(running, own := searches(prompt, 2, 4))
    running.step()
    with monkeypatch.context() as patch, pytest.raises(jax.errors.JaxRuntimeError):
        patch.setattr(*((hosts, "fetch") if is_late else (engine, "_run")), failing)
        running.between_steps(4, lambda: choice_probabilities(engine, [other], (0, 1)))
    finish(running)
    assert tokens_of(own) == alone(prompt, 2, 4)
    assert_nothing_is_held(engine.tree)


@pytest.mark.parametrize("seed", range(8))
def test_whatever_comes_and_goes_all_that_stays_ends_and_the_cache_never_grows(seed, monkeypatch):
    """The model is left out: a token is a function of those before it, as the slots of the tree spell them."""
    engine, rng, kept = small_model(CONFIG, cache_tokens=64).engine, np.random.default_rng(seed), []
    engine.full_batch, running, before = 6, batch.Batch(engine), {}

    def compute():
        while engine.tree.pending:
            path = engine.tree.pending.pop().path
            before.update((slot, engine.tree.tokens[path[: at + 1]].sum()) for at, slot in enumerate(path))
            engine.tree.release(path)

    def read(readout, slots):
        compute()
        return np.array([[before[slot] % 7] for slot in slots]), np.zeros((len(slots), 1))

    monkeypatch.setattr(batch, "SIZES", (8,))
    monkeypatch.setattr("lamda_jax.inference.generate._LOOKAHEAD", 3)
    engine.compute, engine.read = compute, read
    for _ in range(40):
        length = int(rng.integers(1, 56))
        own = searches(
            rng.integers(3, size=length).tolist(), rng.integers(1, 9), rng.integers(1, 65 - length), Likeliest()
        )
        kept.append((ordered(running, own), own))
        if rng.random() < 0.3:
            kept.pop(rng.integers(len(kept)))[0].left.set()
        running.make_way(slots := int(rng.integers(64)))
        assert not engine.tree.lacking((), slots)
        for _ in range(rng.integers(12)):
            running.step()
    finish(running)
    for search in (search for _, own in kept for search in own):
        expected = list(search.prompt)
        for _ in range(search.max_new_tokens):
            expected.append(sum(expected) % 7)
        assert [*search.prompt, *search.ended[0].tokens] == expected
    compute()
    assert engine.tree.capacity == 64
    assert_nothing_is_held(engine.tree)
