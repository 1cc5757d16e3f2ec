"""A generator behind an OpenAI-compatible API."""

import collections
import concurrent.futures
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from lamda_jax import storage
from lamda_jax.correction.generators.api_client import Client, base_url, tokens_used
from lamda_jax.correction.generators.generator import Reply, Request
from lamda_jax.correction.generators.saved_replies import Sample, SavedReplies
from lamda_jax.errors import Abandoned, InputError

logger = logging.getLogger(__name__)

_CONTINUE = "Continue this text. Reply with the continuation alone.\n\n"


class _Ask(NamedTuple):
    """A request as the API takes it, for any of its samples."""

    route: str
    body: dict[str, Any]
    digest: str


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """The key is only ever in the environment, so no saved config can hold it."""

    url: str
    """As in `https://api.openai.com/v1`."""
    model: str
    _: dataclasses.KW_ONLY
    folder: epath.PathLike | None = None
    """Where replies are saved. By default, in the user's cache."""
    key_variable: str | None = None
    """The environment variable with the key. OPENAI_API_KEY is the default for OpenAI and for this machine."""
    max_calls: int = 10_000
    """In this object's life, retries included."""
    concurrency: int = 8
    samples_per_call: int = 128
    """The API's `n`. Some servers take only 1."""
    retries: int = 6
    timeout: float = 120.0
    chat: bool | None = None
    """Whether to use /chat/completions or /completions. By default, the latter for text to continue."""
    extra: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """More fields for each call. None takes one out."""

    def __post_init__(self) -> None:
        base_url(self.url)
        if not self.model:
            raise InputError("An endpoint needs the name of a model.")
        for name, least, most in (
            ("max_calls", 0, 10**9),
            ("concurrency", 1, 256),
            ("samples_per_call", 1, 1024),
            ("retries", 0, 100),
            ("timeout", 0.01, 3600),
        ):
            if not (isinstance(value := getattr(self, name), type(least) | int) and least <= value <= most):
                raise InputError(f"The endpoint's {name} must be from {least} to {most:,}, not {value!r}.")

    def expect(self, requests: Sequence[Request], decoding: Mapping[str, Any]) -> None:
        asks = [self._ask(request, decoding) for request in requests]
        self._announce(self._calls(requests, asks), requests)

    def generate(self, requests: Sequence[Request], decoding: Mapping[str, Any]) -> Iterator[Reply]:
        asks = [self._ask(request, decoding) for request in requests]
        calls = self._calls(requests, asks)
        if any(ask.digest not in self._announced for ask, _ in calls):
            self._announce(calls, requests)
        places = collections.defaultdict(list)
        for at, ask in enumerate(asks):
            places[ask.digest].append(at)
        pending = collections.Counter(ask.digest for ask, _ in calls)
        for digest in itertools.chain([known for known in places if known not in pending], self._buy(calls)):
            pending[digest] -= 1
            for at in places[digest] if pending[digest] <= 0 else ():
                samples = self._saved.read(digest, _numbers(requests[at]))
                texts, tokens = [one.text for one in samples], [one.tokens for one in samples]
                yield Reply(at, texts, tokens, sum(one.prompt_tokens for one in samples))

    def describe(self) -> dict[str, Any]:
        return {"kind": "endpoint", "url": str(base_url(self.url)), "model": self.model}

    @functools.cached_property
    def _client(self) -> Client:
        limits: dict[str, Any] = {"max_calls": self.max_calls, "retries": self.retries, "timeout": self.timeout}
        return Client(self.url, self.key_variable, **limits, note="The replies so far are saved.")

    @functools.cached_property
    def _saved(self) -> SavedReplies:
        return SavedReplies(self.folder or storage.cache_folder("replies"))

    @functools.cached_property
    def _announced(self) -> set[str]:
        return set()

    def _ask(self, request: Request, decoding: Mapping[str, Any]) -> _Ask:
        """An API has no beam search, and the likeliest token at each step is the nearest that it offers."""
        is_greedy = decoding.get("greedy") or decoding.get("beams", 1) > 1 or decoding.get("temperature") == 0
        stop = decoding.get("stop") or ()
        body = {
            "model": self.model,
            "max_tokens": decoding.get("max_new_tokens", 128),
            "temperature": 0.0 if is_greedy else float(decoding.get("temperature", 1)),
            "top_p": decoding.get("top_p"),
            "top_k": decoding.get("top_k"),
            "stop": [stop] if isinstance(stop, str) else list(stop) or None,
            "seed": 0 if is_greedy else decoding.get("seed", 0),
        }
        if not request.continues if self.chat is None else self.chat:
            content = _CONTINUE * request.continues + request.prompt
            route, body["messages"] = "chat/completions", [{"role": "user", "content": content}]
        else:
            route, body["prompt"] = "completions", request.prompt
        identity = json.dumps([str(self._client.url), route, body, dict(self.extra)], sort_keys=True)
        body = {name: value for name, value in (body | dict(self.extra)).items() if value is not None}
        return _Ask(route, body, hashlib.sha256(identity.encode()).hexdigest()[:32])

    def _calls(self, requests: Sequence[Request], asks: Sequence[_Ask]) -> list[tuple[_Ask, range]]:
        """Runs of the samples that are wanted and not saved. Equal requests share them."""
        wanted: dict[str, set[int]] = collections.defaultdict(set)
        for request, ask in zip(requests, asks, strict=True):
            wanted[ask.digest].update(_numbers(request))
        calls: list[tuple[_Ask, range]] = []
        for ask in {ask.digest: ask for ask in asks}.values():
            spans: list[range] = []
            for number in sorted(wanted[ask.digest] - self._saved.numbers(ask.digest)):
                joins = spans and spans[-1].stop == number and len(spans[-1]) < self.samples_per_call
                spans.append(range(spans.pop().start if joins else number, number + 1))
            calls += [(ask, span) for span in spans]
        return calls

    def _announce(self, calls: Sequence[tuple[_Ask, range]], requests: Sequence[Request]) -> None:
        url, left = self._client.url, self.max_calls - self._client.calls
        new, total = sum(len(span) for _, span in calls), sum(request.samples for request in requests)
        expected = f"{len(calls):,} call(s) to {url} for {new:,} of {total:,} sample(s)"
        if len(calls) > left:
            raise InputError(f"This needs {expected}, and max_calls leaves {left:,}. Raise it, or use fewer inputs.")
        logger.info("Expecting %s. Replies are kept in %s.", expected, self._saved.folder)
        self._announced.update(ask.digest for ask, _ in calls)

    def _buy(self, calls: Sequence[tuple[_Ask, range]]) -> Iterator[str]:
        """The digest of each call as it ends. However this ends, calls under way are awaited and saved."""
        stop, pool = threading.Event(), concurrent.futures.ThreadPoolExecutor(self.concurrency)
        try:
            futures = {pool.submit(self._call, ask, span, stop): ask.digest for ask, span in calls}
            for future in concurrent.futures.as_completed(futures):
                if not isinstance(future.exception(), Abandoned):
                    future.result()
                    yield futures[future]
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)

    def _call(self, ask: _Ask, span: range, stop: threading.Event) -> None:
        """A server that ignores `n` is asked again for the rest."""
        try:
            while span:
                body = ask.body | ({"n": len(span)} if len(span) > 1 else {})
                if "seed" in body:  # With one seed, later calls would repeat the first.
                    body["seed"] = int(hashlib.sha256(f"{ask.digest}/{span.start}".encode()).hexdigest()[:7], 16)
                samples = self._samples(self._client.post(ask.route, body, stop))[: len(span)]
                self._saved.write(ask.digest, str(self._client.url_of(ask.route)), body, span.start, samples)
                span = span[len(samples) :]
        except BaseException:
            stop.set()
            raise

    def _samples(self, answer: Any) -> list[Sample]:
        """The API counts a call's tokens as a whole, so they are shared out by length."""
        texts = [choice.text for choice in self._client.choices(answer)]
        read, generated = tokens_used(answer)
        ends = list(itertools.accumulate((len(text) + 1 for text in texts), initial=0))
        tokens = [
            generated * end // ends[-1] - generated * start // ends[-1] for start, end in itertools.pairwise(ends)
        ]
        return [Sample(text, tokens[at], 0 if at else read) for at, text in enumerate(texts)]


def _numbers(request: Request) -> range:
    return range(request.first, request.first + request.samples)
