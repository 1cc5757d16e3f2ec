"""Measures `lamda serve` on loopback.

    python -m scripts.benchmark_serve clients MODEL    tokens a second on /v1/completions, for 1 and 8 clients
    python -m scripts.benchmark_serve turn MODEL       a turn through the server, beside Agent.reply
    python -m scripts.benchmark_serve load MODEL --minutes 10 [--pause SECONDS]

`clients` and `load` start the command in another process, and pass any other flags on to it. In `load`, each client
draws from completions and chats, whole or streamed, requests that it walks away from, and bad requests. A failure is
any answer but the expected one. It exits with 1 if there was one.
"""

import argparse
import collections
import concurrent.futures
import contextlib
import json
import os
import random
import secrets
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import httpx2
from prometheus_client.parser import text_string_to_metric_families

WORDS = "river mountain letter winter garden engine music bridge harbour forest market island story kitchen".split()  # noqa: SIM905
KINDS = {"completion": 6, "streamed": 4, "logprobs": 1, "chat": 2, "streamed chat": 1, "abandoned": 2, "bad": 2}
BAD = [(b'{"prompt": ', 400), (b'{"prompt": "a", "n": 9999}', 400), (b"[" * 9999, 400), (b" " * (2 << 20), 413)]
KEY = secrets.token_hex()


def text(rng: random.Random, words: int = 12) -> str:
    """New each time, so that the cache does not hold it."""
    return f"Tell me about the {' and the '.join(rng.choices(WORDS, k=words // 3))}"


def client(url: str) -> httpx2.Client:
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
    return httpx2.Client(base_url=url, headers=headers, timeout=600, trust_env=False)


def metrics(http: httpx2.Client) -> dict[str, float]:
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {sample.name: sample.value for family in families for sample in family.samples}


@contextlib.contextmanager
def started(model: str, flags: list[str]) -> Iterator[httpx2.Client]:
    words = [sys.executable, "-m", "lamda_jax.cli.main", "serve", model, "--port=0", "--json", *flags]
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=os.environ | {"LAMDA_API_KEY": KEY}) as process:
        try:
            if not (process.stdout and (line := process.stdout.readline())):
                sys.exit("The server did not start.")
            with client(json.loads(line)["url"]) as http:
                yield http
        finally:
            process.terminate()


def clients(options: argparse.Namespace, flags: list[str]) -> None:
    def ask(seed: str) -> int:
        rng, tokens = random.Random(seed), 0
        while tokens < options.requests * options.tokens:
            body = {"prompt": text(rng), "max_tokens": options.tokens, "seed": rng.getrandbits(32)}
            tokens += http.post("/v1/completions", json=body).raise_for_status().json()["usage"]["completion_tokens"]
        return tokens

    def measured(count: int, round: int) -> tuple[float, float, float]:
        before, start = metrics(http), time.perf_counter()
        with concurrent.futures.ThreadPoolExecutor(count) as pool:
            tokens = sum(pool.map(ask, [f"{count}/{round}/{number}" for number in range(count)]))
        seconds, after = time.perf_counter() - start, metrics(http)
        cpu, steps = (after[name] - before[name] for name in ("process_cpu_seconds_total", "lamda_decode_steps_total"))
        return tokens / seconds, tokens / max(cpu, 0.01), tokens / steps

    with started(options.model, flags) as http:
        rounds = [[measured(count, round) for count in (1, 8)] for round in range(1 + options.rounds)]
    print("The median round, after one that compiles.\n")
    print("| clients | tokens/s | times | tokens per CPU-second of the server | tokens a step |\n|---|---|---|---|---|")
    one, eight = (list(map(statistics.median, zip(*own, strict=True))) for own in zip(*rounds[1:], strict=True))
    for count, (rate, per_cpu, per_step) in ((1, one), (8, eight)):
        print(f"| {count} | {rate:.1f} | {rate / one[0]:.2f} | {per_cpu:.1f} | {per_step:.1f} |")


def turn(options: argparse.Namespace) -> None:
    """One agent does both, in turns and from an empty cache, with the same seed and so the same work.

    Wall time includes the client's own. CPU time is that of all threads but the client's.
    """
    import lamda_jax
    from lamda_jax.dialog.agent import Agent
    from lamda_jax.dialog.dialog_model import DialogModel
    from lamda_jax.dialog.formats import user
    from lamda_jax.serving.server import serving

    agent = Agent(DialogModel.of(lamda_jax.load(options.model)), max_new_tokens=options.tokens)
    dialog, seconds = [user(text(random.Random(0)))], collections.defaultdict(list)
    with serving(agent, port=0, key=KEY, warm_up=False) as url, client(url) as http:

        def served() -> str:
            answer = http.post("/v1/chat/completions", json={"messages": dialog, "seed": agent.seed})
            return answer.raise_for_status().json()["choices"][0]["message"]["content"]

        def cpu_seconds(way: str) -> float:
            return time.process_time() - (time.thread_time() if way == "served" else 0)

        ways = {"direct": lambda: agent.reply(dialog).text, "served": served}
        assert ways["direct"]() == served()
        for round in range(options.rounds):
            for name in sorted(ways, reverse=bool(round % 2)):
                agent.model.engine.tree.forget()  # The server is idle.
                start, cpu = time.perf_counter(), cpu_seconds(name)
                ways[name]()
                seconds["wall", name].append(time.perf_counter() - start)
                seconds["CPU", name].append(cpu_seconds(name) - cpu)
    print("| median time | Agent.reply, s | through the server, s | added |\n|---|---|---|---|")
    for clock in ("wall", "CPU"):
        direct, through = (statistics.median(seconds[clock, way]) for way in ways)
        print(f"| {clock} | {direct:.4f} | {through:.4f} | {through / direct - 1:.1%} |")


def one_request(http: httpx2.Client, kind: str, rng: random.Random, most: int) -> None:
    if kind == "bad":
        content, status = rng.choice(BAD)
        assert http.post("/v1/completions", content=content).status_code == status
        return
    said, tokens = text(rng, rng.randint(3, 60)), rng.randint(1, most)
    body: dict[str, Any] = {"temperature": rng.uniform(0.3, 1.2), "top_p": rng.uniform(0.7, 1), "max_tokens": tokens}
    body["stream"] = kind in ("streamed", "streamed chat", "abandoned")
    if "chat" in kind or (kind == "abandoned" and rng.random() < 0.3):
        route, body["messages"] = "/v1/chat/completions", [{"role": "user", "content": said}]
    else:
        route, body = "/v1/completions", body | {"prompt": said, "n": rng.choice((1, 1, 1, 4))}
        body |= {"logprobs": 2, "echo": True} if kind == "logprobs" else {}
    with http.stream("POST", route, json=body) as response:
        response.raise_for_status()
        if kind != "abandoned":
            content = response.read()
            assert content.endswith(b"data: [DONE]\n\n") if body["stream"] else json.loads(content)["choices"], content


def load(options: argparse.Namespace, flags: list[str]) -> None:
    done, failed = list[str](), list[str]()

    def keep_asking(seed: int) -> None:
        rng = random.Random(seed)
        while time.monotonic() < end:
            (kind,) = rng.choices(list(KINDS), list(KINDS.values()))
            try:
                one_request(http, kind, rng, options.tokens)
            except Exception as error:
                failed.append(f"{kind}: {error!r:.300}")
            done.append(kind)
            time.sleep(min(options.pause * rng.uniform(0, 2), max(end - time.monotonic(), 0)))

    with started(options.model, flags) as http, concurrent.futures.ThreadPoolExecutor(options.clients) as pool:
        start = time.monotonic()
        end = start + 60 * options.minutes
        asking = [pool.submit(keep_asking, seed) for seed in range(options.clients)]
        print("| minute | requests | failed | tokens generated | programs compiled | the server's memory, MB |")
        print("|---" * 6 + "|")
        for tenth in range(11):
            concurrent.futures.wait(
                asking, None if tenth == 10 else start + 6 * options.minutes * tenth - time.monotonic()
            )
            now, minute = metrics(http), (time.monotonic() - start) / 60
            tokens, memory = now["lamda_generated_tokens_total"], now["process_resident_memory_bytes"] / 1e6
            counts = (len(done), len(failed), tokens, now["lamda_programs_total"], memory)
            print(f"| {minute:.1f} | {' | '.join(f'{count:,.0f}' for count in counts)} |", flush=True)
    print(f"\nRequests: {dict(collections.Counter(done))}", *failed[:10], sep="\n")
    sys.exit(bool(failed))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("what", choices=["clients", "turn", "load"])
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--tokens", type=int, default=32, help="at most, for a completion or a candidate")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=2, help="of that length, by each client in a round")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--clients", type=int, default=8, help="in the load")
    parser.add_argument("--pause", type=float, default=0, help="a client's mean seconds between two requests")
    options, flags = parser.parse_known_args()
    if options.what == "turn":
        turn(parser.parse_args())
    else:
        (clients if options.what == "clients" else load)(options, flags)


if __name__ == "__main__":
    main()
